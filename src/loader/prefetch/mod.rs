//! Reading micro-batches before they are asked for.

mod announcer;
pub mod batch_reader;
pub mod memory;
pub mod prefetcher;
pub mod worker_pool;
pub mod workers;
