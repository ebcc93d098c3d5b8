//! The loader's own threads, and how many a rank should have.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use crossbeam_channel::Receiver;

use crate::comm::Comm;
use crate::cores::share_of_cores;
use crate::{Error, Result};

/// One thread fills about a billion tokens a second. More than this only take cores from training.
const MOST_THREADS_BY_DEFAULT: usize = 4;
/// Ample for a thread to finish the batch that it is on, and short enough for a job that is ending.
const TIME_TO_END: Duration = Duration::from_secs(2);

/// Every rank must call this.
pub fn default_threads(comm: &dyn Comm) -> Result<usize> {
    Ok(share_of_cores(comm)?.min(MOST_THREADS_BY_DEFAULT))
}

/// A rayon pool whose threads are gone by the time it has been dropped, unless one is stuck in a
/// read.
pub struct Pool {
    rayon: Option<rayon::ThreadPool>,
    size: usize,
    /// Nothing is sent: it closes when the last thread has ended.
    running: Receiver<()>,
    is_stuck: AtomicBool,
}

impl Pool {
    pub fn new(size: usize) -> Result<Self> {
        let (alive, running) = crossbeam_channel::bounded(0);
        let rayon = rayon::ThreadPoolBuilder::new()
            .num_threads(size)
            .spawn_handler(|worker| {
                let named = thread::Builder::new().name(format!("loader-{}", worker.index()));
                let alive = alive.clone();
                let work = move || {
                    worker.run();
                    drop(alive);
                };
                named.spawn(work).map(drop)
            })
            .build()
            .map_err(|e| {
                Error::job(format!("cannot start {size} threads: {e}; lower --threads"))
            })?;
        Ok(Self { rayon: Some(rayon), size, running, is_stuck: false.into() })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Tasks begin in the order in which they are spawned.
    pub fn spawn(&self, task: impl FnOnce() + Send + 'static) {
        self.rayon.as_ref().expect("present until dropped").spawn_fifo(task);
    }

    /// Notes that a thread may never return, so that dropping the pool does not wait for it.
    pub fn abandon(&self) {
        self.is_stuck.store(true, Relaxed);
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.rayon = None;
        if !*self.is_stuck.get_mut() {
            let _ = self.running.recv_timeout(TIME_TO_END);
        }
    }
}
