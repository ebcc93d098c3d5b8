//! Going through steps with no borrow held between two calls, for training and validation alike.

use crate::base::{Error, Result};
use crate::comm::Comm;
use crate::loader::{Batch, Step, uncounted_targets};

/// What is known of a step as it begins. It also stands for the step when its micro-batches are
/// asked for.
#[derive(Clone, Copy, Debug)]
pub struct StepInfo {
    /// Its number in the plan, from 0. Each validation counts its own.
    pub number: u64,
    /// How many micro-batches it has. That is the same on every rank.
    pub micro_batches: u64,
    /// The number of groups in the whole step, padding aside. Without a `group_size` it is the
    /// number of samples. A group that was dropped, or cut down to no targets, does not count,
    /// unless the other replicas are out of reach.
    pub global_groups: u64,
    global_targets: Option<u64>,
    serial: u64,
}

impl StepInfo {
    /// The number of targets in the whole step, over all replicas. Divide the summed loss by it,
    /// or by 1 if it is 0, as it is when every label is masked.
    ///
    /// It is an error if that depends on the data and the other replicas are out of reach.
    pub fn global_targets(&self) -> Result<u64> {
        self.global_targets.ok_or_else(uncounted_targets)
    }

    fn of(step: &Step<'_>, serial: u64) -> Self {
        Self {
            number: step.number(),
            micro_batches: step.micro_batches(),
            global_groups: step.global_groups(),
            global_targets: step.known_global_targets(),
            serial,
        }
    }
}

/// Training, or one validation.
pub trait StepSource {
    fn next_step(&mut self, comm: &dyn Comm) -> Result<Option<Step<'_>>>;

    /// The step that was handed out last.
    fn current_step(&mut self) -> Option<Step<'_>>;
}

/// Its methods are described on [`Session`](super::Session).
pub struct Cursor<S> {
    pub source: S,
    /// Changes whenever a step is left, so that its `StepInfo` cannot take another's micro-batches.
    serial: u64,
}

impl<S: StepSource> Cursor<S> {
    pub fn new(source: S) -> Self {
        Self { source, serial: 0 }
    }

    /// Notes that the source is no longer in the step that it was in.
    pub fn leave_step(&mut self) {
        self.serial += 1;
    }

    pub fn next_step(&mut self, comm: &dyn Comm) -> Result<Option<StepInfo>> {
        self.leave_step();
        let step = self.source.next_step(comm)?;
        Ok(step.map(|step| StepInfo::of(&step, self.serial)))
    }

    pub fn current_or_next_step(&mut self, comm: &dyn Comm) -> Result<Option<StepInfo>> {
        if let Some(step) = self.source.current_step()
            && step.batches_left() > 0
        {
            return Ok(Some(StepInfo::of(&step, self.serial)));
        }
        self.next_step(comm)
    }

    pub fn next_batch(&mut self, comm: &dyn Comm) -> Result<Option<Batch>> {
        if let Some(mut step) = self.source.current_step()
            && step.batches_left() > 0
        {
            return step.next().transpose();
        }
        self.leave_step();
        let step = self.source.next_step(comm)?;
        step.and_then(|mut step| step.next()).transpose()
    }

    pub fn next_batch_of(&mut self, step: &StepInfo) -> Result<Option<Batch>> {
        if step.serial != self.serial {
            return Err(Error::job(format!(
                "the loader has moved on from step {}; take its micro-batches before the next step",
                step.number
            )));
        }
        self.source.current_step().and_then(|mut step| step.next()).transpose()
    }
}
