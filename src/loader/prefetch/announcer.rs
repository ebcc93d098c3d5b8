//! Announcing micro-batches from many threads, where that turns out to mean waiting.
//!
//! To announce a row, its shard must be opened and its index probed. On a local disk that takes
//! microseconds, and the worker that is about to read does it. On a network file system or in a
//! store each is a round trip, and a few workers could not keep up. So once announcing has been
//! seen to wait, it moves to threads of its own, which do little but sleep.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::batch_reader::BatchReader;
use crate::base::threads::{catch_panic, thread_pool};
use crate::read::{ANNOUNCING_THREADS, ReadingThread};
use crate::sys::waits_of_this_thread;

/// A row that takes this long to announce, on average, has waited for more than a local disk.
const SLOW_ROW: Duration = Duration::from_micros(500);
/// It is judged over at least this long, so that one hiccup does not count.
const TIME_TO_JUDGE: Duration = Duration::from_millis(10);

pub struct Announcer {
    batch_reader: Arc<BatchReader>,
    /// Unset until it is needed, and `None` if it could not be started.
    pool: OnceLock<Option<rayon::ThreadPool>>,
    is_cancelled: Arc<AtomicBool>,
}

impl Announcer {
    pub fn new(batch_reader: &Arc<BatchReader>) -> Self {
        Self {
            batch_reader: Arc::clone(batch_reader),
            pool: OnceLock::new(),
            is_cancelled: Arc::default(),
        }
    }

    pub fn announce(&self, batches: Range<u64>) {
        if batches.is_empty() {
            return;
        }
        let mut rows = self.batch_reader.rows_of(batches);
        if self.pool.get().is_none() && self.announce_until_slow(&mut rows) {
            self.pool.get_or_init(|| thread_pool(ANNOUNCING_THREADS).ok());
        }
        let Some(Some(pool)) = self.pool.get() else {
            return self.batch_reader.announce(rows, ReadingThread::Own);
        };
        for row in rows {
            let batch_reader = Arc::clone(&self.batch_reader);
            let is_cancelled = Arc::clone(&self.is_cancelled);
            pool.spawn_fifo(move || {
                if !is_cancelled.load(Relaxed) {
                    // The same panic comes again, and is reported, when the row is read.
                    let _ = catch_panic(|| {
                        batch_reader.announce(row..row + 1, ReadingThread::Announcing);
                        Ok(())
                    });
                }
            });
        }
    }

    /// Takes from `rows` those that it has announced. Gives true if it stopped for their slowness.
    fn announce_until_slow(&self, rows: &mut Range<u128>) -> bool {
        /// Few enough that slowness shows at once, and enough to share the cost of a call.
        const ROWS_AT_A_TIME: u128 = 4;
        let first = rows.start;
        let started = Instant::now();
        let waits_before = waits_of_this_thread();
        while !rows.is_empty() {
            let end = rows.end.min(rows.start + ROWS_AT_A_TIME);
            self.batch_reader.announce(rows.start..end, ReadingThread::Own);
            rows.start = end;

            let done = (end - first) as u32;
            let elapsed = started.elapsed();
            // A thread that is only short of a core takes as long, but never goes to sleep.
            if elapsed > TIME_TO_JUDGE.max(SLOW_ROW * done)
                && waits_of_this_thread() - waits_before > 1
            {
                return true;
            }
        }
        false
    }
}

impl Drop for Announcer {
    fn drop(&mut self) {
        self.is_cancelled.store(true, Relaxed);
    }
}
