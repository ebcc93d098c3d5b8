//! Ordered, bounded prefetch on the worker threads.
//!
//! The consumer hands out tasks, each a run of micro-batches, and never has more than `depth`
//! micro-batches outstanding. So a worker never waits on the channel, an idle consumer means idle
//! workers, and what arrives early has a place to wait for its turn. Under a budget,
//! each "micro-batch" here is a whole step's load.

use std::mem;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crossbeam_channel::{Receiver, Sender, TrySendError};

use super::announcer::Announcer;
use super::batch_reader::{BatchReader, Load};
use super::worker_pool::WorkerPool;
use crate::base::threads::{catch_panic, lock};
use crate::base::{Error, Result};
use crate::read::ReadAhead;

/// Waking a thread costs the caller as much as some 20 kB of batches, so a task is well above that.
const BYTES_PER_TASK: u64 = 1 << 20;

/// A micro-batch's number, and what came of reading it.
type Delivery = (u64, Result<Load>);

/// The consumer's end. Dropping it cancels the tasks that have not begun.
pub struct Workers {
    pool: Arc<WorkerPool<Task>>,
    shared: Arc<Shared>,
    deliveries: Receiver<Delivery>,
    /// Micro-batch n waits for its turn at n modulo the length, which is the depth.
    arrived: Box<[Option<Result<Load>>]>,
    /// The micro-batches before this one have been handed out.
    requested: u64,
    batches_per_task: u64,
}

/// What all of one consumer's tasks use.
struct Shared {
    batch_reader: Arc<BatchReader>,
    announcer: Announcer,
    read_ahead: Mutex<ReadAhead>,
    deliveries: Sender<Delivery>,
    is_cancelled: AtomicBool,
}

/// Some micro-batches to read.
pub struct Task {
    shared: Arc<Shared>,
    batches: Range<u64>,
}

impl Workers {
    pub fn new(
        batch_reader: &Arc<BatchReader>,
        read_ahead: ReadAhead,
        pool: &Arc<WorkerPool<Task>>,
        depth: usize,
    ) -> Self {
        let (sender, deliveries) = crossbeam_channel::bounded(depth);
        // Two tasks a thread, so that each has its next one while the consumer drains its last.
        let largest_task = (depth / (2 * pool.size())) as u64;
        Self {
            pool: Arc::clone(pool),
            shared: Arc::new(Shared {
                batch_reader: Arc::clone(batch_reader),
                announcer: Announcer::new(batch_reader),
                read_ahead: Mutex::new(read_ahead),
                deliveries: sender,
                is_cancelled: false.into(),
            }),
            deliveries,
            arrived: (0..depth).map(|_| None).collect(),
            requested: 0,
            batches_per_task: (BYTES_PER_TASK / batch_reader.bytes_per_load)
                .min(largest_task)
                .max(1),
        }
    }

    /// Micro-batch `number`, which must be the one after the last.
    pub fn take(&mut self, number: u64) -> Result<Load> {
        self.top_up(number)?;
        let depth = self.arrived.len() as u64;
        loop {
            if let Some(batch) = self.arrived[(number % depth) as usize].take() {
                return batch;
            }
            let (number, batch) = self.receive()?;
            self.arrived[(number % depth) as usize] = Some(batch);
        }
    }

    /// Hands out as many whole tasks as fit in the window that begins at micro-batch `first`.
    fn top_up(&mut self, first: u64) -> Result<()> {
        loop {
            let end =
                self.shared.batch_reader.schedule.len().min(self.requested + self.batches_per_task);
            if end == self.requested || end - first > self.arrived.len() as u64 {
                return Ok(());
            }
            self.shared.announcer.forget_before(first);
            let task = Task { shared: Arc::clone(&self.shared), batches: self.requested..end };
            // The queue is full only if other consumers have left their tasks in it.
            if let Err(TrySendError::Full(task)) = self.pool.queue().try_send(task) {
                let reader = &self.shared.batch_reader.reader;
                let sent =
                    reader.deadline.watchdog().send(self.pool.queue(), task, || reader.beats());
                sent.map_err(|_| self.stalled())?;
            }
            self.requested = end;
        }
    }

    fn receive(&self) -> Result<Delivery> {
        // A watchdog reads the clock, which is a noticeable part of taking a small batch.
        if let Ok(delivery) = self.deliveries.try_recv() {
            return Ok(delivery);
        }
        let reader = &self.shared.batch_reader.reader;
        let received = reader.deadline.watchdog().receive(&self.deliveries, || reader.beats());
        received.map_err(|_| self.stalled())
    }

    fn stalled(&self) -> Error {
        self.pool.abandon();
        self.shared.batch_reader.reader.stalled()
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.shared.is_cancelled.store(true, Relaxed);
    }
}

impl Task {
    pub fn run(self) {
        let Shared { batch_reader, announcer, read_ahead, deliveries, is_cancelled } =
            &*self.shared;
        // Not when it was handed out: the cache may have turned cold while it waited.
        let mut to_announce = lock(read_ahead).before(&self.batches);
        for number in self.batches.clone().take_while(|_| !is_cancelled.load(Relaxed)) {
            let batch = catch_panic(|| {
                announcer.announce(mem::take(&mut to_announce));
                batch_reader.read(number)
            });
            // This fails only if the consumer is gone.
            let _ = deliveries.send((number, batch));
        }
        lock(read_ahead).after(&self.batches);
    }
}
