//! Threads for tasks that mostly wait. There may be hundreds, so each is started only when no other
//! is free, and an idle one sleeps where rayon's would search all the others for work.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use crossbeam_channel::{Receiver, Sender};

const STACK_BYTES: usize = 1 << 20;

type Task = Box<dyn FnOnce() + Send>;

/// When it is dropped, its threads end as soon as the queue is empty.
pub struct WaitingThreads {
    queue: Sender<Task>,
    tasks: Receiver<Task>,
    /// The tasks that have not ended.
    unfinished: Arc<AtomicUsize>,
    started: AtomicUsize,
    most: usize,
}

impl WaitingThreads {
    pub fn new(most: usize) -> Self {
        let (queue, tasks) = crossbeam_channel::unbounded();
        Self { queue, tasks, unfinished: Arc::default(), started: 0.into(), most }
    }

    /// Tasks begin in order. If no thread can be started, the task is dropped.
    pub fn spawn(&self, task: impl FnOnce() + Send + 'static) {
        let started = self.started.load(Relaxed);
        if self.unfinished.load(Relaxed) >= started && started < self.most {
            let (tasks, unfinished) = (self.tasks.clone(), Arc::clone(&self.unfinished));
            let work = move || {
                for task in tasks {
                    task();
                    unfinished.fetch_sub(1, Relaxed);
                }
            };
            let named = thread::Builder::new().name("loader-ahead".into()).stack_size(STACK_BYTES);
            self.started.fetch_add(named.spawn(work).is_ok().into(), Relaxed);
        }
        if self.started.load(Relaxed) > 0 {
            self.unfinished.fetch_add(1, Relaxed);
            let _ = self.queue.send(Box::new(task));
        }
    }
}
