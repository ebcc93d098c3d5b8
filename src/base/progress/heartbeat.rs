//! How work on another thread shows that it is alive, and learns that it is no longer wanted.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rayon::prelude::*;

use crate::base::threads::{lock, thread_pool};
use crate::base::{Error, Result};

/// Enough to hide the latency of a network file system without flooding its metadata server.
const FILES_AT_ONCE: usize = 16;
/// Files are taken in waves of this many, so that an early error does not wait for a million.
const FILES_PER_WAVE: usize = 64 * FILES_AT_ONCE;
/// Starting those threads takes about this long, which is more than a few cached files need. So the
/// caller's thread has this time to finish by itself.
const TIME_ALONE: Duration = Duration::from_millis(3);

#[derive(Default)]
pub struct Heartbeat {
    beats: AtomicU64,
    units_done: AtomicU64,
    /// The calls of `while_computing` that are under way.
    computations: AtomicU64,
    is_cancelled: AtomicBool,
    /// The files being worked on, oldest first.
    files: Mutex<Vec<String>>,
}

impl Heartbeat {
    /// Shows that the work goes on. An error means that it is to stop, and should be returned.
    pub fn beat(&self) -> Result<()> {
        self.beats.fetch_add(1, Relaxed);
        if self.is_cancelled.load(Relaxed) { Err(Error::job("cancelled")) } else { Ok(()) }
    }

    /// A [`beat`](Self::beat) that also counts `units` towards what the user is shown.
    pub fn advance(&self, units: u64) -> Result<()> {
        self.units_done.fetch_add(units, Relaxed);
        self.beat()
    }

    /// Does `work`, during which a stall is blamed on `file`.
    pub fn on<T>(&self, file: String, work: impl FnOnce() -> T) -> T {
        lock(&self.files).push(file.clone());
        let result = work();
        let mut files = lock(&self.files);
        let place = files.iter().position(|other| *other == file).expect("pushed above");
        files.remove(place);
        result
    }

    /// Does `work`, which waits for nothing. It cannot stall, so all of it counts as progress.
    pub fn while_computing<T>(&self, work: impl FnOnce() -> T) -> T {
        self.computations.fetch_add(1, Relaxed);
        let result = work();
        self.computations.fetch_sub(1, Relaxed);
        result
    }

    /// Does `work` for many `items` at once, with a beat for each. `file` names what an item
    /// touches. Gives the results in order, or the first error in that order.
    pub fn map<I: Sync, T: Send>(
        &self,
        items: &[I],
        file: impl Fn(&I) -> String + Sync,
        work: impl Fn(&I) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let work_on = |item: &I| {
            let result = self.on(file(item), || work(item))?;
            self.beat().map(|()| result)
        };
        let mut results = Vec::with_capacity(items.len());
        let started = Instant::now();
        while results.len() < items.len() && started.elapsed() < TIME_ALONE {
            results.push(work_on(&items[results.len()])?);
        }
        let items = &items[results.len()..];

        // Within another such call, each of its threads has only a share of the files.
        let sharers = rayon::current_thread_index().map_or(1, |_| rayon::current_num_threads());
        let threads = items.len().min(FILES_AT_ONCE / sharers);
        if threads <= 1 {
            results.extend(items.iter().map(work_on).collect::<Result<Vec<_>>>()?);
            return Ok(results);
        }
        let pool = thread_pool(threads)?;
        for wave in items.chunks(FILES_PER_WAVE) {
            let outcomes: Vec<_> =
                pool.install(|| wave.par_iter().with_max_len(1).map(work_on).collect());
            for outcome in outcomes {
                results.push(outcome?);
            }
        }
        Ok(results)
    }

    /// The number that a watchdog goes by.
    pub(super) fn beats(&self) -> u64 {
        if self.computations.load(Relaxed) > 0 {
            self.beats.fetch_add(1, Relaxed);
        }
        self.beats.load(Relaxed)
    }

    pub(super) fn units_done(&self) -> u64 {
        self.units_done.load(Relaxed)
    }

    /// The file that has been worked on for longest.
    pub(super) fn oldest_file(&self) -> Option<String> {
        lock(&self.files).first().cloned()
    }

    pub(super) fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }
}
