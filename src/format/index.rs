//! Where a shard's sequences and documents begin, as three unaligned arrays in an index file.
//!
//! An [`Index`] only says where the arrays lie, so it can be sent to other ranks. Entries are read,
//! and checked, when they are used.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::ReadAt;
use crate::{Error, Result};

pub(super) const COPY_AGAIN: &str = "copy or prepare the pair again";

/// A document is a run of sequences: usually one, but one for each sentence in some files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Index {
    /// Each sequence's tokens.
    pub(super) lengths: Array<4>,
    /// Each sequence's first byte.
    pub(super) starts: Array<8>,
    /// Each document's first sequence, and then the number of sequences.
    pub(super) document_edges: Array<8>,
    pub(super) token_width: u64,
    pub(super) token_bytes: u64,
}

impl Index {
    pub fn documents(&self) -> u64 {
        self.document_edges.len - 1
    }

    pub fn sequences(&self) -> u64 {
        self.starts.len
    }

    /// The first token of `sequence`, or the end for `self.sequences()`. It reads one entry, and
    /// checks only that this points at a token.
    pub fn sequence_start(&self, file: &impl ReadAt, sequence: u64) -> Result<u64> {
        if sequence == self.sequences() {
            return Ok(self.token_bytes / self.token_width);
        }
        let start = self.starts.get(file, sequence)?;
        self.check_start(file, sequence, start, start.into())
    }

    /// The same, but also checks that the sequence before ends there.
    pub fn checked_sequence_start(&self, file: &impl ReadAt, sequence: u64) -> Result<u64> {
        if sequence == self.sequences() {
            return self.sequence_start(file, sequence);
        }
        let start = self.starts.get(file, sequence)?;
        self.check_start(file, sequence, start, self.end_of_first(file, sequence)?)
    }

    /// The first token of `document`, or the end for `self.documents()`.
    pub fn document_start(&self, file: &impl ReadAt, document: u64) -> Result<u64> {
        let edge = self.document_edges.get(file, document)?;
        self.check_edge(file, document, 0, edge)?;
        self.checked_sequence_start(file, edge as u64)
    }

    /// Whether each document is one sequence, judging by the first, middle and last 512.
    pub fn seems_one_to_one(&self, file: &impl ReadAt) -> Result<bool> {
        let run = self.documents().min(512);
        let last = self.documents() - run;
        let mut seems = self.documents() == self.sequences();
        for first in [0, last / 2, last] {
            let entries = first..first + run;
            seems =
                seems && self.document_edges.read(file, &entries)?.eq(entries.map(|it| it as i64));
        }
        Ok(seems)
    }

    /// Appends the lengths of `sequences` to `all`.
    pub fn read_lengths(
        &self,
        file: &impl ReadAt,
        sequences: Range<u64>,
        all: &mut Vec<u32>,
    ) -> Result<()> {
        for (sequence, length) in sequences.clone().zip(self.lengths.read(file, &sequences)?) {
            all.push(length.try_into().map_err(|_| self.bad_length(file, sequence, length))?);
        }
        Ok(())
    }

    /// Checks every entry that begins in `bytes` of the index file, and reports each bad one.
    pub fn verify(
        &self,
        file: &impl ReadAt,
        bytes: Range<u64>,
        report: &mut dyn FnMut(Error),
    ) -> Result<()> {
        let sequences = self.starts.entries_in(&bytes);
        let mut expected = self.end_of_first(file, sequences.start)?;
        let starts = self.starts.read(file, &sequences)?;
        let lengths = self.lengths.read(file, &sequences)?;
        let limit = i128::from(self.token_bytes);
        for (sequence, (start, length)) in sequences.zip(starts.zip(lengths)) {
            if let Err(error) = self.check_start(file, sequence, start, expected) {
                report(error);
            }
            expected = self.end(start, length);
            if length < 0 || expected > limit && i128::from(start) <= limit {
                report(self.bad_length(file, sequence, length));
            }
        }

        let entries = self.document_edges.entries_in(&bytes);
        let mut previous = self.document_edges.get(file, entries.start.saturating_sub(1))?;
        for (entry, edge) in entries.clone().zip(self.document_edges.read(file, &entries)?) {
            match self.check_edge(file, entry, previous, edge) {
                Ok(()) => previous = edge,
                Err(error) => report(error),
            }
        }
        Ok(())
    }

    /// The byte at which the first `count` sequences end, by the last one's own entries.
    pub(super) fn end_of_first(&self, file: &impl ReadAt, count: u64) -> Result<i128> {
        let Some(last) = count.checked_sub(1) else { return Ok(0) };
        Ok(self.end(self.starts.get(file, last)?, self.lengths.get(file, last)?))
    }

    fn end(&self, start: i64, length: i64) -> i128 {
        i128::from(start) + i128::from(length) * i128::from(self.token_width)
    }

    /// Gives the token at byte `start`.
    fn check_start(
        &self,
        file: &impl ReadAt,
        sequence: u64,
        start: i64,
        expected: i128,
    ) -> Result<u64> {
        // Widths are powers of two, and a division here would cost more than the read.
        let token = start as u64 >> self.token_width.trailing_zeros();
        let is_token = start as u64 <= self.token_bytes && token * self.token_width == start as u64;
        let expected = match is_token {
            true if i128::from(start) == expected => return Ok(token),
            true => format!("{expected}, where the sequence before it ends"),
            false => format!("a token's start within the {} bytes of the .bin", self.token_bytes),
        };
        let found = format!("sequence {sequence} starts at byte {start}");
        Err(bad_entry(file, self.starts.offset_of(sequence), &found, &expected))
    }

    fn check_edge(&self, file: &impl ReadAt, entry: u64, previous: i64, edge: i64) -> Result<()> {
        let sequences = self.sequences() as i64;
        let allowed = match entry {
            _ if entry == self.documents() => sequences..=sequences,
            0 => 0..=0,
            _ => previous.clamp(0, sequences)..=sequences,
        };
        if allowed.contains(&edge) {
            return Ok(());
        }
        let found = format!("document {entry} begins at sequence {edge}");
        let expected = format!("{} to {}", allowed.start(), allowed.end());
        Err(bad_entry(file, self.document_edges.offset_of(entry), &found, &expected))
    }

    fn bad_length(&self, file: &impl ReadAt, sequence: u64, length: i64) -> Error {
        let found = format!("sequence {sequence} has {length} tokens");
        bad_entry(file, self.lengths.offset_of(sequence), &found, "a length that fits in the .bin")
    }
}

fn bad_entry(file: &impl ReadAt, offset: u64, found: &str, expected: &str) -> Error {
    file.error(format!("at byte {offset}: {found}; expected {expected}; {COPY_AGAIN}"))
}

/// An array of `WIDTH`-byte signed integers in the index file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Array<const WIDTH: usize> {
    pub offset: u64,
    pub len: u64,
}

impl<const WIDTH: usize> Array<WIDTH> {
    pub fn end(self) -> u64 {
        self.offset_of(self.len)
    }

    fn offset_of(self, entry: u64) -> u64 {
        self.offset + entry * WIDTH as u64
    }

    /// The entries that begin in `bytes` of the file.
    fn entries_in(self, bytes: &Range<u64>) -> Range<u64> {
        let from = |byte: u64| byte.saturating_sub(self.offset).div_ceil(WIDTH as u64);
        from(bytes.start).min(self.len)..from(bytes.end).min(self.len)
    }

    fn get(self, file: &impl ReadAt, entry: u64) -> Result<i64> {
        let mut stored = [0; WIDTH];
        file.read_into(self.offset_of(entry), &mut stored)?;
        Ok(Self::decode(stored))
    }

    fn read<F: ReadAt>(
        self,
        file: &F,
        entries: &Range<u64>,
    ) -> Result<impl Iterator<Item = i64> + use<F, WIDTH>> {
        let mut stored = vec![[0; WIDTH]; (entries.end - entries.start) as usize];
        file.read_into(self.offset_of(entries.start), stored.as_flattened_mut())?;
        Ok(stored.into_iter().map(Self::decode))
    }

    fn decode(stored: [u8; WIDTH]) -> i64 {
        let mut bytes = [0; 8];
        bytes[8 - WIDTH..].copy_from_slice(&stored);
        i64::from_le_bytes(bytes) >> (64 - 8 * WIDTH)
    }
}
