//! What a rank goes through, numbered from 0 with the skipped steps left out.

use std::ops::Range;

use super::rank::Layout;
use crate::plan::Plan;
use crate::settings::StepSet;

/// A list of **loads**, each of which one thread reads at once. A load is a micro-batch. Under a
/// budget it is all the rank's micro-batches of a step, since only the data can say how many those
/// are.
pub struct BatchSchedule {
    ranges: Vec<StepRange>,
    len: u64,
}

/// Steps that follow each other and are of one size.
struct StepRange {
    first_batch: u64,
    first_step: u64,
    batches_per_step: u64,
}

/// Where a micro-batch lies, or a load.
#[derive(Clone, Copy)]
pub struct BatchPosition {
    pub step: u64,
    /// Among the step's `micro_batches`.
    pub place: u64,
    pub micro_batches: u64,
}

impl BatchPosition {
    pub fn ends_step(self) -> bool {
        self.place + 1 == self.micro_batches
    }
}

impl BatchSchedule {
    pub fn new(plan: &Plan, steps: Range<u64>, skipped: &StepSet, layout: &Layout) -> Self {
        let mut ranges = Vec::new();
        let mut len = 0u64;
        for (steps, stage) in skipped.gaps_in(steps).flat_map(|taken| plan.stages.over(taken)) {
            let batches_per_step = layout.loads(stage.global_batch_size);
            ranges.push(StepRange { first_batch: len, first_step: steps.start, batches_per_step });
            len = len.saturating_add((steps.end - steps.start).saturating_mul(batches_per_step));
        }
        Self { ranges, len }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// `number` must be below the length.
    pub fn locate(&self, number: u64) -> BatchPosition {
        let range =
            &self.ranges[self.ranges.partition_point(|range| range.first_batch <= number) - 1];
        let into_range = number - range.first_batch;
        BatchPosition {
            step: range.first_step + into_range / range.batches_per_step,
            place: into_range % range.batches_per_step,
            micro_batches: range.batches_per_step,
        }
    }
}
