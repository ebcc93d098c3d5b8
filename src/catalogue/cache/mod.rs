//! The cache folder: fetched files, and indexes of our own.

pub mod fetch;
mod fill;
pub mod indexing;
pub mod pipe;

pub use self::fill::{Wanted, file_name, fill};
