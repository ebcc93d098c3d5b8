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
use super::lookahead::Lookahead;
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
    announcing: Announcing,
    deliveries: Sender<Delivery>,
    is_cancelled: AtomicBool,
}

/// Who is told of the rows to come.
pub enum Announcing {
    /// By the workers, when that seems worth its cost.
    ToKernel(Mutex<ReadAhead>, Announcer),
    /// By the consumer, who has done so before it hands a task out.
    ToStore(Arc<Lookahead>),
}

impl Announcing {
    pub fn to_kernel(batch_reader: &Arc<BatchReader>) -> Self {
        let read_ahead = ReadAhead::new(batch_reader.rows_per_load, batch_reader.bytes_per_load);
        Self::ToKernel(read_ahead.into(), Announcer::new(batch_reader))
    }
}

/// Some micro-batches to read.
pub struct Task {
    shared: Arc<Shared>,
    batches: Range<u64>,
}

impl Workers {
    pub fn new(
        batch_reader: &Arc<BatchReader>,
        announcing: Announcing,
        pool: &Arc<WorkerPool<Task>>,
        depth: usize,
    ) -> Self {
        let (sender, deliveries) = crossbeam_channel::bounded(depth);
        // Two tasks a thread, so that each has its next one while the consumer drains its last.
        let mut largest_task = (depth / (2 * pool.size())) as u64;
        if let Announcing::ToStore(lookahead) = &announcing {
            largest_task = largest_task.min(lookahead.len() / 16);
        }
        Self {
            pool: Arc::clone(pool),
            shared: Arc::new(Shared {
                batch_reader: Arc::clone(batch_reader),
                announcing,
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

    /// Micro-batch `number`, which must be the one after the last. None from `limit` on is begun.
    pub fn take(&mut self, number: u64, limit: u64) -> Result<Load> {
        let depth = self.arrived.len() as u64;
        self.top_up(number..limit.min(number.saturating_add(depth)))?;
        loop {
            if let Some(batch) = self.arrived[(number % depth) as usize].take() {
                return batch;
            }
            let (number, batch) = self.receive()?;
            self.arrived[(number % depth) as usize] = Some(batch);
        }
    }

    /// Hands out as many whole tasks as fit in this `window` of micro-batches.
    fn top_up(&mut self, window: Range<u64>) -> Result<()> {
        loop {
            let end =
                self.shared.batch_reader.schedule.len().min(self.requested + self.batches_per_task);
            if end == self.requested || end > window.end {
                return Ok(());
            }
            if let Announcing::ToKernel(_, announcer) = &self.shared.announcing {
                announcer.forget_before(window.start);
            }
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
        match &self.shared.announcing {
            Announcing::ToStore(lookahead) => self.deliver(|number| lookahead.read(number)),
            Announcing::ToKernel(read_ahead, announcer) => {
                // Not when it was handed out: the cache may have turned cold while it waited.
                let mut to_announce = lock(read_ahead).before(&self.batches);
                self.deliver(|number| {
                    announcer.announce(mem::take(&mut to_announce));
                    self.shared.batch_reader.read(number)
                });
                lock(read_ahead).after(&self.batches);
            }
        }
    }

    fn deliver(&self, mut read: impl FnMut(u64) -> Result<Load>) {
        let Shared { deliveries, is_cancelled, .. } = &*self.shared;
        for number in self.batches.clone().take_while(|_| !is_cancelled.load(Relaxed)) {
            // This fails only if the consumer is gone.
            let _ = deliveries.send((number, catch_panic(|| read(number))));
        }
    }
}
