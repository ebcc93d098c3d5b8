//! Which chunks have been tokenized, and in which journals they lie.

use std::collections::HashMap;

use super::journal::StoredChunk;
use super::notes::Oddities;
use crate::base::Result;
use crate::prepare::input::Split;

/// By the key of the split, and the chunk's number in it.
#[derive(Clone, Default)]
pub struct ChunkIndex(HashMap<(u64, u64), StoredChunk>);

impl ChunkIndex {
    pub fn extend(&mut self, chunks: Vec<StoredChunk>) {
        for chunk in chunks {
            self.0.insert((chunk.info.split, chunk.info.nth), chunk);
        }
    }

    pub fn get(&self, split: &Split<'_>, nth: u64) -> Option<&StoredChunk> {
        self.0.get(&(split.key, nth))
    }

    pub fn has_all_of(&self, split: &Split<'_>) -> bool {
        self.leading(split).any(|chunk| chunk.info.is_last)
    }

    /// In no order.
    pub fn all(&self) -> impl Iterator<Item = &StoredChunk> {
        self.0.values()
    }

    pub fn oddities(&self) -> Oddities {
        let mut sum = Oddities::default();
        for chunk in self.all() {
            sum += chunk.counts.oddities;
        }
        sum
    }

    pub fn input_bytes(&self) -> u64 {
        self.all().map(|chunk| chunk.info.input_bytes).sum()
    }

    /// All chunks of `splits`, once every rank has done its share.
    pub fn in_order(&self, splits: &[Split<'_>]) -> Result<Vec<StoredChunk>> {
        let mut chunks = Vec::new();
        for split in splits {
            // Ranks that share a split cut it alike, unless they read different bytes.
            if !self.has_all_of(split) {
                return Err(split.input.changed());
            }
            chunks.extend(self.leading(split));
        }
        Ok(chunks)
    }

    /// The split's chunks, up to the first that is missing.
    fn leading(&self, split: &Split<'_>) -> impl Iterator<Item = &StoredChunk> {
        (0..).map_while(move |nth| self.get(split, nth))
    }
}
