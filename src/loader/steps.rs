//! Handing micro-batches to the caller a step at a time, each step with its targets over all ranks.
//!
//! Where that number depends on the data, each rank takes its micro-batches a step early, counts
//! their targets, and starts an all-reduce that is read when the step begins. So no rank reads
//! another's tokens, and none waits unless it is a whole step ahead.

use std::collections::VecDeque;
use std::sync::Arc;

use super::batch::Batch;
use super::batch::buffer_pool::Pooled;
use super::batch::raw_batch::RawBatch;
use super::notices::Notices;
use super::prefetch::prefetcher::Prefetcher;
use crate::base::{Error, Result};
use crate::comm::{self, Comm, Pending, Reduce};
use crate::layout::BatchPosition;

/// The steps of one prefetcher.
pub struct Steps {
    prefetcher: Prefetcher,
    targets: Targets,
    /// The step that was handed out last.
    current: Option<CurrentStep>,
    /// The step after it, if targets are counted.
    counted: Option<CountedStep>,
    failure: Option<Error>,
    notices: Arc<Notices>,
}

/// Where the number of a step's targets comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Targets {
    Planned,
    Counted,
    /// It depends on the data, and the other replicas are out of reach.
    Unknown,
}

type RawBatches = VecDeque<Pooled<RawBatch>>;

struct CurrentStep {
    /// Of its next micro-batch.
    position: BatchPosition,
    global_targets: Option<u64>,
    /// Over all replicas, those that were dropped or cut down to no targets.
    lost_groups: u64,
    /// Those of its micro-batches that have been taken from the prefetcher.
    raw_batches: RawBatches,
}

impl CurrentStep {
    fn batches_left(&self) -> u64 {
        self.position.micro_batches - self.position.place
    }
}

struct CountedStep {
    number: u64,
    raw_batches: Result<RawBatches>,
    /// The targets, the lost groups, and the ranks that failed.
    sums: Pending,
}

impl Steps {
    pub fn new(prefetcher: Prefetcher, targets: Targets, notices: Arc<Notices>) -> Self {
        Self { prefetcher, targets, current: None, counted: None, failure: None, notices }
    }

    /// The step under way, or else the one after the last that was handed out.
    pub fn position(&self) -> Option<u64> {
        let current = self.current.as_ref()?;
        Some(current.position.step + u64::from(current.batches_left() == 0))
    }

    /// Passes over what is left of the step under way, and gives the number of the next.
    pub fn finish_step(&mut self) -> Result<Option<u64>> {
        while self.next_raw_batch().is_some() {}
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        Ok(match &self.counted {
            Some(counted) => Some(counted.number),
            None => self.prefetcher.next_position().map(|position| position.step),
        })
    }

    /// Every rank must call this, once [`finish_step`](Self::finish_step) has found a next step.
    pub fn begin_step(&mut self, comm: &dyn Comm) -> Result<Step<'_>> {
        let current = match self.targets {
            Targets::Planned | Targets::Unknown => self.take_uncounted(),
            Targets::Counted => self.take_counted(comm),
        };
        self.current = Some(current.inspect_err(|error| self.failure = Some(error.clone()))?);
        Ok(Step(self))
    }

    /// The step that was handed out last.
    pub fn current_step(&mut self) -> Option<Step<'_>> {
        self.current.is_some().then_some(Step(self))
    }

    fn take_uncounted(&mut self) -> Result<CurrentStep> {
        let mut position = self.prefetcher.next_position().expect("there is a next step");
        let mut raw_batches = self.spare_queue();
        if self.prefetcher.batch_reader().layout.budget().is_some() {
            self.take_early(position.micro_batches, &mut raw_batches)?;
            position.micro_batches = raw_batches.len() as u64;
        }
        let planned = || self.prefetcher.batch_reader().plan.step(position.step).window_targets();
        let global_targets = (self.targets == Targets::Planned).then(planned);
        Ok(CurrentStep { position, global_targets, lost_groups: 0, raw_batches })
    }

    fn take_counted(&mut self, comm: &dyn Comm) -> Result<CurrentStep> {
        let counted = self.counted.take().or_else(|| self.count_next(comm, vec![0; 3]));
        let CountedStep { number, raw_batches, sums } = counted.expect("there is a next step");
        let sums = comm.finish_all_reduce(sums)?;
        let [targets, lost_groups, failed_ranks] = std::array::from_fn(|nth| sums[nth] as u64);
        let raw_batches =
            if failed_ranks > 0 { comm::settle(comm, raw_batches)? } else { raw_batches? };
        self.counted = self.count_next(comm, sums);

        let micro_batches = raw_batches.len() as u64;
        let position = BatchPosition { step: number, place: 0, micro_batches };
        Ok(CurrentStep { position, global_targets: Some(targets), lost_groups, raw_batches })
    }

    /// A rank that fails still joins in, so that the collectives stay in order until its step.
    /// The last step's `sums` are used again, so that a step allocates nothing.
    fn count_next(&mut self, comm: &dyn Comm, mut sums: Vec<i64>) -> Option<CountedStep> {
        let position = self.prefetcher.next_position()?;
        let mut raw_batches = self.spare_queue();
        let taken = self.take_early(position.micro_batches, &mut raw_batches);

        let batch_reader = self.prefetcher.batch_reader();
        let mut targets = 0;
        let mut lost_groups = 0;
        for raw in raw_batches.iter().filter(|_| batch_reader.layout.speaks_for_replica) {
            targets += raw.targets();
            lost_groups += raw.lost_groups(batch_reader.plan.group_size);
        }
        sums.copy_from_slice(&[targets as i64, lost_groups as i64, taken.is_err().into()]);
        let sums = comm.start_all_reduce(sums, Reduce::Sum);
        Some(CountedStep { number: position.step, raw_batches: taken.map(|()| raw_batches), sums })
    }

    /// That of the step which is over, for its memory.
    fn spare_queue(&mut self) -> RawBatches {
        let queue = self.current.as_mut().map(|current| std::mem::take(&mut current.raw_batches));
        queue.unwrap_or_default()
    }

    fn take_early(&mut self, loads: u64, raw_batches: &mut RawBatches) -> Result<()> {
        for _ in 0..loads {
            self.prefetcher.next()?.append_to(raw_batches);
        }
        Ok(())
    }

    fn next_batch(&mut self) -> Option<Result<Batch>> {
        let CurrentStep { position, global_targets, .. } = *self.current.as_ref()?;
        Some(self.next_raw_batch()?.map(|raw| {
            if raw.has_lost_rows {
                self.notices.warn_of_lost_rows(&raw, position.step);
            }
            self.prefetcher.batch_reader().finish(raw, position, global_targets)
        }))
    }

    fn next_raw_batch(&mut self) -> Option<Result<Pooled<RawBatch>>> {
        let current = self.current.as_mut()?;
        if self.failure.is_some() || current.batches_left() == 0 {
            return None;
        }
        if current.raw_batches.is_empty() {
            match self.prefetcher.next() {
                Ok(load) => load.append_to(&mut current.raw_batches),
                Err(error) => return Some(Err(self.failure.insert(error).clone())),
            }
        }
        current.position.place += 1;
        current.raw_batches.pop_front().map(Ok)
    }
}

/// One step: an iterator over this rank's micro-batches of it.
pub struct Step<'a>(&'a mut Steps);

impl Step<'_> {
    /// Its number in the plan, from 0. Each validation counts its own.
    pub fn number(&self) -> u64 {
        self.current().position.step
    }

    /// The number of targets in the whole step, over all replicas. Divide the summed loss by it,
    /// or by 1 if it is 0, as it is when every label is masked.
    pub fn global_targets(&self) -> u64 {
        self.known_global_targets().unwrap_or(0)
    }

    /// The number of groups in the whole step, padding aside, for a loss that is taken per group.
    /// Without a `group_size` it is the number of samples. A group that was dropped, or cut down to
    /// no targets, does not count.
    pub fn global_groups(&self) -> u64 {
        let plan = &self.0.prefetcher.batch_reader().plan;
        plan.step(self.number()).len / plan.group_size - self.current().lost_groups
    }

    /// How many micro-batches it has. That is the same on every rank.
    pub fn micro_batches(&self) -> u64 {
        self.current().position.micro_batches
    }

    /// `None` in a session that has no way to count them.
    pub(crate) fn known_global_targets(&self) -> Option<u64> {
        self.current().global_targets
    }

    /// The most micro-batches that it may still give.
    pub(crate) fn batches_left(&self) -> u64 {
        if self.0.failure.is_some() { 0 } else { self.current().batches_left() }
    }

    fn current(&self) -> &CurrentStep {
        self.0.current.as_ref().expect("a step has begun")
    }
}

impl Iterator for Step<'_> {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        self.0.next_batch()
    }

    /// An error ends it early.
    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, Some(self.batches_left() as usize))
    }
}

/// One pass over the validation data. Every rank gets the same number of steps and micro-batches,
/// made up with padding rows.
pub struct Validation(pub(super) Steps);

impl Validation {
    /// Every rank must call this. Gives the next step, as
    /// [`Loader::next_step`](crate::Loader::next_step) does.
    pub fn next_step(&mut self, comm: &dyn Comm) -> Result<Option<Step<'_>>> {
        if self.0.finish_step()?.is_none() {
            return Ok(None);
        }
        self.0.begin_step(comm).map(Some)
    }

    pub(crate) fn current_step(&mut self) -> Option<Step<'_>> {
        self.0.current_step()
    }
}
