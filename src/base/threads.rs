//! Threads and locks, with their failures as this crate's errors.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{Error, Result};

/// A pool of `threads`, or of one if that is 0.
pub fn thread_pool(threads: usize) -> Result<rayon::ThreadPool> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads.max(1)).build();
    pool.map_err(|cause| Error::job(format!("cannot start threads: {cause}")))
}

/// Turns a panic on a worker thread into an error, so that whoever waits for it hears of it.
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        Err(Error::job("a loader thread panicked, as printed above; please report this bug"))
    })
}

/// Locks `mutex` even if a thread has panicked with it, since [`catch_panic`] reports that.
///
/// The standard library's locks are the only ones to use. `parking_lot` keeps the waiters of all its
/// locks in one table, and the child of a `fork` would find its parent's threads there.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
