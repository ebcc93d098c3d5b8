//! A table in a file, which need not be aligned.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::base::Result;
use crate::storage::ReadAt;

/// An array of `WIDTH`-byte signed integers in the index file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Array<const WIDTH: usize> {
    pub offset: u64,
    pub len: u64,
}

impl<const WIDTH: usize> Array<WIDTH> {
    pub fn end(self) -> u64 {
        self.offset_of(self.len)
    }

    pub fn offset_of(self, entry: u64) -> u64 {
        self.offset + entry * WIDTH as u64
    }

    /// The entries that begin in `bytes` of the file.
    pub fn entries_in(self, bytes: &Range<u64>) -> Range<u64> {
        let from = |byte: u64| byte.saturating_sub(self.offset).div_ceil(WIDTH as u64);
        from(bytes.start).min(self.len)..from(bytes.end).min(self.len)
    }

    #[inline(always)]
    pub fn get(self, file: &impl ReadAt, entry: u64) -> Result<i64> {
        let mut stored = [0; WIDTH];
        file.read_into(self.offset_of(entry), &mut stored)?;
        Ok(Self::decode(stored))
    }

    pub fn read<F: ReadAt>(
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
