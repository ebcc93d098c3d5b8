//! Which file a thread is reading, so that a read that never returns can be noticed and named.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::shard_file::ShardFile;

/// One thread's beats in the high half, and its file plus 1, or else 0, in the low half. Each has a
/// cache line to itself, as it is written for every row.
#[derive(Default)]
#[repr(align(128))]
pub struct Activity(AtomicU64);

impl Activity {
    #[inline]
    pub fn begin(&self, file: ShardFile) {
        self.beat(file.0 as u64 + 1);
    }

    pub fn end(&self) {
        self.beat(0);
    }

    /// The file being read.
    pub fn file(&self) -> Option<ShardFile> {
        (self.0.load(Relaxed) as u32 as usize).checked_sub(1).map(ShardFile)
    }

    /// A number that changes with every read.
    pub fn beats(&self) -> u64 {
        self.0.load(Relaxed) >> 32
    }

    #[inline]
    fn beat(&self, low_half: u64) {
        self.0.store((self.beats() + 1) << 32 | low_half, Relaxed);
    }
}
