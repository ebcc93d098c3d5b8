//! The data on disk: which shards there are, and copying tokens out of them.
//!
//! A [`Survey`] fetches and indexes what needs it, and reads the headers, once per job. The
//! [`Catalogue`] keeps the shards. A [`Source`] strings parts of them into one stream of tokens.
//! [`Reader`] opens them on first use, and lends each thread a [`Reading`] that copies pieces out
//! and looks documents up.

mod budget;
mod cache;
mod catalogue;
mod ceiling;
mod copy;
mod documents;
mod fetch;
mod generated;
mod handle;
mod indexing;
mod inputs;
mod known_file;
mod pipe;
mod preload;
mod prepared;
mod reader;
mod separators;
mod shard;
mod source;
mod stalls;
mod summary;
mod survey;
mod widen;

pub use self::catalogue::Catalogue;
pub use self::ceiling::Ceiling;
pub use self::copy::StoredRecord;
pub use self::known_file::KnownFile;
pub use self::preload::Preloader;
pub use self::reader::{Reader, Reading};
pub use self::shard::{Cutting, Shard, Unit};
pub use self::source::{Identity, Part, Piece, Source};
pub use self::stalls::StallWatch;
pub use self::summary::{DataSummary, ShardSummary};
pub use self::survey::Survey;
pub use self::widen::{extremes, widen};
