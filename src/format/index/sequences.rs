//! Megatron's tables: each sequence's length and start, and the sequences of each document.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::array::Array;
use super::damage::bad_entry;
use crate::base::{Error, Result};
use crate::storage::ReadAt;

/// A document is a run of sequences: usually one, but one for each sentence in some files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sequences {
    /// Each sequence's tokens.
    pub lengths: Array<4>,
    /// Each sequence's first byte.
    pub starts: Array<8>,
    /// Each document's first sequence, and then the number of sequences. Without it each sequence
    /// stands alone.
    pub document_edges: Option<Array<8>>,
    pub token_width: u64,
    pub token_bytes: u64,
}

impl Sequences {
    pub fn documents(&self) -> u64 {
        self.document_edges.map_or(self.starts.len, |edges| edges.len - 1)
    }

    pub fn start(&self, file: &impl ReadAt, sequence: u64) -> Result<u64> {
        if sequence == self.starts.len {
            return Ok(self.token_bytes / self.token_width);
        }
        let start = self.starts.get(file, sequence)?;
        self.check_start(file, sequence, start, start.into())
    }

    pub fn checked_start(&self, file: &impl ReadAt, sequence: u64) -> Result<u64> {
        if sequence == self.starts.len {
            return self.start(file, sequence);
        }
        let start = self.starts.get(file, sequence)?;
        self.check_start(file, sequence, start, self.end_of_first(file, sequence)?)
    }

    pub fn document_start(&self, file: &impl ReadAt, document: u64) -> Result<u64> {
        let Some(edges) = self.document_edges else { return self.checked_start(file, document) };
        let edge = edges.get(file, document)?;
        self.check_edge(file, edges, document, 0, edge)?;
        self.checked_start(file, edge as u64)
    }

    /// By the first, middle and last 512 documents.
    pub fn seems_one_to_one(&self, file: &impl ReadAt) -> Result<bool> {
        let Some(edges) = self.document_edges else { return Ok(true) };
        let run = self.documents().min(512);
        let last = self.documents() - run;
        if self.documents() != self.starts.len {
            return Ok(false);
        }
        for first in [0, last / 2, last] {
            let entries = first..first + run;
            if !edges.read(file, &entries)?.eq(entries.map(|entry| entry as i64)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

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

        let Some(edges) = self.document_edges else { return Ok(()) };
        let entries = edges.entries_in(&bytes);
        let mut previous = edges.get(file, entries.start.saturating_sub(1))?;
        for (entry, edge) in entries.clone().zip(edges.read(file, &entries)?) {
            match self.check_edge(file, edges, entry, previous, edge) {
                Ok(()) => previous = edge,
                Err(error) => report(error),
            }
        }
        Ok(())
    }

    /// The byte at which the first `count` sequences end, by the last one's own entries.
    pub fn end_of_first(&self, file: &impl ReadAt, count: u64) -> Result<i128> {
        let Some(last) = count.checked_sub(1) else { return Ok(0) };
        Ok(self.end(self.starts.get(file, last)?, self.lengths.get(file, last)?))
    }

    fn end(&self, start: i64, length: i64) -> i128 {
        i128::from(start) + i128::from(length) * i128::from(self.token_width)
    }

    /// Gives the token at byte `start`.
    #[inline]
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
        if is_token && i128::from(start) == expected {
            return Ok(token);
        }
        Err(self.bad_start(file, sequence, start, is_token.then_some(expected)))
    }

    #[cold]
    fn bad_start(&self, file: &impl ReadAt, sequence: u64, start: i64, due: Option<i128>) -> Error {
        let expected = match due {
            Some(due) => format!("{due}, where the sequence before it ends"),
            None => format!("a token's start within the {} bytes of the .bin", self.token_bytes),
        };
        let found = format!("sequence {sequence} starts at byte {start}");
        bad_entry(file, self.starts.offset_of(sequence), &found, &expected)
    }

    fn check_edge(
        &self,
        file: &impl ReadAt,
        edges: Array<8>,
        entry: u64,
        previous: i64,
        edge: i64,
    ) -> Result<()> {
        let sequences = self.starts.len as i64;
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
        Err(bad_entry(file, edges.offset_of(entry), &found, &expected))
    }

    fn bad_length(&self, file: &impl ReadAt, sequence: u64, length: i64) -> Error {
        let found = format!("sequence {sequence} has {length} tokens");
        bad_entry(file, self.lengths.offset_of(sequence), &found, "a length that fits in the .bin")
    }
}
