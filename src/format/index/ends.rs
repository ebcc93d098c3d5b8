//! A table of where each document ends.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::array::Array;
use super::damage::bad_entry;
use crate::base::Result;
use crate::storage::ReadAt;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ends {
    pub ends: Numbers,
    /// An end is stored as `origin + scale × tokens`.
    pub origin: u64,
    pub scale: u64,
    /// Where the last one ends.
    pub tokens: u64,
    pub places: Option<Array<8>>,
    pub notes: Option<Array<8>>,
}

/// Unsigned numbers of either width.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Numbers {
    Narrow(Array<4>),
    Wide(Array<8>),
}

impl Ends {
    /// Plain counts of tokens.
    pub fn in_tokens(ends: Array<8>, tokens: u64) -> Self {
        Self { ends: Numbers::Wide(ends), origin: 0, scale: 1, tokens, places: None, notes: None }
    }

    pub fn start(&self, file: &impl ReadAt, document: u64) -> Result<u64> {
        match document {
            0 => Ok(0),
            _ if document == self.ends.len() => Ok(self.tokens),
            _ => self.check(file, document - 1, self.ends.get(file, document - 1)?, 0),
        }
    }

    /// Each of `documents` with its tokens, or with what is wrong with its entry.
    pub fn spans<'a, F: ReadAt>(
        &'a self,
        file: &'a F,
        documents: Range<u64>,
    ) -> Result<impl Iterator<Item = (u64, Result<Range<u64>>)>> {
        // A bad entry before them is not theirs to report.
        let mut start = self.start(file, documents.start).unwrap_or(0);
        let stored = self.ends.read(file, &documents)?;
        Ok(documents.zip(stored).map(move |(document, stored)| {
            let end = self.check(file, document, stored, start);
            (document, end.map(|end| std::mem::replace(&mut start, end)..end))
        }))
    }

    fn check(&self, file: &impl ReadAt, document: u64, stored: u64, least: u64) -> Result<u64> {
        let Self { origin, scale, tokens, .. } = *self;
        let token = stored.wrapping_sub(origin) / scale;
        if (least..=tokens).contains(&token) && origin + token * scale == stored {
            return Ok(token);
        }
        let found = format!("document {document} ends at {stored}");
        let least = origin + least * scale;
        let most = origin + tokens * scale;
        let expected = format!("a token's end from {least} to {most}");
        Err(bad_entry(file, self.ends.offset_of(document), &found, &expected))
    }
}

impl Numbers {
    pub fn len(self) -> u64 {
        match self {
            Self::Narrow(Array { len, .. }) | Self::Wide(Array { len, .. }) => len,
        }
    }

    pub fn get(self, file: &impl ReadAt, entry: u64) -> Result<u64> {
        match self {
            Self::Narrow(array) => Ok((array.get(file, entry)? as u32).into()),
            Self::Wide(array) => Ok(array.get(file, entry)? as u64),
        }
    }

    pub fn read(self, file: &impl ReadAt, entries: &Range<u64>) -> Result<Vec<u64>> {
        Ok(match self {
            Self::Narrow(array) => {
                array.read(file, entries)?.map(|number| (number as u32).into()).collect()
            }
            Self::Wide(array) => array.read(file, entries)?.map(|number| number as u64).collect(),
        })
    }

    pub fn entries_in(self, bytes: &Range<u64>) -> Range<u64> {
        match self {
            Self::Narrow(array) => array.entries_in(bytes),
            Self::Wide(array) => array.entries_in(bytes),
        }
    }

    fn offset_of(self, entry: u64) -> u64 {
        match self {
            Self::Narrow(array) => array.offset_of(entry),
            Self::Wide(array) => array.offset_of(entry),
        }
    }
}
