//! Announcing micro-batches from many threads, where that turns out to mean waiting.
//!
//! To announce a row, its shard must be opened and its index probed. On a local disk that takes
//! microseconds, and the worker that is about to read does it. On a network file system
//! each is a round trip, and a few workers could not keep up. So while announcing is seen to
//! wait, it moves to threads of its own, which do little but sleep.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::batch_reader::BatchReader;
use crate::base::threads::{catch_panic, thread_pool};
use crate::read::{ANNOUNCING_THREADS, ReadingThread};
use crate::sys::waits_of_this_thread;

/// A row that takes this long to announce has waited for more than a local disk.
const SLOW_ROW: Duration = Duration::from_micros(500);
/// A worker announces so many rows at a time: at first few, so that slowness shows at once, and then
/// enough to share the cost of a system call.
const ROWS_PER_TURN: [u32; 2] = [4, 64];

pub struct Announcer {
    shared: Arc<Shared>,
    /// Unset until it is needed, and `None` if it could not be started.
    pool: OnceLock<Option<rayon::ThreadPool>>,
}

struct Shared {
    batch_reader: Arc<BatchReader>,
    pace: Pace,
    /// It is too late to announce the micro-batches before this one.
    first_wanted: AtomicU64,
}

impl Announcer {
    pub fn new(batch_reader: &Arc<BatchReader>) -> Self {
        let shared = Shared {
            batch_reader: Arc::clone(batch_reader),
            pace: Pace::default(),
            first_wanted: 0.into(),
        };
        Self { shared: Arc::new(shared), pool: OnceLock::new() }
    }

    pub fn announce(&self, batches: Range<u64>) {
        if batches.is_empty() {
            return;
        }
        let mut rows = self.shared.batch_reader.rows_of(batches);
        self.shared.announce_until_slow(&mut rows);
        if rows.is_empty() {
            return;
        }
        let Some(pool) = self.pool.get_or_init(|| thread_pool(ANNOUNCING_THREADS).ok()) else {
            return self.shared.batch_reader.announce(rows, ReadingThread::Own);
        };
        for row in rows {
            let shared = Arc::clone(&self.shared);
            pool.spawn_fifo(move || shared.announce_in_pool(row));
        }
    }

    /// Drops whatever is yet to be announced of the micro-batches before `batch`.
    pub fn forget_before(&self, batch: u64) {
        self.shared.first_wanted.store(batch, Relaxed);
    }
}

impl Drop for Announcer {
    fn drop(&mut self) {
        self.forget_before(u64::MAX);
    }
}

impl Shared {
    /// Takes from `rows` those that it has announced.
    fn announce_until_slow(&self, rows: &mut Range<u128>) {
        let waits_before = waits_of_this_thread();
        let [fewest, most] = ROWS_PER_TURN;
        let mut count = fewest;
        while !rows.is_empty() && !self.pace.is_slow() {
            let turn = rows.start..rows.end.min(rows.start + u128::from(count));
            rows.start = turn.end;
            let started = Instant::now();
            self.batch_reader.announce(turn, ReadingThread::Own);
            // A thread that is only short of a core takes as long, but never goes to sleep.
            let was_slow =
                started.elapsed() > SLOW_ROW * count && waits_of_this_thread() > waits_before;
            self.pace.note_turn(was_slow);
            count = if was_slow { fewest } else { most.min(2 * count) };
        }
    }

    fn announce_in_pool(&self, row: u128) {
        if row < self.batch_reader.rows_of(0..self.first_wanted.load(Relaxed)).end {
            return;
        }
        let started = Instant::now();
        // The same panic comes again, and is reported, when the row is read.
        let _ = catch_panic(|| {
            self.batch_reader.announce(row..row + 1, ReadingThread::Announcing);
            Ok(())
        });
        self.pace.note_row_in_pool(started.elapsed() > SLOW_ROW);
    }
}

/// Whether announcing waits, judged so that one hiccup does not count. Threads race to say, and an
/// update that is lost only delays the verdict.
#[derive(Default)]
struct Pace {
    /// In a row, as is the next.
    slow_turns: AtomicU32,
    quick_rows_in_pool: AtomicU32,
}

impl Pace {
    const SLOW_TURNS: u32 = 3;
    const QUICK_ROWS: u32 = 4096;

    fn is_slow(&self) -> bool {
        self.slow_turns.load(Relaxed) >= Self::SLOW_TURNS
    }

    fn note_turn(&self, was_slow: bool) {
        if was_slow {
            self.slow_turns.fetch_add(1, Relaxed);
        } else if !self.is_slow() {
            self.slow_turns.store(0, Relaxed);
        }
    }

    fn note_row_in_pool(&self, was_slow: bool) {
        if was_slow {
            self.quick_rows_in_pool.store(0, Relaxed);
        } else if self.quick_rows_in_pool.fetch_add(1, Relaxed) + 1 >= Self::QUICK_ROWS {
            self.quick_rows_in_pool.store(0, Relaxed);
            self.slow_turns.store(0, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hiccups_are_not_slowness_and_slowness_can_end() {
        let pace = Pace::default();
        let verdicts = [true, true, false, true, true, true, false].map(|was_slow| {
            pace.note_turn(was_slow);
            pace.is_slow()
        });
        assert_eq!(verdicts, [false, false, false, false, false, true, true]);

        (1..Pace::QUICK_ROWS).for_each(|_| pace.note_row_in_pool(false));
        pace.note_row_in_pool(true);
        (1..Pace::QUICK_ROWS).for_each(|_| pace.note_row_in_pool(false));
        assert!(pace.is_slow());
        pace.note_row_in_pool(false);
        assert!(!pace.is_slow());
    }
}
