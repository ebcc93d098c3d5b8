//! A micro-batch in memory: raw as the workers read it, and finished as the caller gets it.

pub mod array;
#[expect(clippy::module_inception)]
mod batch;
pub mod buffer_pool;
pub mod buffers;
pub mod raw_batch;
pub mod row;
pub mod spec;

pub use self::batch::{Batch, BatchInfo};
