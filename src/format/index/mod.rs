//! Where a shard's sequences and documents begin.
//!
//! An [`Index`] only says where its tables lie in a file, so it can be sent to other ranks. Entries
//! are read, and checked, when they are used.

mod array;
mod damage;
mod ends;
mod sequences;

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub(super) use self::array::Array;
pub(super) use self::damage::COPY_AGAIN;
pub(super) use self::ends::{Ends, Numbers};
pub(super) use self::sequences::Sequences;
use crate::base::{Error, Result};
use crate::storage::ReadAt;

/// Only Megatron's has sequences that are not whole documents.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Index {
    Sequences(Sequences),
    Ends(Ends),
    /// Documents of one length, which need no table.
    Rows {
        count: u64,
        len: u64,
    },
}

impl Index {
    pub fn documents(&self) -> u64 {
        match self {
            Self::Sequences(tables) => tables.documents(),
            _ => self.sequences(),
        }
    }

    pub fn sequences(&self) -> u64 {
        match self {
            Self::Sequences(tables) => tables.starts.len,
            Self::Ends(table) => table.ends.len(),
            Self::Rows { count, .. } => *count,
        }
    }

    /// The first token of `sequence`, or the end for `self.sequences()`. It reads one entry, and
    /// checks only that this points at a token.
    pub fn sequence_start(&self, file: &impl ReadAt, sequence: u64) -> Result<u64> {
        match self {
            Self::Sequences(tables) => tables.start(file, sequence),
            Self::Ends(table) => table.start(file, sequence),
            Self::Rows { len, .. } => Ok(sequence * len),
        }
    }

    /// The same, but checked against the length of the sequence before, where that is stored too.
    pub fn checked_sequence_start(&self, file: &impl ReadAt, sequence: u64) -> Result<u64> {
        match self {
            Self::Sequences(tables) => tables.checked_start(file, sequence),
            _ => self.sequence_start(file, sequence),
        }
    }

    /// The first token of `document`, or the end for `self.documents()`.
    pub fn document_start(&self, file: &impl ReadAt, document: u64) -> Result<u64> {
        match self {
            Self::Sequences(tables) => tables.document_start(file, document),
            _ => self.sequence_start(file, document),
        }
    }

    /// Whether each document is one sequence, judging by a sample.
    pub fn seems_one_to_one(&self, file: &impl ReadAt) -> Result<bool> {
        if let Self::Sequences(tables) = self { tables.seems_one_to_one(file) } else { Ok(true) }
    }

    /// Appends the lengths of `sequences` to `all`.
    pub fn read_lengths(
        &self,
        file: &impl ReadAt,
        sequences: Range<u64>,
        all: &mut Vec<u32>,
    ) -> Result<()> {
        let mut push = |sequence: u64, length: i128| {
            let Ok(length) = length.try_into() else {
                let found = format!("sequence {sequence} has {length} tokens");
                return Err(file.error(format!("{found}; expected 0 to 2^32")));
            };
            all.push(length);
            Ok(())
        };
        match self {
            Self::Sequences(tables) => {
                let lengths = tables.lengths.read(file, &sequences)?;
                for (sequence, length) in sequences.zip(lengths) {
                    push(sequence, length.into())?;
                }
            }
            Self::Ends(table) => {
                for (sequence, span) in table.spans(file, sequences)? {
                    let span = span?;
                    push(sequence, (span.end - span.start).into())?;
                }
            }
            Self::Rows { len, .. } => {
                for sequence in sequences {
                    push(sequence, (*len).into())?;
                }
            }
        }
        Ok(())
    }

    /// The table of each document's first byte, if documents do not lie back to back.
    pub fn places(&self) -> Option<Array<8>> {
        if let Self::Ends(table) = self { table.places } else { None }
    }

    /// The table of where each record's note begins in the index file, and where the last ends.
    pub fn notes(&self) -> Option<Array<8>> {
        if let Self::Ends(table) = self { table.notes } else { None }
    }

    /// Checks every entry that begins in `bytes` of the index file, and reports each bad one.
    pub fn verify(
        &self,
        file: &impl ReadAt,
        bytes: Range<u64>,
        report: &mut dyn FnMut(Error),
    ) -> Result<()> {
        match self {
            Self::Sequences(tables) => tables.verify(file, bytes, report)?,
            Self::Ends(table) => {
                let spans = table.spans(file, table.ends.entries_in(&bytes))?;
                spans.filter_map(|(_, span)| span.err()).for_each(report);
            }
            Self::Rows { .. } => {}
        }
        Ok(())
    }
}
