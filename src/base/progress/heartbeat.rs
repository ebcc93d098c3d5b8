//! How work on another thread shows that it is alive, and learns that it is no longer wanted.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::file_threads::FileThreads;
use super::traffic::Traffic;
use crate::base::threads::lock;
use crate::base::{Error, Result};

#[derive(Default)]
pub struct Heartbeat {
    beats: AtomicU64,
    units_done: AtomicU64,
    /// The calls of `while_computing` that are under way.
    computations: AtomicU64,
    is_cancelled: AtomicBool,
    /// The files being worked on, oldest first.
    files: Mutex<Vec<String>>,
    threads: FileThreads,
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
        if items.len() <= 1 {
            return items.iter().map(work_on).collect();
        }
        self.threads.map(items, work_on)
    }

    /// Says that the files are objects in a store, and that little is read of each. Then
    /// [`map`](Self::map) takes many more at once.
    pub fn expect_round_trips(&self) {
        self.threads.widen();
    }

    /// The number that a watchdog goes by.
    pub(super) fn beats(&self) -> u64 {
        if self.computations.load(Relaxed) > 0 {
            self.beats.fetch_add(1, Relaxed);
        }
        self.beats.load(Relaxed) + Traffic::so_far().fetched_bytes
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
