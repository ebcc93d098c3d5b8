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
use crate::deadline::{catch_panic, receive_within};
use crate::layout::Stop;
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

    /// Where the next micro-batch lies, if there is one.
    pub fn next_stop(&self) -> Option<Stop> {
        let itinerary = &self.filler.itinerary;
        (self.delivered < itinerary.len()).then(|| itinerary.locate(self.delivered))
    }

    /// There must be a next micro-batch.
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
        // Two tasks a thread, so that each has its next one while the consumer drains its last.
        let largest_task = (depth / (2 * pool.size())) as u64;
        Self {
            pool: Arc::clone(pool),
            outbox: Arc::new(Outbox { sender, is_cancelled: false.into() }),
            inbox,
            arrived: (0..depth).map(|_| None).collect(),
            requested: 0,
            batches_per_task: (TOKENS_PER_TASK / filler.tokens_per_batch).min(largest_task).max(1),
        }
    }

    /// Hands out as many whole tasks as fit in the window that begins at micro-batch `first`.
    fn top_up(&mut self, first: u64, filler: &Arc<Filler>, read_ahead: &mut ReadAhead) {
        loop {
            let task =
                self.requested..filler.itinerary.len().min(self.requested + self.batches_per_task);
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
        loop {
            if let Some(batch) = self.arrived[(number % depth) as usize].take() {
                return batch;
            }
            let Ok((number, batch)) = receive_within(&self.inbox, filler.reader.deadline.0) else {
                self.pool.abandon();
                return Err(filler.reader.stalled());
            };
            self.arrived[(number % depth) as usize] = Some(batch);
        }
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
