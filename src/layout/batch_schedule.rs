//! The micro-batches that a rank goes through, numbered from 0 with the skipped steps left out.

use std::ops::Range;

use super::Layout;
use crate::plan::Plan;
use crate::settings::StepSet;

pub struct BatchSchedule {
    legs: Vec<StepRange>,
    len: u64,
}

/// Steps that follow each other and are of one size.
struct StepRange {
    first_number: u64,
    first_step: u64,
    per_step: u64,
}

/// Where a micro-batch lies.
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

    /// Its rows, counted through the rank's share of the step.
    pub fn rows(self, layout: &Layout) -> Range<u64> {
        self.place * layout.micro_batch_size..(self.place + 1) * layout.micro_batch_size
    }
}

impl BatchSchedule {
    pub fn new(plan: &Plan, steps: Range<u64>, skipped: &StepSet, layout: &Layout) -> Self {
        let (mut legs, mut len) = (Vec::new(), 0u64);
        for (steps, period) in skipped.gaps_in(steps).flat_map(|taken| plan.periods.over(taken)) {
            let per_step = layout.micro_batches(period.global_batch_size);
            legs.push(StepRange { first_number: len, first_step: steps.start, per_step });
            len = len.saturating_add((steps.end - steps.start).saturating_mul(per_step));
        }
        Self { legs, len }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// `number` must be below the length.
    pub fn locate(&self, number: u64) -> BatchPosition {
        let leg = &self.legs[self.legs.partition_point(|leg| leg.first_number <= number) - 1];
        let (into_leg, micro_batches) = (number - leg.first_number, leg.per_step);
        BatchPosition {
            step: leg.first_step + into_leg / micro_batches,
            place: into_leg % micro_batches,
            micro_batches,
        }
    }
}
