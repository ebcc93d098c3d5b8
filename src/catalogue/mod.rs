//! Which shards there are, and their indexes.

mod cache;
#[expect(clippy::module_inception)]
mod catalogue;
mod generated;
mod inputs;
mod prepared;
mod separators;
mod shard;
mod source;
mod summary;
mod survey;

pub use self::catalogue::Catalogue;
pub use self::shard::{Cutting, Shard, Unit};
pub use self::source::{Identity, Part, Source, TokenSpan};
pub use self::summary::{DataSummary, ShardSummary};
pub use self::survey::Survey;
