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

/// The steps of one feed.
pub struct Steps {
    feed: Prefetcher,
    targets: Targets,
    /// The step that was handed out last.
    current: Option<Current>,
    /// The step after it, if targets are counted.
    counted: Option<Counted>,
    failure: Option<Error>,
}

/// Where the number of a step's targets comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Targets {
    Planned,
    Counted,
    /// It depends on the data, and the other replicas are out of reach. It reads as 0.
    Unknown,
}

struct Current {
    stop: BatchPosition,
    global_targets: u64,
    /// Its micro-batches, if they were taken early.
    drafts: VecDeque<Pooled<RawBatch>>,
}

struct Counted {
    stop: BatchPosition,
    drafts: Result<VecDeque<Pooled<RawBatch>>>,
    /// The targets, and the ranks that failed.
    sums: Pending,
}

impl Steps {
    pub fn new(feed: Prefetcher, targets: Targets) -> Self {
        Self { feed, targets, current: None, counted: None, failure: None }
    }

    /// The step under way, or else the one after the last that was handed out.
    pub fn position(&self) -> Option<u64> {
        let stop = self.current.as_ref()?.stop;
        Some(stop.step + u64::from(stop.place == stop.micro_batches))
    }

    /// Passes over what is left of the step under way, and gives the number of the next.
    pub fn finish_step(&mut self) -> Result<Option<u64>> {
        while self.next_draft().is_some() {}
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let counted = self.counted.as_ref().map(|counted| counted.stop);
        Ok(counted.or_else(|| self.feed.next_stop()).map(|stop| stop.step))
    }

    /// Every rank must call this, once [`finish_step`](Self::finish_step) has found a next step.
    pub fn begin_step(&mut self, comm: &dyn Comm) -> Result<Step<'_>> {
        let current = match self.targets {
            Targets::Planned => Ok(self.take_planned()),
            Targets::Counted => self.take_counted(comm),
            Targets::Unknown => Ok(Current { global_targets: 0, ..self.take_planned() }),
        };
        self.current = Some(current.inspect_err(|error| self.failure = Some(error.clone()))?);
        Ok(Step(self))
    }

    pub fn current_step(&mut self) -> Option<Step<'_>> {
        self.current.is_some().then_some(Step(self))
    }

    fn take_planned(&self) -> Current {
        let stop = self.feed.next_stop().expect("there is a next step");
        let global_targets = self.feed.filler().plan.step(stop.step).window_targets();
        Current { stop, global_targets, drafts: VecDeque::new() }
    }

    fn take_counted(&mut self, comm: &dyn Comm) -> Result<Current> {
        let counted = self.counted.take().or_else(|| self.count_next(comm, vec![0; 2]));
        let Counted { stop, drafts, sums } = counted.expect("there is a next step");
        let sums = comm.finish_all_reduce(sums)?;
        let drafts = if sums[1] > 0 { comm::settle(comm, drafts) } else { drafts }?;
        let global_targets = sums[0] as u64;
        self.counted = self.count_next(comm, sums);
        Ok(Current { stop, global_targets, drafts })
    }

    /// A rank that fails still joins in, so that the collectives stay in order until its step.
    /// The last step's `sums` are written over.
    fn count_next(&mut self, comm: &dyn Comm, mut sums: Vec<i64>) -> Option<Counted> {
        let stop = self.feed.next_stop()?;
        let mut drafts =
            self.current.as_mut().map(|it| std::mem::take(&mut it.drafts)).unwrap_or_default();
        let taken = (0..stop.micro_batches)
            .try_for_each(|_| self.feed.next().map(|it| drafts.push_back(it)));
        let counts = self.feed.filler().layout.speaks_for_replica;
        let targets = if counts { drafts.iter().map(|it| it.targets()).sum() } else { 0 };
        sums.copy_from_slice(&[targets as i64, taken.is_err().into()]);
        let sums = comm.start_all_reduce(sums, Reduce::Sum);
        Some(Counted { stop, drafts: taken.map(|()| drafts), sums })
    }

    fn next_batch(&mut self) -> Option<Result<Batch>> {
        let Current { stop, global_targets, .. } = *self.current.as_ref()?;
        let draft = self.next_draft()?;
        Some(draft.map(|draft| self.feed.filler().finish(draft, stop, global_targets)))
    }

    fn next_draft(&mut self) -> Option<Result<Pooled<RawBatch>>> {
        let current = self.current.as_mut().filter(|_| self.failure.is_none())?;
        if current.stop.place == current.stop.micro_batches {
            return None;
        }
        let draft = current.drafts.pop_front().map_or_else(|| self.feed.next(), Ok);
        match &draft {
            Ok(_) => current.stop.place += 1,
            Err(error) => self.failure = Some(error.clone()),
        }
        Some(draft)
    }
}

/// One step: an iterator over this rank's micro-batches of it.
pub struct Step<'a>(&'a mut Steps);

impl Step<'_> {
    /// Its number in the plan, from 0. Each validation counts its own.
    pub fn number(&self) -> u64 {
        self.current().stop.step
    }

    /// The number of targets in the whole step, over all replicas. Divide the summed loss by it.
    pub fn global_targets(&self) -> u64 {
        self.current().global_targets
    }

    /// The same, or `None` if the loader was seated with no way to count them.
    #[doc(hidden)]
    pub fn known_global_targets(&self) -> Option<u64> {
        (self.0.targets != Targets::Unknown).then(|| self.global_targets())
    }

    /// The number of groups in the whole step, padding aside, for a loss that is taken per group.
    /// Without a `group_size` it is the number of samples.
    pub fn global_groups(&self) -> u64 {
        let plan = &self.0.feed.filler().plan;
        plan.step(self.number()).len / plan.group_size
    }

    /// How many micro-batches it has. That is the same on every rank.
    pub fn micro_batches(&self) -> u64 {
        self.current().stop.micro_batches
    }

    fn current(&self) -> &Current {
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
        let BatchPosition { place, micro_batches, .. } = self.current().stop;
        (0, Some(if self.0.failure.is_some() { 0 } else { (micro_batches - place) as usize }))
    }
}

/// One pass over the validation data. Every rank gets the same number of steps and micro-batches,
/// made up with padding rows.
pub struct Validation(pub(super) Steps);

impl Validation {
    /// Every rank must call this. Gives the next step, as
    /// [`Loader::next_step`](crate::Loader::next_step) does.
    pub fn next_step(&mut self, comm: &dyn Comm) -> Result<Option<Step<'_>>> {
        self.0.finish_step()?.map(|_| self.0.begin_step(comm)).transpose()
    }

    /// As [`Loader::current_step`](crate::Loader::current_step).
    #[doc(hidden)]
    pub fn current_step(&mut self) -> Option<Step<'_>> {
        self.0.current_step()
    }
}
