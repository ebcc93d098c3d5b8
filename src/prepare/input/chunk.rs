//! What the reader of every syntax gives.

use std::borrow::Cow;
use std::sync::{Mutex, MutexGuard};

use arrayvec::ArrayVec;

use super::position::Position;
use super::schema::MOST_KEYS;
use crate::base::Result;
use crate::base::threads::lock;
use crate::prepare::chat::Conversation;

/// The bytes of a line, a paragraph, a file, an element of an array or a cell.
pub const LONGEST_RECORD: usize = 256 << 20;
/// A rank works on one record of more bytes than this at a time, so that the memory which the
/// longest take does not grow with its threads.
pub const LONG_RECORD: usize = 4 << 20;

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

pub type Visit<'a> = &'a mut dyn FnMut(Position, Result<Record<'_>, Problem>) -> Result<()>;

/// What a schema reads of a record.
pub enum Record<'a> {
    Texts(Texts<'a>),
    /// One for each document.
    Conversations(Vec<Conversation>),
    Tokens(Tokens),
    /// All of it, as JSON on one line.
    Entry(Cow<'a, str>),
}

#[derive(Default)]
pub struct Tokens {
    pub ids: Vec<u32>,
    /// For each of them, 1 if it is a target.
    pub mask: Vec<u8>,
}

impl Record<'_> {
    /// Roughly the bytes that it had in the input. Above 0.
    pub fn size(&self) -> usize {
        match self {
            Self::Texts(texts) => texts.iter().map(|text| text.len() + 1).sum(),
            Self::Conversations(all) => all.first().map_or(1, |first| first.len),
            Self::Tokens(tokens) => tokens.ids.len() + 1,
            Self::Entry(json) => json.len(),
        }
    }
}

/// One for each of the schema's keys.
pub type Texts<'a> = ArrayVec<&'a str, MOST_KEYS>;

/// What is wrong with a record.
pub enum Problem {
    /// The records after it can still be read.
    Skippable(String),
    /// It is not known where the next one begins.
    Fatal(String),
}

pub fn too_long() -> String {
    format!("it is over the limit of {} MiB for a record", LONGEST_RECORD >> 20)
}

/// A thread holds this from when it finds that a record is long until it has done with its chunk.
#[derive(Default)]
pub struct LongRecordLock(Mutex<()>);

pub type LongRecordGuard<'a> = MutexGuard<'a, ()>;

impl LongRecordLock {
    pub fn wait(&self) -> LongRecordGuard<'_> {
        lock(&self.0)
    }
}
