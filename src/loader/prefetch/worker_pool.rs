//! The loader's own threads, and how many a rank should have.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};

use crate::base::{Error, Result};
use crate::comm::{Comm, share_of_cores};

/// One thread reads billions of tokens a second. More than this only take cores from training.
const MOST_THREADS_BY_DEFAULT: usize = 4;
/// Ample for a thread to finish the batch that it is on, and short enough for a job that is ending.
const TIME_TO_END: Duration = Duration::from_secs(2);

/// Every rank must call this. The caller's own core counts, as it is free while the caller waits.
pub fn default_threads(comm: &dyn Comm) -> Result<usize> {
    Ok(share_of_cores(comm)?.min(MOST_THREADS_BY_DEFAULT))
}

/// A rayon pool whose threads are gone by the time it has been dropped, unless one is stuck in a
/// read.
pub struct WorkerPool<Task> {
    /// `None` only while it is dropped. Tasks wait in a channel, since rayon's own queues allocate
    /// for each, and idle threads spin on them.
    workers: Option<(Sender<Task>, rayon::ThreadPool)>,
    size: usize,
    /// Nothing is sent: it closes when the last thread has ended.
    running: Receiver<()>,
    is_stuck: AtomicBool,
}

impl<Task: Send + 'static> WorkerPool<Task> {
    /// Each of `size` threads does `run` on one task after another. `capacity` tasks can wait.
    pub fn new(size: usize, capacity: usize, run: fn(Task)) -> Result<Self> {
        let (alive, running) = crossbeam_channel::bounded(0);
        let spawn = |worker: rayon::ThreadBuilder| {
            let named = thread::Builder::new().name(format!("loader-{}", worker.index()));
            let alive = alive.clone();
            let work = move || {
                worker.run();
                drop(alive);
            };
            named.spawn(work).map(drop)
        };
        let rayon = rayon::ThreadPoolBuilder::new()
            .num_threads(size)
            .spawn_handler(spawn)
            .build()
            .map_err(|cause| {
                Error::job(format!("cannot start {size} threads: {cause}; lower --threads"))
            })?;

        let (queue, tasks) = crossbeam_channel::bounded(capacity);
        rayon.spawn_broadcast(move |_| tasks.iter().for_each(run));
        Ok(Self { workers: Some((queue, rayon)), size, running, is_stuck: false.into() })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Tasks begin in the order in which they are sent here.
    pub fn queue(&self) -> &Sender<Task> {
        let (queue, _) = self.workers.as_ref().expect("present until dropped");
        queue
    }

    /// Notes that a thread may never return, so that dropping the pool does not wait for it.
    pub fn abandon(&self) {
        self.is_stuck.store(true, Relaxed);
    }
}

impl<Task> Drop for WorkerPool<Task> {
    fn drop(&mut self) {
        self.workers = None;
        if !*self.is_stuck.get_mut() {
            let _ = self.running.recv_timeout(TIME_TO_END);
        }
    }
}
