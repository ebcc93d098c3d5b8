//! From spans of shards to their tokens, and reading ahead.
//!
//! A [`Reader`] opens the shards' files on first use. It lends each thread a [`ReadGuard`], which
//! copies spans out, looks documents up, and announces the spans that are to come.

mod activity;
mod bring_in;
mod budget;
mod copy;
mod guard;
mod index;
mod open_file;
mod open_files;
mod plain_reads;
mod preload;
mod read_ahead;
mod reader;
mod requests;
mod shard_file;
mod stalls;

pub use self::bring_in::Announcement;
pub use self::copy::StoredRecord;
pub use self::guard::ReadGuard;
pub use self::preload::Preloader;
pub use self::read_ahead::ReadAhead;
pub use self::reader::{ANNOUNCING_THREADS, Reader, ReadingThread};
pub use self::requests::Requests;
pub use self::stalls::StallWatch;
