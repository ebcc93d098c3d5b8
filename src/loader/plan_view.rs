//! What can be asked about a session's plan even while the session is waiting.

use std::fmt;
use std::ops::Range;

use super::batch::Batch;
use super::batch::spec::BatchSpec;
use super::run_plan::RunPlan;
use super::whole_step::whole_step;
use crate::base::Result;
use crate::layout::{BatchSchedule, Layout};
use crate::plan::{Plan, State};
use crate::settings::{Packing, Settings, StepSet};

/// A session's plan and its rank's part in it, with no position and no threads.
///
/// It borrows nothing and never waits for the session, so a signal handler or another thread can make a state from
/// it while the session is busy. Take a new one after a resume, which may change the seed, the
/// skips and the start.
#[derive(Clone)]
pub struct PlanView {
    pub(super) run: RunPlan,
    pub(super) layout: Layout,
}

/// How much each rank takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Extent {
    /// The steps, skipped ones aside.
    pub steps: u64,
    /// The micro-batches in those steps. Under a budget that is known only step by step.
    pub micro_batches: Option<u64>,
}

impl PlanView {
    /// What resumes at `step`, which should be a [`position`](crate::Loader::position).
    pub fn state(&self, step: u64) -> State {
        self.run.state(step)
    }

    /// The training, from the start or the resumed state to the end or `stop_step`.
    pub fn extent(&self) -> Extent {
        let RunPlan { training, steps, skip_steps, .. } = &self.run;
        self.extent_of(training, steps.clone(), skip_steps)
    }

    /// One validation. It is empty if there is no validation data.
    pub fn validation_extent(&self) -> Extent {
        match &self.run.validation {
            Some(plan) => self.extent_of(plan, 0..plan.steps, &StepSet::default()),
            None => Extent::default(),
        }
    }

    /// The whole of any training step as one batch, in the order of its slots. It is the same on
    /// every rank, and needs neither another rank nor the session. Any tables that a peer's order
    /// needs for it are kept in this view.
    pub fn batch_at(&mut self, step: u64) -> Result<Batch> {
        whole_step(&mut self.run, step)
    }

    /// The seed that all ranks use.
    pub fn seed(&self) -> u64 {
        self.run.training.seed
    }

    /// The steps in the whole plan.
    pub fn total_steps(&self) -> u64 {
        self.run.training.steps
    }

    /// Those of them that are not skipped. Unlike the [`extent`](Self::extent), it does not shrink
    /// on a resume.
    pub fn planned_steps(&self) -> u64 {
        self.total_steps() - self.run.skip_steps.count_in(0..self.total_steps())
    }

    /// Each validation source's name, and the samples that one validation takes from it.
    pub fn validation_samples(&self) -> Vec<(String, u64)> {
        self.run.validation.iter().flat_map(|plan| plan.samples_per_pass()).collect()
    }

    /// Whether the number of targets in a training row depends on the data.
    pub fn has_uneven_targets(&self) -> bool {
        self.run.has_uneven_targets()
    }

    /// Whether a row may hold several documents that must not attend to each other.
    pub fn keeps_documents_apart(&self) -> bool {
        let spec = BatchSpec::new(&self.run, &self.layout);
        spec.is_packed || (spec.resets_positions && self.settings().packing != Packing::Documents)
    }

    /// The steps in an epoch, or `None` under `train_iters`.
    pub fn steps_per_epoch(&self) -> Option<u64> {
        self.run.training.steps_per_epoch()
    }

    /// The samples that the ends of epochs drop, over the whole plan.
    pub fn leftover_samples(&self) -> u64 {
        self.run.training.leftover_samples(self.total_steps())
    }

    /// The data-parallel rank.
    pub fn replica(&self) -> u64 {
        self.layout.replica
    }

    /// The number of data-parallel ranks.
    pub fn replicas(&self) -> u64 {
        self.layout.replicas
    }

    /// The number of ranks in all replicas.
    pub(crate) fn ranks(&self) -> u64 {
        self.replicas().saturating_mul(self.settings().ranks_per_replica() as u64)
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.run.settings
    }

    fn extent_of(&self, plan: &Plan, steps: Range<u64>, skipped: &StepSet) -> Extent {
        Extent {
            steps: steps.end - steps.start - skipped.count_in(steps.clone()),
            micro_batches: self
                .layout
                .budget()
                .is_none()
                .then(|| BatchSchedule::new(plan, steps, skipped, &self.layout).len()),
        }
    }
}

impl fmt::Debug for PlanView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PlanView").field("settings", self.settings()).finish_non_exhaustive()
    }
}
