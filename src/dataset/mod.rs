//! The data on disk: which shards there are, and copying tokens out of them.
//!
//! [`Catalogue`] lists the shards from their headers, once per job. A [`Source`] strings parts of
//! them into one stream of tokens. [`Reader`] opens them on first use and copies spans out.

mod braces;
mod budget;
mod catalogue;
mod generated;
mod handle;
mod paths;
mod reader;
mod shard;
mod source;
mod stalls;
mod widen;

pub use self::catalogue::{Catalogue, DataSummary, ShardSummary, for_each_file};
pub use self::reader::{Reader, Reading};
pub use self::shard::Shard;
pub use self::source::{Identity, Source};
pub use self::stalls::StallWatch;
pub use self::widen::{extremes, widen};
