//! Reading micro-batches before they are asked for.

mod announcer;
pub mod batch_reader;
mod copier;
mod found;
mod in_place;
pub mod lookahead;
pub mod memory;
pub mod prefetcher;
pub mod task;
mod waiting_threads;
pub mod worker_pool;
mod workers;
