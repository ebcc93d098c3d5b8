//! Going through one rank's micro-batches of indices.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::base::Result;
use crate::base::progress::Deadline;
use crate::comm::Solo;
use crate::layout::{BatchSchedule, Layout};
use crate::loader::run_plan::with_tables;
use crate::plan::Plan;

/// One micro-batch.
pub struct IndexBatch {
    /// Each row's item, or `None` for padding.
    pub items: Vec<Option<u64>>,
    /// The step that it belongs to.
    pub step: u64,
    /// Whether it is the last of that step.
    pub ends_step: bool,
    /// The items of the whole step.
    pub global_samples: u64,
}

/// Under torch's order it builds each epoch's table as it gets there.
pub struct IndexBatches {
    plan: Arc<Plan>,
    layout: Layout,
    batch_schedule: BatchSchedule,
    left: Range<u64>,
}

impl IndexBatches {
    pub(super) fn new(plan: &Arc<Plan>, layout: Layout, batch_schedule: BatchSchedule) -> Self {
        Self { plan: Arc::clone(plan), layout, left: 0..batch_schedule.len(), batch_schedule }
    }

    /// How many there were at first.
    pub fn total(&self) -> u64 {
        self.batch_schedule.len()
    }

    fn batch(&mut self, number: u64) -> Result<IndexBatch> {
        let stop = self.batch_schedule.locate(number);
        if !self.plan.ready_steps().contains(&stop.step) {
            self.plan = with_tables(
                &self.plan,
                stop.step,
                |_, _| Ok(Vec::new()),
                Deadline(Duration::MAX),
                &Solo,
            )?;
        }
        let step = self.plan.step(stop.step);
        let hand = self.layout.assignment(step.len);
        let item = |row| self.layout.slot(&hand, row).map(|slot| step.sample(slot).number);
        Ok(IndexBatch {
            items: stop.rows(&self.layout).map(item).collect(),
            step: stop.step,
            ends_step: stop.ends_step(),
            global_samples: step.len,
        })
    }
}

impl Iterator for IndexBatches {
    type Item = Result<IndexBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.left.next().map(|number| self.batch(number))
    }
}
