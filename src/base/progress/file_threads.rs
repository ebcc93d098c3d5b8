//! Working on many files at once, with only as many threads as their slowness calls for.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use crate::base::threads::lock;
use crate::base::{Error, Result};

/// Enough to hide the latency of a network file system without flooding its metadata server.
const FILES_AT_ONCE: usize = 16;
/// A store has no such server to spare, and takes far longer over each answer.
const OBJECTS_AT_ONCE: usize = 128;
/// Starting that many threads takes about this long, which is more than a few cached files need. So
/// the first thread has this time to finish by itself.
const TIME_ALONE: Duration = Duration::from_millis(3);

#[derive(Default)]
pub struct FileThreads {
    /// Those beyond each call's first, so that calls within calls do not multiply them.
    extra: AtomicUsize,
    is_wide: AtomicBool,
}

impl FileThreads {
    pub fn widen(&self) {
        self.is_wide.store(true, Relaxed);
    }

    /// Gives the results in order, or the first error in that order. No item is begun after an error.
    pub fn map<I: Sync, T: Send>(
        &self,
        items: &[I],
        work: impl Fn(&I) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let next = AtomicUsize::new(0);
        let has_failed = AtomicBool::new(false);
        let results = Mutex::new(Vec::with_capacity(items.len()));
        let take_items = || {
            while !has_failed.load(Relaxed) {
                let nth = next.fetch_add(1, Relaxed);
                let Some(item) = items.get(nth) else { return };
                let result = work(item);
                has_failed.fetch_or(result.is_err(), Relaxed);
                lock(&results).push((nth, result));
            }
        };

        thread::scope(|scope| {
            let (finish, finished) = crossbeam_channel::bounded(1);
            let first = move || {
                take_items();
                let _ = finish.send(());
            };
            thread::Builder::new().spawn_scoped(scope, first).map_err(cannot_start)?;
            if finished.recv_timeout(TIME_ALONE).is_ok() {
                return Ok(());
            }
            let another = || {
                take_items();
                self.extra.fetch_sub(1, Relaxed);
            };
            let at_once = if self.is_wide.load(Relaxed) { OBJECTS_AT_ONCE } else { FILES_AT_ONCE };
            for _ in (next.load(Relaxed)..items.len()).take(at_once - 1) {
                let one_more = |extra| Some(extra + 1).filter(|&extra| extra < at_once);
                if self.extra.fetch_update(Relaxed, Relaxed, one_more).is_err() {
                    break;
                }
                thread::Builder::new().spawn_scoped(scope, another).map_err(cannot_start)?;
            }
            Ok(())
        })?;

        let mut results = std::mem::take(&mut *lock(&results));
        results.sort_unstable_by_key(|&(nth, _)| nth);
        results.into_iter().map(|(_, result)| result).collect()
    }
}

fn cannot_start(cause: std::io::Error) -> Error {
    Error::job(format!("cannot start threads: {cause}"))
}
