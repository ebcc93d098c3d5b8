//! Ordered, bounded prefetch.
//!
//! The consumer hands out tasks, each a run of micro-batches, and never has more than `depth`
//! micro-batches outstanding. So a worker never waits on the channel, an idle consumer means idle
//! workers, and what arrives early has a place to wait for its turn.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crossbeam_channel::{Receiver, Sender};

use super::batch::Batch;
use super::fill::Filler;
use super::pool::Pool;
use super::read_ahead::ReadAhead;
use crate::deadline::catch_panic;
use crate::{Error, Result};

/// Waking a thread takes as long as filling some 10,000 tokens, so a task should be well above it.
const TOKENS_PER_TASK: u64 = 1 << 17;

/// A filler's micro-batches, in order. After an error it gives only that error.
pub struct Feed {
    filler: Arc<Filler>,
    read_ahead: ReadAhead,
    delivered: u64,
    failure: Option<Error>,
    /// `None` fills each batch on the caller's thread.
    workers: Option<Workers>,
}

impl Feed {
    /// Nothing is read until the first micro-batch is asked for.
    pub fn new(filler: Filler, pool: Option<&Arc<Pool>>, depth: usize) -> Self {
        Self {
            read_ahead: ReadAhead::new(filler.layout.micro_batch_size),
            workers: pool.map(|pool| Workers::new(&filler, pool, depth)),
            filler: Arc::new(filler),
            delivered: 0,
            failure: None,
        }
    }

    pub fn filler(&self) -> &Filler {
        &self.filler
    }

    /// The step of the next micro-batch, and its place in that step.
    pub fn position(&self) -> (u64, u64) {
        self.filler.locate(self.delivered)
    }

    pub fn is_finished(&self) -> bool {
        self.delivered == self.filler.len()
    }

    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    /// The feed must not be finished.
    pub fn next(&mut self) -> Result<Batch> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let number = self.delivered;
        let batch = match &mut self.workers {
            Some(workers) => {
                workers.top_up(number, &self.filler, &mut self.read_ahead);
                workers.receive(number, &self.filler)
            }
            None => {
                self.filler.hint(self.read_ahead.before(&(number..number + 1)));
                self.filler.fill(number)
            }
        };
        match &batch {
            Ok(_) => self.delivered += 1,
            Err(error) => self.failure = Some(error.clone()),
        }
        batch
    }
}

struct Workers {
    pool: Arc<Pool>,
    outbox: Arc<Outbox>,
    inbox: Receiver<(u64, Result<Batch>)>,
    /// Micro-batch n waits for its turn at n modulo the length, which is the depth.
    arrived: Box<[Option<Result<Batch>>]>,
    requested: u64,
    batches_per_task: u64,
}

struct Outbox {
    sender: Sender<(u64, Result<Batch>)>,
    is_cancelled: AtomicBool,
}

impl Workers {
    fn new(filler: &Filler, pool: &Arc<Pool>, depth: usize) -> Self {
        let (sender, inbox) = crossbeam_channel::bounded(depth);
        let tokens_per_batch = filler.layout.micro_batch_size * filler.seq_length as u64;
        // Two tasks a thread, so that each has its next one while the consumer drains its last.
        let largest_task = (depth / (2 * pool.size())) as u64;
        Self {
            pool: Arc::clone(pool),
            outbox: Arc::new(Outbox { sender, is_cancelled: false.into() }),
            inbox,
            arrived: (0..depth).map(|_| None).collect(),
            requested: 0,
            batches_per_task: (TOKENS_PER_TASK / tokens_per_batch).min(largest_task).max(1),
        }
    }

    /// Hands out as many whole tasks as fit in the window that begins at micro-batch `first`.
    fn top_up(&mut self, first: u64, filler: &Arc<Filler>, read_ahead: &mut ReadAhead) {
        loop {
            let task = self.requested..filler.len().min(self.requested + self.batches_per_task);
            if task.is_empty() || task.end - first > self.arrived.len() as u64 {
                return;
            }
            self.requested = task.end;
            let hints = read_ahead.before(&task);
            let (filler, outbox) = (Arc::clone(filler), Arc::clone(&self.outbox));
            self.pool.spawn(move || outbox.fill(&filler, hints, task));
        }
    }

    fn receive(&mut self, number: u64, filler: &Filler) -> Result<Batch> {
        let depth = self.arrived.len() as u64;
        // The deadline is waited out in parts, so that a suspended job does not seem stalled.
        const PARTS: u32 = 4;
        let mut parts_waited = 0;
        while parts_waited < PARTS {
            if let Some(batch) = self.arrived[(number % depth) as usize].take() {
                return batch;
            }
            let waited = || self.inbox.recv_timeout(filler.reader.deadline.0 / PARTS);
            match self.inbox.try_recv().or_else(|_| waited()) {
                Ok((number, batch)) => self.arrived[(number % depth) as usize] = Some(batch),
                Err(_) => parts_waited += 1,
            }
        }
        self.pool.abandon();
        Err(filler.reader.stalled())
    }
}

impl Outbox {
    fn fill(&self, filler: &Filler, mut hints: Range<u64>, task: Range<u64>) {
        for number in task.take_while(|_| !self.is_cancelled.load(Relaxed)) {
            let batch = catch_panic(|| {
                filler.hint(std::mem::take(&mut hints));
                filler.fill(number)
            });
            // This fails only if the feed is gone.
            let _ = self.sender.send((number, batch));
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.outbox.is_cancelled.store(true, Relaxed);
    }
}
