//! The whole path from a position to tokens: step → this rank's slots → samples → spans → rows.

use std::ops::Range;
use std::sync::Arc;

use super::batch::{Batch, Buffer, Spares};
use crate::Result;
use crate::dataset::{Reader, Reading, Source};
use crate::layout::Layout;
use crate::plan::{Plan, StepPlan};

/// Makes any of this rank's micro-batches, on any thread. They are numbered from the first one of
/// `steps`.
#[derive(Clone)]
pub struct Filler {
    pub plan: Plan,
    pub steps: Range<u64>,
    pub layout: Layout,
    pub seq_length: usize,
    pub vocab_size: Option<u64>,
    pub source: Arc<Source>,
    pub reader: Arc<Reader>,
    pub spares: Arc<Spares>,
}

impl Filler {
    /// The number of micro-batches.
    pub fn len(&self) -> u64 {
        self.steps.end.saturating_sub(self.steps.start).saturating_mul(self.layout.micro_batches)
    }

    /// The step of micro-batch `number`, and its place in that step.
    pub fn locate(&self, number: u64) -> (u64, u64) {
        let per_step = self.layout.micro_batches;
        (self.steps.start + number / per_step, number % per_step)
    }

    pub fn fill(&self, number: u64) -> Result<Batch> {
        let (step_number, place) = self.locate(number);
        let step = self.plan.step(step_number);
        let slots = self.layout.slots(step.len, place);
        let rows = self.layout.micro_batch_size as usize;
        let mut buffer = self.spares.take().unwrap_or_else(|| Buffer::new(rows, self.seq_length));

        (slots.clone().count()..rows).for_each(|row| buffer.finish_row(row, None, 0));
        // A micro-batch of padding alone touches no file.
        if !slots.is_empty() {
            self.reader.read(|reading| self.copy_rows(reading, &step, slots, &mut buffer))?;
        }
        Ok(Batch {
            buffer,
            step: step_number,
            global_targets: step.targets(),
            ends_step: place + 1 == self.layout.micro_batches,
            spares: Arc::clone(&self.spares),
        })
    }

    fn copy_rows(
        &self,
        reading: &mut Reading<'_>,
        step: &StepPlan<'_>,
        slots: Range<u64>,
        buffer: &mut Buffer,
    ) -> Result<()> {
        let span_of = |sample| self.plan.windows.span(sample);
        let mut sample = step.sample(slots.start);
        for (row, slot) in slots.enumerate() {
            let next = step.sample((slot + 1).min(step.len - 1));
            let span = span_of(sample);
            let len = (span.end - span.start) as usize;
            let window = &mut buffer.window_mut(row)[..len];
            reading.copy(&self.source, span, window, span_of(next), self.vocab_size)?;
            buffer.finish_row(row, Some(sample), len);
            sample = next;
        }
        Ok(())
    }

    /// Has the kernel start reading the rows of these micro-batches from disk.
    pub fn hint(&self, numbers: Range<u64>) {
        for (step, place) in (numbers.start..numbers.end.min(self.len())).map(|it| self.locate(it))
        {
            let step = self.plan.step(step);
            self.reader.read(|reading| {
                for slot in self.layout.slots(step.len, place) {
                    reading.will_need(&self.source, self.plan.windows.span(step.sample(slot)));
                }
            });
        }
    }
}
