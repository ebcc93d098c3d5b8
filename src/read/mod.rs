//! From spans of shards to their tokens, and reading ahead.

mod budget;
mod copy;
mod documents;
mod handle;
mod preload;
mod read_ahead;
mod reader;
mod stalls;

pub use self::copy::StoredRecord;
pub use self::preload::Preloader;
pub use self::read_ahead::ReadAhead;
pub use self::reader::{ReadGuard, Reader};
pub use self::stalls::StallWatch;
