//! A stretch of an input that can be read without what comes before it.

use std::ops::Range;
use std::sync::Mutex;

use super::file::{Input, SeekPoints, hash_of};
use crate::base::Result;
use crate::base::threads::lock;
use crate::storage::Blob;

/// Opening Parquet reads its whole footer, so small row groups are taken together.
const CHUNKS_IN_ROW_GROUPS: u64 = 8;
/// Roughly what compression does to text. Only the balance among ranks depends on it.
const SHRINKAGE: u64 = 3;
/// How much is read at a time, and so how far beyond a range its last record is usually followed.
pub const OVERHANG: usize = 64 << 10;

pub struct Split<'a> {
    pub input: &'a Input,
    /// Bytes of the file, or row groups.
    pub range: Range<u64>,
    /// Its share of the file's size.
    pub input_bytes: u64,
    /// The bytes of text in each of its chunks, roughly.
    pub chunk_len: u64,
    /// The same for two splits only if their chunks give the same tokens.
    pub key: u64,
    /// With the range on its way from a store.
    announced: Mutex<Option<Blob>>,
}

impl<'a> Split<'a> {
    /// `recipe` is a hash of all that decides the tokens, but for the input.
    pub fn all_of(input: &'a Input, recipe: u128, chunk_len: u64) -> impl Iterator<Item = Self> {
        let (units, count) = match input.seek_points {
            SeekPoints::Anywhere => (input.len, input.len.div_ceil(chunk_len)),
            SeekPoints::OnlyTheStart => (input.len, 1),
            SeekPoints::RowGroups(groups) => {
                let wanted = input.len.div_ceil(CHUNKS_IN_ROW_GROUPS * chunk_len);
                (groups as u64, wanted.min(groups as u64))
            }
        };
        (0..count).map(move |nth| {
            let cut = |all, nth| (u128::from(all) * u128::from(nth) / u128::from(count)) as u64;
            let range = cut(units, nth)..cut(units, nth + 1);
            let input_bytes = cut(input.len, nth + 1) - cut(input.len, nth);
            let key = hash_of(&(recipe, input.identity, &range, chunk_len)) as u64;
            Self { input, range, input_bytes, chunk_len, key, announced: Mutex::default() }
        })
    }

    /// Asks a store for a range that will soon be opened. Any error comes again then.
    pub fn announce(&self) {
        if self.input.is_remote() && matches!(self.input.seek_points, SeekPoints::Anywhere) {
            let file = self.open_range().ok();
            *lock(&self.announced) = file;
        }
    }

    /// Its file, ready to be read from the byte before the range.
    pub fn open_range(&self) -> Result<Blob> {
        if let Some(file) = lock(&self.announced).take() {
            return Ok(file);
        }
        let file = self.input.open()?;
        file.will_scan(self.range.start.saturating_sub(1)..self.range.end + OVERHANG as u64);
        Ok(file)
    }

    /// An estimate of its text, above 0.
    pub fn weight(&self) -> u64 {
        let is_plain = matches!(self.input.seek_points, SeekPoints::Anywhere);
        self.input_bytes.max(1) * if is_plain { 1 } else { SHRINKAGE }
    }
}
