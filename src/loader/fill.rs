//! The whole path from a position to tokens: step → this rank's slots → samples → spans → rows.

use std::ops::Range;
use std::sync::Arc;

use super::batch::{Batch, Buffer, Spares};
use crate::Result;
use crate::dataset::{Reader, Source};
use crate::layout::Layout;
use crate::plan::Plan;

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
        let (step, place) = self.locate(number);
        let rows = self.layout.micro_batch_size as usize;
        let mut buffer = self.spares.take().unwrap_or_else(|| Buffer::new(rows, self.seq_length));

        let mut samples = self.samples(number).peekable();
        let mut filled = 0;
        // A micro-batch of padding alone touches no file.
        if samples.peek().is_some() {
            self.reader.read(|reading| {
                while let Some(sample) = samples.next() {
                    let next = samples.peek().copied().or_else(|| self.samples(number + 1).next());
                    let next = next.map(|next| self.plan.windows.span(next));
                    let span = self.plan.windows.span(sample);
                    let len = (span.end - span.start) as usize;
                    let window = &mut buffer.window_mut(filled)[..len];
                    reading.copy(&self.source, span, window, next, self.vocab_size)?;
                    buffer.finish_row(filled, Some(sample), len);
                    filled += 1;
                }
                Ok(())
            })?;
        }
        (filled..rows).for_each(|row| buffer.finish_row(row, None, 0));

        Ok(Batch {
            buffer,
            step,
            global_targets: self.plan.step(step).targets(),
            ends_step: place + 1 == self.layout.micro_batches,
            spares: Arc::clone(&self.spares),
        })
    }

    /// Has the kernel start reading the rows of these micro-batches from disk.
    pub fn hint(&self, numbers: Range<u64>) {
        for number in numbers {
            self.reader.read(|reading| {
                for sample in self.samples(number) {
                    reading.will_need(&self.source, self.plan.windows.span(sample));
                }
            });
        }
    }

    /// The samples of a micro-batch; none past the end.
    fn samples(&self, number: u64) -> impl Iterator<Item = u64> {
        let (step, place) = self.locate(number);
        let step = (step < self.steps.end).then(|| self.plan.step(step));
        let slots = step.as_ref().map_or(0..0, |step| self.layout.slots(step.len, place));
        slots.filter_map(move |slot| Some(step.as_ref()?.sample(slot)))
    }
}
