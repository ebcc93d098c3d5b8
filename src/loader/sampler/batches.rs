//! Going through one rank's micro-batches of indices.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::dataset::Dataset;
use crate::base::Result;
use crate::base::progress::Deadline;
use crate::comm::Solo;
use crate::layout::{Assigner, BatchSchedule, Layout, RankAssignment};
use crate::loader::run_plan::with_tables;
use crate::plan::{Plan, Sample, StepPlan};

/// The items of one micro-batch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IndexBatch {
    /// Each row's item, or `None` for padding.
    pub items: Vec<Option<u64>>,
    /// The step that it belongs to.
    pub step: u64,
    /// Whether it is the last of that step.
    pub ends_step: bool,
    /// The number of items in the whole step, padding aside. Divide the summed loss by it.
    pub global_samples: u64,
}

/// An iterator over one rank's [`IndexBatch`]es.
///
/// Under torch's order it builds each epoch's table as it gets there.
pub struct IndexBatches {
    plan: Arc<Plan>,
    layout: Layout,
    assigner: Assigner,
    dataset: Dataset,
    schedule: BatchSchedule,
    /// The loads that are yet to be begun.
    left: Range<u64>,
    /// The rest of the one under way.
    ready: VecDeque<IndexBatch>,
}

impl IndexBatches {
    pub(super) fn new(
        plan: &Arc<Plan>,
        layout: Layout,
        schedule: BatchSchedule,
        dataset: Dataset,
    ) -> Self {
        Self {
            plan: Arc::clone(plan),
            layout,
            assigner: Assigner::new(layout),
            dataset,
            left: 0..schedule.len(),
            schedule,
            ready: VecDeque::new(),
        }
    }

    /// How many there were at first. Under a budget, it deals every step to find out.
    pub fn total(&self) -> Result<u64> {
        if self.layout.budget().is_none() {
            return Ok(self.schedule.len());
        }
        let mut total = 0;
        for load in 0..self.schedule.len() {
            let assignment = self.assign(&self.plan.step(self.schedule.locate(load).step))?;
            total += self.layout.micro_batches(&assignment, 0).len() as u64;
        }
        Ok(total)
    }

    fn assign(&self, step: &StepPlan<'_>) -> Result<RankAssignment> {
        let cost_of = |sample: Sample| Ok(self.dataset.cost_of(sample.number, self.layout.balance));
        self.assigner.assign(step, cost_of)
    }

    fn begin_load(&mut self, number: u64) -> Result<()> {
        let position = self.schedule.locate(number);
        if !self.plan.ready_steps().contains(&position.step) {
            // Torch's table needs no lengths, and so reads nothing that could stall.
            let no_lengths = |_: &_, _: &_| Ok(Vec::new());
            let never = Deadline(Duration::MAX);
            self.plan = with_tables(&self.plan, position.step, no_lengths, never, &Solo)?;
        }
        let step = self.plan.step(position.step);
        let assignment = self.assign(&step)?;
        let item = |row| self.layout.slot(&assignment, row).map(|slot| step.sample(slot).number);
        for rows in self.layout.micro_batches(&assignment, position.place) {
            self.ready.push_back(IndexBatch {
                items: rows.map(item).collect(),
                step: position.step,
                ends_step: false,
                global_samples: step.len,
            });
        }
        self.ready.back_mut().expect("a load is never empty").ends_step = position.ends_step();
        Ok(())
    }
}

impl Iterator for IndexBatches {
    type Item = Result<IndexBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.ready.is_empty() {
            let number = self.left.next()?;
            if let Err(error) = self.begin_load(number) {
                return Some(Err(error));
            }
        }
        self.ready.pop_front().map(Ok)
    }
}

impl fmt::Debug for IndexBatches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IndexBatches").field("left", &self.left).finish_non_exhaustive()
    }
}
