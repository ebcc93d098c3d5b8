//! Which shards there are, and their indexes.
//!
//! [`read_headers`] finds the files, fetches and indexes what needs it, and describes each as a
//! [`Shard`], once a job. The [`Catalogue`] keeps those, and strings their parts into sources.

mod cache;
mod checks;
mod data_args;
mod document_scan;
mod generated;
mod headers;
mod inputs;
mod prepared;
mod shard;
mod sources;
mod start_up;
mod statistics;
mod summary;

pub use self::headers::{Headers, read_headers};
pub use self::prepared::look_beside;
pub use self::shard::{CutRules, Shard};
pub use self::sources::Catalogue;
pub use self::summary::{DataSummary, ShardSummary};
