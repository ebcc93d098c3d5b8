//! What a worker does with a run of micro-batches, and what it sends back.

use std::mem;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crossbeam_channel::Sender;

use super::announcer::Announcer;
use super::batch_reader::{BatchReader, Load};
use super::copier::CopiedBy;
use super::found::FoundRows;
use super::lookahead::Lookahead;
use crate::base::Result;
use crate::base::threads::{catch_panic, lock};
use crate::loader::batch::buffer_pool::Pooled;
use crate::read::ReadAhead;

/// What all of one consumer's tasks use.
pub struct Shared {
    pub batch_reader: Arc<BatchReader>,
    pub announcing: Announcing,
    pub deliveries: Sender<Delivery>,
    pub is_cancelled: AtomicBool,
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
    pub shared: Arc<Shared>,
    pub batches: Range<u64>,
    pub leaves_in_place: bool,
    pub handed_out: Instant,
}

/// What a worker has made of the micro-batch `number`.
pub struct Delivery {
    pub number: u64,
    /// When its task was.
    pub handed_out: Instant,
    pub outcome: Outcome,
}

pub enum Outcome {
    Copied(Result<Load>),
    /// Its rows, and those of some that follow it, are in memory for the consumer to copy.
    InPlace(Pooled<FoundRows>),
}

impl Outcome {
    pub fn batches(&self) -> u64 {
        match self {
            Self::Copied(_) => 1,
            Self::InPlace(found) => found.len() as u64,
        }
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
