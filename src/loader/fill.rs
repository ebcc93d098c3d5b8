//! The whole path from a position to tokens: step → this rank's slots → samples → pieces → rows.

use std::ops::Range;
use std::sync::Arc;

use super::batch::{Batch, SampleId, Spares};
use super::buffer::{Buffer, RowFacts, RowForm, Scratch};
use super::memory;
use crate::dataset::{Piece, Reader, Reading};
use crate::layout::{Hands, Itinerary, Layout, Stop};
use crate::order::Separators;
use crate::plan::{Plan, Sample};
use crate::{Result, Settings};

/// Makes any of this rank's micro-batches, on any thread.
pub struct Filler {
    pub plan: Arc<Plan>,
    pub itinerary: Itinerary,
    pub layout: Layout,
    pub reader: Arc<Reader>,
    pub tokens_per_batch: u64,
    hands: Hands,
    form: RowForm,
    separators: Option<Separators>,
    vocab_size: Option<u64>,
    spares: Arc<Spares>,
}

impl Filler {
    pub fn new(
        settings: &Settings,
        plan: &Arc<Plan>,
        itinerary: Itinerary,
        layout: Layout,
        reader: &Arc<Reader>,
        spares: &Arc<Spares>,
    ) -> Self {
        Self {
            plan: Arc::clone(plan),
            itinerary,
            layout,
            reader: Arc::clone(reader),
            tokens_per_batch: memory::tokens_per_batch(settings, reader),
            hands: Hands::new(layout, settings.balance),
            form: RowForm::of(settings),
            separators: settings.separators(),
            vocab_size: settings.vocab_size,
            spares: Arc::clone(spares),
        }
    }

    /// The itinerary's micro-batch `number`. Its `global_targets` are left to the caller.
    pub fn fill(&self, number: u64) -> Result<Batch> {
        let (stop, rows) = (self.itinerary.locate(number), self.layout.micro_batch_size);
        let mut buffer =
            self.spares.take().unwrap_or_else(|| Buffer::new(rows as usize, self.form));
        let mut scratch = std::mem::take(&mut buffer.scratch);
        buffer.clear();
        self.reader.read(|reading| {
            // One row more where that is cheap, so that the next batch finds it in the cache.
            self.find_pieces(stop, rows + u64::from(self.plan.is_direct()), reading, &mut scratch)?;
            match self.form.holds_record {
                true => self.copy_records(reading, &scratch, &mut buffer),
                false => self.copy_rows(reading, &mut scratch, &mut buffer),
            }
        })?;
        buffer.scratch = scratch;
        let ends_step = stop.place + 1 == stop.micro_batches;
        Ok(Batch {
            buffer,
            step: stop.step,
            global_targets: 0,
            ends_step,
            spares: Arc::clone(&self.spares),
        })
    }

    /// Has the kernel start reading the rows of these micro-batches from disk.
    pub fn hint(&self, numbers: Range<u64>) {
        let mut scratch = Scratch::default();
        for number in numbers.start..numbers.end.min(self.itinerary.len()) {
            // Any error comes again, in its proper place, when the batch is filled.
            let _ = self.reader.read(|reading| {
                let stop = self.itinerary.locate(number);
                self.find_pieces(stop, self.layout.micro_batch_size, reading, &mut scratch)?;
                scratch.pieces.iter().try_for_each(|piece| reading.will_need(piece))
            });
        }
    }

    /// Lists `count` rows from the first at `stop`, each with where its pieces end. Padding rows
    /// have none, so they touch no file.
    fn find_pieces(
        &self,
        stop: Stop,
        count: u64,
        reading: &Reading<'_>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let Scratch { rows, pieces, .. } = scratch;
        rows.clear();
        pieces.clear();
        let step = self.plan.step(stop.step);
        let hand = self.hands.of(&self.plan, &step, reading)?;
        let first_row = stop.place * self.layout.micro_batch_size;
        for row in first_row..first_row + count {
            let mut facts = RowFacts::default();
            if let Some(slot) = self.layout.slot(&hand, row) {
                let (sample, first_piece) = (step.sample(slot), pieces.len());
                facts.truncated = self.plan.pieces(sample, reading, pieces)?;
                facts.len = pieces[first_piece..].iter().map(Piece::len).sum();
                let Sample { source, pass, number } = sample;
                facts.sample = Some(SampleId { slot, source, pass, number });
            }
            rows.push((facts, pieces.len()));
        }
        Ok(())
    }

    fn copy_records(
        &self,
        reading: &Reading<'_>,
        scratch: &Scratch,
        buffer: &mut Buffer,
    ) -> Result<()> {
        for &(RowFacts { sample, .. }, _) in &scratch.rows {
            let room = buffer.add_record(sample);
            if let Some(SampleId { source, number, .. }) = sample {
                let (part, nth) = self.plan.samplers[source].source.item(number);
                reading.copy_record(part.shard, nth, room)?;
            }
        }
        Ok(())
    }

    fn copy_rows(
        &self,
        reading: &Reading<'_>,
        scratch: &mut Scratch,
        buffer: &mut Buffer,
    ) -> Result<()> {
        let Scratch { rows, pieces, starts, mask } = scratch;
        let mut first = 0;
        for &(facts, end) in &rows[..self.layout.micro_batch_size as usize] {
            let (window, mut at) = (&mut buffer.next_window()[..facts.len], 0);
            for (piece, next) in pieces[first..end].iter().zip(first + 1..) {
                reading.copy(
                    piece,
                    &mut window[at..at + piece.len()],
                    pieces.get(next),
                    self.vocab_size,
                )?;
                at += piece.len();
            }
            starts.clear();
            match (facts.sample.filter(|_| self.form.is_document_aware()), self.separators) {
                (None, _) => {}
                (Some(_), Some(separators)) => {
                    separators.find_starts(window, &mut |at| starts.push(at))
                }
                (Some(sample), None) => self.plan.document_starts(
                    sample.source,
                    &pieces[first..end],
                    reading,
                    starts,
                )?,
            }
            reading.copy_mask(&pieces[first..end], mask)?;
            buffer.finish_row(facts, starts, mask);
            first = end;
        }
        Ok(())
    }
}
