//! Ordered, bounded prefetch on the worker threads.
//!
//! The consumer hands out tasks, each a run of micro-batches, and never has more than `depth`
//! micro-batches outstanding. So a worker never waits on the channel, an idle consumer means idle
//! workers, and what arrives early has a place to wait for its turn. Under a budget,
//! each "micro-batch" here is a whole step's load.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crossbeam_channel::{Receiver, TrySendError};

use super::batch_reader::{BatchReader, Load};
use super::in_place::Freshness;
use super::task::{Announcing, Delivery, Outcome, Shared, Task};
use super::worker_pool::WorkerPool;
use crate::base::{Error, Result};

/// Waking a thread costs the caller as much as some 20 kB of batches, so a task is well above that.
const BYTES_PER_TASK: u64 = 1 << 20;

/// The consumer's end. Dropping it cancels the tasks that have not begun.
pub struct Workers {
    pool: Arc<WorkerPool<Task>>,
    shared: Arc<Shared>,
    deliveries: Receiver<Delivery>,
    /// Micro-batch n waits for its turn at n modulo the length, which is the depth.
    arrived: Box<[Option<Delivery>]>,
    /// The delivery that has the next micro-batch, if it also had the last.
    begun: Option<Delivery>,
    /// The micro-batches before this one have been handed out.
    requested: u64,
    /// For a task that copies.
    batches_per_task: u64,
    next_task_len: u64,
    freshness: Freshness,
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
        let batches_per_task =
            (BYTES_PER_TASK / batch_reader.bytes_per_load).min(largest_task).max(1);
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
            begun: None,
            next_task_len: batches_per_task,
            requested: 0,
            batches_per_task,
            freshness: Freshness::default(),
        }
    }

    /// Micro-batch `number`, which must be the one after the last. None from `limit` on is begun.
    pub fn take(&mut self, number: u64, limit: u64) -> Result<Load> {
        let depth = self.arrived.len() as u64;
        self.top_up(number..limit.min(number.saturating_add(depth)))?;
        loop {
            let delivery = self.begun.take().map_or_else(|| self.wait_for(number), Ok)?;
            let is_fresh = self.freshness.judge(delivery.handed_out, Instant::now());
            let end = delivery.number + delivery.outcome.batches();
            match delivery.outcome {
                Outcome::Copied(load) => return load,
                Outcome::InPlace(ref found) if is_fresh => {
                    let nth = (number - delivery.number) as usize;
                    found.preload(nth + 1);
                    let load = self.shared.batch_reader.copy(found.batch(nth));
                    self.begun = (number + 1 < end).then_some(delivery);
                    return load;
                }
                Outcome::InPlace(_) => self.hand_out(number..end)?,
            }
        }
    }

    fn wait_for(&mut self, number: u64) -> Result<Delivery> {
        let depth = self.arrived.len() as u64;
        loop {
            if let Some(delivery) = self.arrived[(number % depth) as usize].take() {
                return Ok(delivery);
            }
            let delivery = self.receive()?;
            let place = (delivery.number % depth) as usize;
            self.arrived[place] = Some(delivery);
        }
    }

    /// Hands out as many whole tasks as fit in this `window` of micro-batches.
    fn top_up(&mut self, window: Range<u64>) -> Result<()> {
        loop {
            let end =
                self.shared.batch_reader.schedule.len().min(self.requested + self.next_task_len);
            if end == self.requested || end > window.end {
                return Ok(());
            }
            if let Announcing::ToKernel(_, announcer) = &self.shared.announcing {
                announcer.forget_before(window.start);
            }
            self.hand_out(self.requested..end)?;
            self.requested = end;
        }
    }

    fn hand_out(&mut self, batches: Range<u64>) -> Result<()> {
        let batch_reader = &self.shared.batch_reader;
        let handed_out = Instant::now();
        let leaves_in_place =
            self.freshness.is_likely(handed_out) && batch_reader.can_leave_in_place();
        // A worker is done with such a task in no time, so waking it would be much of the cost.
        let longer = (2 * self.batches_per_task).min(self.arrived.len() as u64 / 2).max(1);
        self.next_task_len = if leaves_in_place { longer } else { self.batches_per_task };
        let task = Task { shared: Arc::clone(&self.shared), batches, leaves_in_place, handed_out };
        // The queue is full only if other consumers have left their tasks in it.
        if let Err(TrySendError::Full(task)) = self.pool.queue().try_send(task) {
            let reader = &batch_reader.reader;
            let sent = reader.deadline.watchdog().send(self.pool.queue(), task, || reader.beats());
            sent.map_err(|_| self.stalled())?;
        }
        Ok(())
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
