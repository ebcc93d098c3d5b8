//! Handing micro-batches to the caller a step at a time, each step with its targets over all ranks.
//!
//! Where that number depends on the data, each rank takes its micro-batches a step early, counts
//! their targets, and starts an all-reduce that is read when the step begins. So no rank reads
//! another's tokens, and none waits unless it is a whole step ahead.

use std::collections::VecDeque;

use super::batch::Batch;
use super::batch::buffer_pool::Pooled;
use super::batch::raw_batch::RawBatch;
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
    /// Its micro-batches, if they were taken early.
    raw_batches: RawBatches,
}

impl CurrentStep {
    fn batches_left(&self) -> u64 {
        self.position.micro_batches - self.position.place
    }
}

struct CountedStep {
    /// Of its first micro-batch.
    position: BatchPosition,
    raw_batches: Result<RawBatches>,
    /// The targets, and the ranks that failed.
    sums: Pending,
}

impl Steps {
    pub fn new(prefetcher: Prefetcher, targets: Targets) -> Self {
        Self { prefetcher, targets, current: None, counted: None, failure: None }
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
        let next = match &self.counted {
            Some(counted) => Some(counted.position),
            None => self.prefetcher.next_position(),
        };
        Ok(next.map(|position| position.step))
    }

    /// Every rank must call this, once [`finish_step`](Self::finish_step) has found a next step.
    pub fn begin_step(&mut self, comm: &dyn Comm) -> Result<Step<'_>> {
        let current = match self.targets {
            Targets::Planned => self.take_planned(),
            Targets::Unknown => CurrentStep { global_targets: None, ..self.take_planned() },
            Targets::Counted => {
                self.take_counted(comm).inspect_err(|error| self.failure = Some(error.clone()))?
            }
        };
        self.current = Some(current);
        Ok(Step(self))
    }

    /// The step that was handed out last.
    pub fn current_step(&mut self) -> Option<Step<'_>> {
        self.current.is_some().then_some(Step(self))
    }

    fn take_planned(&self) -> CurrentStep {
        let position = self.prefetcher.next_position().expect("there is a next step");
        let global_targets =
            self.prefetcher.batch_reader().plan.step(position.step).window_targets();
        CurrentStep { position, global_targets: Some(global_targets), raw_batches: VecDeque::new() }
    }

    fn take_counted(&mut self, comm: &dyn Comm) -> Result<CurrentStep> {
        let counted = self.counted.take().or_else(|| self.count_next(comm, vec![0; 2]));
        let CountedStep { position, raw_batches, sums } = counted.expect("there is a next step");
        let sums = comm.finish_all_reduce(sums)?;
        let global_targets = Some(sums[0] as u64);
        let has_any_rank_failed = sums[1] > 0;
        let raw_batches =
            if has_any_rank_failed { comm::settle(comm, raw_batches)? } else { raw_batches? };
        self.counted = self.count_next(comm, sums);
        Ok(CurrentStep { position, global_targets, raw_batches })
    }

    /// A rank that fails still joins in, so that the collectives stay in order until its step.
    /// The last step's `sums` and its queue are used again, so that a step allocates nothing.
    fn count_next(&mut self, comm: &dyn Comm, mut sums: Vec<i64>) -> Option<CountedStep> {
        let position = self.prefetcher.next_position()?;
        let mut raw_batches = match &mut self.current {
            Some(current) => std::mem::take(&mut current.raw_batches),
            None => VecDeque::new(),
        };
        let taken = self.take_early(position.micro_batches, &mut raw_batches);
        let mut targets = 0;
        if self.prefetcher.batch_reader().layout.speaks_for_replica {
            targets = raw_batches.iter().map(|raw| raw.targets()).sum();
        }
        sums.copy_from_slice(&[targets as i64, taken.is_err().into()]);
        let sums = comm.start_all_reduce(sums, Reduce::Sum);
        Some(CountedStep { position, raw_batches: taken.map(|()| raw_batches), sums })
    }

    fn take_early(&mut self, count: u64, raw_batches: &mut RawBatches) -> Result<()> {
        for _ in 0..count {
            raw_batches.push_back(self.prefetcher.next()?);
        }
        Ok(())
    }

    fn next_batch(&mut self) -> Option<Result<Batch>> {
        let CurrentStep { position, global_targets, .. } = *self.current.as_ref()?;
        let raw = self.next_raw_batch()?;
        Some(raw.map(|raw| self.prefetcher.batch_reader().finish(raw, position, global_targets)))
    }

    fn next_raw_batch(&mut self) -> Option<Result<Pooled<RawBatch>>> {
        let current = self.current.as_mut()?;
        if self.failure.is_some() || current.batches_left() == 0 {
            return None;
        }
        let raw = match current.raw_batches.pop_front() {
            Some(raw) => Ok(raw),
            None => self.prefetcher.next(),
        };
        match &raw {
            Ok(_) => current.position.place += 1,
            Err(error) => self.failure = Some(error.clone()),
        }
        Some(raw)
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
    /// Without a `group_size` it is the number of samples.
    pub fn global_groups(&self) -> u64 {
        let plan = &self.0.prefetcher.batch_reader().plan;
        plan.step(self.number()).len / plan.group_size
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
