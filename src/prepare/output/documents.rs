//! The documents of one chunk, in the bytes that are stored.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::notes::{Notes, Oddities};

#[derive(Default)]
pub struct Documents {
    /// An i32 for each document.
    pub lengths: Vec<u8>,
    pub tokens: Vec<u8>,
    /// A byte for each token, or nothing.
    pub mask: Vec<u8>,
    pub notes: Notes,
}

impl Documents {
    pub fn lengths(&self) -> impl Iterator<Item = u64> {
        let (lengths, _) = self.lengths.as_chunks();
        lengths.iter().map(|&bytes| u32::from_le_bytes(bytes).into())
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts { oddities: self.notes.oddities, ..Counts::default() };
        for tokens in self.lengths() {
            counts.documents += 1;
            counts.sequences += u64::from(tokens > 0);
            counts.tokens += tokens;
            counts.longest = counts.longest.max(tokens);
        }
        counts.targets = counts.tokens - memchr::memchr_iter(0, &self.mask).count() as u64;
        counts
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Counts {
    pub documents: u64,
    /// The documents that are not empty.
    pub sequences: u64,
    pub tokens: u64,
    pub targets: u64,
    /// The tokens of the longest document.
    pub longest: u64,
    pub oddities: Oddities,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.documents += other.documents;
        self.sequences += other.sequences;
        self.tokens += other.tokens;
        self.targets += other.targets;
        self.longest = self.longest.max(other.longest);
        self.oddities += other.oddities;
    }
}
