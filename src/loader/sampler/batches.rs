//! Going through one rank's micro-batches of indices.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::base::Result;
use crate::base::progress::Deadline;
use crate::comm::Solo;
use crate::layout::{BatchSchedule, Layout};
use crate::loader::run_plan::with_tables;
use crate::plan::Plan;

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
        let position = self.batch_schedule.locate(number);
        if !self.plan.ready_steps().contains(&position.step) {
            // Torch's table needs no lengths, and so reads nothing that could stall.
            let no_lengths = |_: &_, _: &_| Ok(Vec::new());
            let never = Deadline(Duration::MAX);
            self.plan = with_tables(&self.plan, position.step, no_lengths, never, &Solo)?;
        }
        let step = self.plan.step(position.step);
        let assignment = self.layout.assignment(step.len);
        let item = |row| self.layout.slot(&assignment, row).map(|slot| step.sample(slot).number);
        Ok(IndexBatch {
            items: position.rows(&self.layout).map(item).collect(),
            step: position.step,
            ends_step: position.ends_step(),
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

impl fmt::Debug for IndexBatches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IndexBatches").field("left", &self.left).finish_non_exhaustive()
    }
}
