//! Which file each thread is reading, so that a read that never returns can be named.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread;

use super::Reader;
use crate::base::Error;

/// One thread's current read: a running count in the high half, the file plus 1 in the low half.
/// Each has a cache line to itself, as it is written for every row.
#[derive(Default)]
#[repr(align(128))]
pub struct Activity(AtomicU64);

impl Activity {
    pub fn begin(&self, file: usize) {
        self.advance(file as u64 + 1);
    }

    pub fn end(&self) {
        self.advance(0);
    }

    /// The file being read, and a number that changes with every read.
    pub fn current(&self) -> Option<(usize, u64)> {
        let state = self.0.load(Relaxed);
        (state as u32 as usize).checked_sub(1).map(|file| (file, state >> 32))
    }

    fn advance(&self, low_half: u64) {
        let count = (self.0.load(Relaxed) >> 32) + 1;
        self.0.store(count << 32 | low_half, Relaxed);
    }
}

/// Watches a loader's reads from another thread.
///
/// A loader with threads reports a stalled read by itself. With `threads = 0` it is the caller's
/// own thread that is stuck, and only another one can tell.
pub struct StallWatch(Weak<Reader>);

impl StallWatch {
    pub(crate) fn new(reader: &Arc<Reader>) -> Self {
        Self(Arc::downgrade(reader))
    }

    /// Blocks until a read stalls, and gives the error that names its file; or gives `None` some
    /// time after the loader is dropped.
    pub fn wait(self) -> Option<Error> {
        // Counting looks rather than time keeps a suspended job from seeming stalled.
        const LOOKS: u32 = 16;
        let deadline = self.0.upgrade()?.deadline;
        let (mut last, mut unchanged) = (None, 0);
        loop {
            thread::sleep(deadline.0 / LOOKS);
            let reader = self.0.upgrade()?;
            let now = reader.current_read();
            unchanged = if now.is_some() && now == last { unchanged + 1 } else { 0 };
            if unchanged == LOOKS {
                return Some(reader.stalled());
            }
            last = now;
        }
    }
}
