//! What the reader of every syntax gives.

use arrayvec::ArrayVec;

use super::position::Position;
use super::schema::MOST_KEYS;
use crate::base::Result;

/// Reads a split from its start.
pub trait ChunkReader<'a>: Send {
    /// Every split has a first chunk, though it may be empty. None is asked for after the last.
    fn next(&mut self) -> Result<Chunk<'a>>;
}

pub struct Chunk<'a> {
    pub records: Box<dyn Records + 'a>,
    /// How much of the split's `input_bytes` has been read, with this chunk.
    pub read_so_far: u64,
    pub is_last: bool,
}

/// Whole records that have been read, but not yet parsed.
pub trait Records {
    /// Parses each in turn. An error from `visit` ends that.
    fn for_each(&self, visit: Visit<'_>) -> Result<()>;
}

/// It is given a record's texts, or what is wrong with the record.
pub type Visit<'a> = &'a mut dyn FnMut(Position, Result<Texts<'_>, String>) -> Result<()>;

/// One for each of the schema's keys.
pub type Texts<'a> = ArrayVec<&'a str, MOST_KEYS>;
