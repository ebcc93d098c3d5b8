//! Ordered, bounded prefetch.
//!
//! The consumer hands out tasks, each a run of micro-batches, and never has more than `depth`
//! micro-batches outstanding. So a worker never waits on the channel, an idle consumer means idle
//! workers, and what arrives early has a place to wait for its turn.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use super::batch_reader::BatchReader;
use super::worker_pool::WorkerPool;
use crate::base::deadline::{catch_panic, receive_within};
use crate::base::{Error, Result};
use crate::layout::BatchPosition;
use crate::loader::batch::buffer_pool::Pooled;
use crate::loader::batch::raw_batch::RawBatch;
use crate::read::ReadAhead;

/// Waking a thread costs the caller as much as some 20 kB of drafts, so a task is well above that.
const BYTES_PER_TASK: u64 = 1 << 20;

/// A filler's drafts, in order. After an error it gives only that error.
pub struct Prefetcher {
    filler: Arc<BatchReader>,
    delivered: u64,
    failure: Option<Error>,
    drafter: Drafter,
}

enum Drafter {
    Caller(ReadAhead),
    Workers(Workers),
}

impl Prefetcher {
    /// Nothing is read until the first micro-batch is asked for.
    pub fn new(filler: BatchReader, pool: Option<&Arc<WorkerPool<Task>>>, depth: usize) -> Self {
        let filler = Arc::new(filler);
        let read_ahead = ReadAhead::new(filler.layout.micro_batch_size);
        let drafter = match pool {
            Some(pool) => Drafter::Workers(Workers::new(&filler, read_ahead, pool, depth)),
            None => Drafter::Caller(read_ahead),
        };
        Self { filler, delivered: 0, failure: None, drafter }
    }

    pub fn filler(&self) -> &BatchReader {
        &self.filler
    }

    /// Where the next micro-batch lies, if there is one.
    pub fn next_stop(&self) -> Option<BatchPosition> {
        let batch_schedule = &self.filler.batch_schedule;
        (self.delivered < batch_schedule.len()).then(|| batch_schedule.locate(self.delivered))
    }

    /// There must be a next micro-batch.
    pub fn next(&mut self) -> Result<Pooled<RawBatch>> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let number = self.delivered;
        let draft = match &mut self.drafter {
            Drafter::Workers(workers) => {
                workers.top_up(number);
                workers.receive(number)
            }
            Drafter::Caller(read_ahead) => {
                let batches = number..number + 1;
                self.filler.hint(read_ahead.before(&batches));
                self.filler.draft(number).inspect(|_| read_ahead.after(&batches))
            }
        };
        match &draft {
            Ok(_) => self.delivered += 1,
            Err(error) => self.failure = Some(error.clone()),
        }
        draft
    }
}

struct Workers {
    pool: Arc<WorkerPool<Task>>,
    outbox: Arc<Outbox>,
    inbox: Receiver<(u64, Result<Pooled<RawBatch>>)>,
    /// Micro-batch n waits for its turn at n modulo the length, which is the depth.
    arrived: Box<[Option<Result<Pooled<RawBatch>>>]>,
    requested: u64,
    batches_per_task: u64,
}

struct Outbox {
    filler: Arc<BatchReader>,
    read_ahead: Mutex<ReadAhead>,
    sender: Sender<(u64, Result<Pooled<RawBatch>>)>,
    is_cancelled: AtomicBool,
}

impl Workers {
    fn new(
        filler: &Arc<BatchReader>,
        read_ahead: ReadAhead,
        pool: &Arc<WorkerPool<Task>>,
        depth: usize,
    ) -> Self {
        let (sender, inbox) = crossbeam_channel::bounded(depth);
        // Two tasks a thread, so that each has its next one while the consumer drains its last.
        let largest_task = (depth / (2 * pool.size())) as u64;
        Self {
            pool: Arc::clone(pool),
            outbox: Arc::new(Outbox {
                filler: Arc::clone(filler),
                read_ahead: Mutex::new(read_ahead),
                sender,
                is_cancelled: false.into(),
            }),
            inbox,
            arrived: (0..depth).map(|_| None).collect(),
            requested: 0,
            batches_per_task: (BYTES_PER_TASK / filler.bytes_per_draft).min(largest_task).max(1),
        }
    }

    /// Hands out as many whole tasks as fit in the window that begins at micro-batch `first`.
    fn top_up(&mut self, first: u64) {
        let filler = &self.outbox.filler;
        loop {
            let task = self.requested
                ..filler.batch_schedule.len().min(self.requested + self.batches_per_task);
            if task.is_empty() || task.end - first > self.arrived.len() as u64 {
                return;
            }
            self.requested = task.end;
            self.pool.submit(Task { outbox: Arc::clone(&self.outbox), drafts: task });
        }
    }

    fn receive(&mut self, number: u64) -> Result<Pooled<RawBatch>> {
        let (depth, reader) = (self.arrived.len() as u64, &self.outbox.filler.reader);
        loop {
            if let Some(draft) = self.arrived[(number % depth) as usize].take() {
                return draft;
            }
            let Ok((number, draft)) = receive_within(&self.inbox, reader.deadline.0) else {
                self.pool.abandon();
                return Err(reader.stalled());
            };
            self.arrived[(number % depth) as usize] = Some(draft);
        }
    }
}

/// Some micro-batches to read.
pub struct Task {
    outbox: Arc<Outbox>,
    drafts: Range<u64>,
}

impl Task {
    pub fn run(self) {
        let Outbox { filler, read_ahead, sender, is_cancelled } = &*self.outbox;
        // Not when it was handed out: the cache may have turned cold while it waited.
        let mut hints = read_ahead.lock().before(&self.drafts);
        for number in self.drafts.clone().take_while(|_| !is_cancelled.load(Relaxed)) {
            let draft = catch_panic(|| {
                filler.hint(std::mem::take(&mut hints));
                filler.draft(number)
            });
            // This fails only if the feed is gone.
            let _ = sender.send((number, draft));
        }
        read_ahead.lock().after(&self.drafts);
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.outbox.is_cancelled.store(true, Relaxed);
    }
}
