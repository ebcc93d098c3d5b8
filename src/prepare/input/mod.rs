//! Files of text to records.
//!
//! An [`Input`] is cut into [`Split`]s, each of which can be read without what comes before it. A
//! split is read from its start, in [`Chunk`]s of a few MiB, and any thread can parse a chunk.

mod chunk;
mod file;
mod json;
mod lines;
mod parquet;
mod position;
mod probe;
mod reader;
mod schema;
mod split;

pub use self::chunk::{Chunk, ChunkReader};
pub use self::file::{Input, hash_of};
pub use self::position::describe_position;
pub use self::probe::probe_all;
pub use self::reader::open_split;
pub use self::schema::Schema;
pub use self::split::Split;
