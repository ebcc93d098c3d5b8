//! Files of text to records.
//!
//! An [`Input`] is cut into [`Split`]s, each of which can be read without what comes before it. A
//! split is read from its start, in [`Chunk`]s of a few MiB, and any thread can parse a chunk.

mod chunk;
mod file;
mod framing;
mod json;
mod memory;
mod parquet;
mod parquet_file;
mod position;
mod probe;
mod raw_records;
mod reader;
mod schema;
mod split;
mod text;

pub use self::chunk::{Chunk, ChunkReader, LONG_RECORD, LongRecordLock, Problem};
pub use self::file::{Input, hash_of};
pub use self::memory::can_allocate;
pub use self::position::{LineCounter, Position};
pub use self::probe::probe_all;
pub use self::reader::open_split;
pub use self::schema::Schema;
pub use self::split::Split;
