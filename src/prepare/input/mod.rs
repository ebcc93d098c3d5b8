//! Files of text to records.
//!
//! An [`Input`] is cut into [`Split`]s, each of which can be read without what comes before it. A
//! split is read from its start, in [`Chunk`]s of a few MiB, and any thread can parse a chunk.
//!
//! The [`Schema`] says what is read of a record. Rows of tables that hold more than strings are
//! written as JSON first, so each [`Layout`] has one parser.

mod arrow;
mod arrow_stream;
mod chunk;
mod conversations;
mod entries;
mod file;
mod framing;
mod json;
mod memory;
mod parquet;
mod parquet_file;
mod parquet_rows;
mod parser;
mod position;
mod probe;
mod raw_records;
mod reader;
mod row_writer;
mod schema;
mod schema_choice;
mod split;
mod text;
mod tokens;

pub use self::chunk::{Chunk, ChunkReader, LONG_RECORD, LongRecordLock, Problem, Record, Tokens};
pub use self::entries::read_entries;
pub use self::file::{Input, hash_of};
pub use self::memory::can_allocate;
pub use self::position::{LineCounter, Position};
pub use self::probe::{holds_tokens, probe_all};
pub use self::reader::open_split;
pub use self::schema::{Layout, Prompt, Schema};
pub use self::split::Split;
