//! What the Python binding must be able to ask of a loader even while that is waiting.

use std::ops::Range;

use super::run_plan::RunPlan;
use crate::layout::{BatchSchedule, Layout};
use crate::plan::{Plan, State};
use crate::settings::{Settings, StepSet};

/// A loader's plan and its rank's part in it, with no position and no threads.
pub struct PlanView {
    pub(crate) schedule: RunPlan,
    pub(super) layout: Layout,
}

/// How much a rank takes.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    /// Skipped ones aside.
    pub steps: u64,
    /// In those steps.
    pub micro_batches: u64,
}

impl PlanView {
    /// What resumes at `step`.
    pub fn state(&self, step: u64) -> State {
        self.schedule.state(step)
    }

    /// From the start or the resumed state to the end or `stop_step`.
    pub fn extent(&self) -> Extent {
        let RunPlan { training, steps, skip_steps, .. } = &self.schedule;
        self.extent_of(training, steps.clone(), skip_steps)
    }

    /// Of one validation.
    pub fn validation_extent(&self) -> Extent {
        let whole = |plan: &Plan| self.extent_of(plan, 0..plan.steps, &StepSet::default());
        self.schedule.validation.as_deref().map(whole).unwrap_or_default()
    }

    /// The loader's settings.
    pub fn settings(&self) -> &Settings {
        &self.schedule.settings
    }

    /// The seed that all ranks use.
    pub fn seed(&self) -> u64 {
        self.schedule.training.seed
    }

    /// The steps in the whole plan.
    pub fn total_steps(&self) -> u64 {
        self.schedule.training.steps
    }

    /// The steps in an epoch, or `None` under `train_iters`.
    pub fn steps_per_epoch(&self) -> Option<u64> {
        self.schedule.training.steps_per_epoch()
    }

    /// The samples that the ends of epochs drop, over the whole plan.
    pub fn leftover_samples(&self) -> u64 {
        self.schedule.training.leftover_samples(self.total_steps())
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
    pub fn ranks(&self) -> u64 {
        self.replicas().saturating_mul(self.settings().ranks_per_replica() as u64)
    }

    fn extent_of(&self, plan: &Plan, steps: Range<u64>, skipped: &StepSet) -> Extent {
        Extent {
            steps: steps.end - steps.start - skipped.count_in(steps.clone()),
            micro_batches: BatchSchedule::new(plan, steps, skipped, &self.layout).len(),
        }
    }
}
