//! A random share of a source's documents, for `--split-by random`.

use std::ops::Range;

use super::key::{Key, Purpose};
use super::permutation::Permutation;

/// The groups at some positions of one fixed shuffle. It depends on neither the seed nor the
/// source's name, so that runs which differ in those validate on the same documents.
#[derive(Debug)]
pub struct Selection {
    shuffle: Permutation,
    positions: Range<u64>,
    group_size: u64,
}

impl Selection {
    pub fn new(groups: u64, positions: Range<u64>, group_size: u64) -> Self {
        let shuffle = Permutation::new(groups, Key::new(0, Purpose::RandomSplit, ""));
        Self { shuffle, positions, group_size }
    }

    /// In items.
    pub fn len(&self) -> u64 {
        (self.positions.end - self.positions.start) * self.group_size
    }

    /// Its `nth` item, numbered among all.
    pub fn item(&self, nth: u64) -> u64 {
        let group = self.shuffle.at(self.positions.start + nth / self.group_size);
        group * self.group_size + nth % self.group_size
    }

    /// The inverse of [`item`](Self::item), if it has that item.
    pub fn place_of(&self, item: u64) -> Option<u64> {
        let position = self.shuffle.position_of(item / self.group_size);
        let group = self.positions.contains(&position).then(|| position - self.positions.start)?;
        Some(group * self.group_size + item % self.group_size)
    }
}
