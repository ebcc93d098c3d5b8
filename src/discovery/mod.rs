//! From the names that users give to an ordered list of files.
//!
//! Arguments and brace choices keep their order. What a folder or a glob finds is sorted naturally,
//! 2 before 10. Shard order decides sample order, so tests pin all of this.

pub mod braces;
mod buckets;
mod finder;
mod found;
mod glob;

pub use self::buckets::connect;
pub use self::finder::Finder;
pub use self::found::PassedOver;
