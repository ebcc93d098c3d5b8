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
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, TrySendError};

use super::announcer::Announcer;
use super::batch_reader::{BatchReader, Load};
use super::copier::CopiedBy;
use super::found::FoundRows;
use super::in_place::Freshness;
use super::lookahead::Lookahead;
use super::worker_pool::WorkerPool;
use crate::base::threads::{catch_panic, lock};
use crate::base::{Error, Result};
use crate::loader::batch::buffer_pool::Pooled;
use crate::read::ReadAhead;

/// Waking a thread costs the caller as much as some 20 kB of batches, so a task is well above that.
const BYTES_PER_TASK: u64 = 1 << 20;

/// What a worker has made of the micro-batch `number`.
struct Delivery {
    number: u64,
    /// When its task was.
    handed_out: Instant,
    outcome: Outcome,
}

enum Outcome {
    Copied(Result<Load>),
    /// Its rows, and those of some that follow it, are in memory for the consumer to copy.
    InPlace(Pooled<FoundRows>),
}

impl Outcome {
    fn batches(&self) -> u64 {
        match self {
            Self::Copied(_) => 1,
            Self::InPlace(found) => found.len() as u64,
        }
    }
}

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
    leaves_in_place: bool,
    handed_out: Instant,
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
            begun: None,
            // So that the first micro-batch waits for no other.
            next_task_len: 1,
            requested: 0,
            batches_per_task: (BYTES_PER_TASK / batch_reader.bytes_per_load)
                .min(largest_task)
                .max(1),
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

impl Task {
    pub fn run(self) {
        match &self.shared.announcing {
            Announcing::ToStore(lookahead) => {
                self.deliver(|number| Outcome::Copied(lookahead.read(number, CopiedBy::Worker)))
            }
            Announcing::ToKernel(read_ahead, announcer) => {
                // Not when it was handed out: the cache may have turned cold while it waited.
                let mut to_announce = lock(read_ahead).before(&self.batches);
                self.deliver(|number| {
                    announcer.announce(mem::take(&mut to_announce));
                    self.read_from(number)
                });
                lock(read_ahead).after(&self.batches);
            }
        }
    }

    fn read_from(&self, number: u64) -> Outcome {
        let batch_reader = &self.shared.batch_reader;
        let tries = self.leaves_in_place && batch_reader.can_leave_in_place();
        let found = tries.then(|| batch_reader.bring_in(number..self.batches.end));
        match found.filter(|found| found.len() > 0) {
            Some(found) => Outcome::InPlace(found),
            None => Outcome::Copied(batch_reader.read(number, CopiedBy::Worker)),
        }
    }

    fn deliver(&self, mut read_from: impl FnMut(u64) -> Outcome) {
        let Shared { deliveries, is_cancelled, .. } = &*self.shared;
        let mut number = self.batches.start;
        while number < self.batches.end && !is_cancelled.load(Relaxed) {
            let outcome = catch_panic(|| Ok(read_from(number)));
            let outcome = outcome.unwrap_or_else(|panicked| Outcome::Copied(Err(panicked)));
            let delivery = Delivery { number, handed_out: self.handed_out, outcome };
            number += delivery.outcome.batches();
            // This fails only if the consumer is gone.
            let _ = deliveries.send(delivery);
        }
    }
}
