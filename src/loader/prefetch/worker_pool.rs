//! The loader's own threads, and how many a rank should have.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use crossbeam_channel::Receiver;
use parking_lot::{Condvar, Mutex};

use crate::base::{Error, Result};
use crate::comm::Comm;
use crate::comm::cores::share_of_cores;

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
    rayon: Option<rayon::ThreadPool>,
    queue: Arc<Queue<Task>>,
    size: usize,
    /// Nothing is sent: it closes when the last thread has ended.
    running: Receiver<()>,
    is_stuck: AtomicBool,
}

/// Tasks wait here, since rayon's own queues allocate for each, and idle threads spin on them.
struct Queue<Task> {
    /// `None` once the pool is dropped.
    tasks: Mutex<Option<VecDeque<Task>>>,
    changed: Condvar,
}

impl<Task> Queue<Task> {
    fn take(&self) -> Option<Task> {
        let mut tasks = self.tasks.lock();
        self.changed.wait_while(&mut tasks, |tasks| tasks.as_ref().is_some_and(VecDeque::is_empty));
        tasks.as_mut()?.pop_front()
    }
}

impl<Task: Send + 'static> WorkerPool<Task> {
    pub fn new(size: usize, run: fn(Task)) -> Result<Self> {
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
        let queue =
            Arc::new(Queue { tasks: Some(VecDeque::new()).into(), changed: Condvar::new() });
        let shared = Arc::clone(&queue);
        rayon.spawn_broadcast(move |_| std::iter::from_fn(|| shared.take()).for_each(run));
        Ok(Self { rayon: Some(rayon), queue, size, running, is_stuck: false.into() })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Tasks begin in the order in which they are submitted.
    pub fn submit(&self, task: Task) {
        self.queue.tasks.lock().as_mut().expect("present until dropped").push_back(task);
        self.queue.changed.notify_one();
    }

    /// Notes that a thread may never return, so that dropping the pool does not wait for it.
    pub fn abandon(&self) {
        self.is_stuck.store(true, Relaxed);
    }
}

impl<Task> Drop for WorkerPool<Task> {
    fn drop(&mut self) {
        *self.queue.tasks.lock() = None;
        self.queue.changed.notify_all();
        self.rayon = None;
        if !*self.is_stuck.get_mut() {
            let _ = self.running.recv_timeout(TIME_TO_END);
        }
    }
}
