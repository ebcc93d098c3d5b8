//! The whole path from a position to tokens:
//!
//! ```text
//! step → this rank's slots → samples → pieces of shards → a draft → a batch
//! ```

use std::ops::Range;
use std::sync::Arc;

use super::memory::{self, Memory};
use crate::base::Result;
use crate::base::tokens::{Separators, Token, TokenLimit};
use crate::layout::{Assigner, BatchPosition, BatchSchedule, Layout};
use crate::loader::batch::Batch;
use crate::loader::batch::buffer_pool::{BufferPool, Pooled};
use crate::loader::batch::buffers::BatchBuffers;
use crate::loader::batch::raw_batch::{RawBatch, RowFacts};
use crate::loader::batch::row::SampleId;
use crate::loader::batch::spec::{BatchSpec, output_ceiling};
use crate::loader::run_plan::RunPlan;
use crate::order::TokenSpan;
use crate::plan::{Plan, Sample};
use crate::read::{Preloader, ReadGuard, Reader};
use crate::with_token_type;

/// Makes any of this rank's micro-batches, on any thread.
pub struct BatchReader {
    pub plan: Arc<Plan>,
    pub schedule: BatchSchedule,
    pub layout: Layout,
    pub reader: Arc<Reader>,
    pub bytes_per_batch: u64,
    assigner: Assigner,
    form: BatchSpec,
    separators: Option<Separators>,
    ceiling: Option<TokenLimit>,
    drafts: Arc<BufferPool<RawBatch>>,
    sheets: Arc<BufferPool<BatchBuffers>>,
    scratch: Arc<BufferPool<Scratch>>,
}

/// One thread's room to work in.
#[derive(Default)]
struct Scratch {
    /// Each with where its pieces end.
    rows: Vec<(RowFacts, usize)>,
    pieces: Vec<TokenSpan>,
    starts: Vec<usize>,
    mask: Vec<u8>,
}

impl BatchReader {
    pub fn new(
        run: &RunPlan,
        plan: &Arc<Plan>,
        schedule: BatchSchedule,
        layout: Layout,
        memory: &Memory,
    ) -> Self {
        let RunPlan { settings, reader, .. } = run;
        let ceilings = [settings.vocab_size.map(TokenLimit::of_vocabulary), output_ceiling(run)];
        Self {
            plan: Arc::clone(plan),
            schedule,
            layout,
            reader: Arc::clone(reader),
            bytes_per_batch: memory::bytes_per_batch(settings, reader.shards()),
            assigner: Assigner::new(layout, settings.balance),
            form: BatchSpec::new(run, memory.crosses_threads),
            separators: settings.separators(),
            ceiling: ceilings.into_iter().flatten().min_by_key(|it| it.end),
            drafts: Arc::clone(&memory.drafts),
            sheets: Arc::clone(&memory.sheets),
            scratch: BufferPool::new(usize::MAX),
        }
    }

    /// Reads the itinerary's micro-batch `number`.
    pub fn read(&self, number: u64) -> Result<Pooled<RawBatch>> {
        let (stop, rows) = (self.schedule.locate(number), self.layout.micro_batch_size);
        let (mut draft, mut scratch) = (self.drafts.lend(), self.scratch.lend());
        self.reader.read(|reading| {
            self.find_pieces(stop, reading, &mut scratch)?;
            with_token_type!(self.form.drafted, T => {
                draft.begin::<T>(rows as usize, self.form);
                match self.form.holds_record() {
                    true => self.copy_records(reading, &scratch, &mut draft),
                    false => self.copy_rows::<T>(reading, &mut scratch, &mut draft),
                }
            })
        })?;
        Ok(draft)
    }

    /// Call this on the thread that will use the batch.
    pub fn finish(
        &self,
        draft: Pooled<RawBatch>,
        stop: BatchPosition,
        global_targets: u64,
    ) -> Batch {
        Batch::finish(draft, self.form, self.sheets.lend(), stop, global_targets)
    }

    /// Has the kernel start reading the rows of these micro-batches from disk.
    pub fn announce(&self, numbers: Range<u64>) {
        for number in numbers.start..numbers.end.min(self.schedule.len()) {
            let (stop, mut scratch) = (self.schedule.locate(number), self.scratch.lend());
            // Any error comes again, in its proper place, when the batch is read.
            let _ = self.reader.read(|reading| {
                self.find_pieces(stop, reading, &mut scratch)?;
                scratch.pieces.iter().try_for_each(|piece| reading.will_need(piece))
            });
        }
    }

    /// Padding rows have no pieces, so they touch no file.
    fn find_pieces(
        &self,
        stop: BatchPosition,
        reading: &ReadGuard<'_>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let Scratch { rows, pieces, .. } = scratch;
        rows.clear();
        pieces.clear();
        let step = self.plan.step(stop.step);
        let hand = self.assigner.assign(&self.plan, &step, reading)?;
        for row in stop.rows(&self.layout) {
            let mut facts = RowFacts::default();
            if let Some(slot) = self.layout.slot(&hand, row) {
                let (sample, first_piece) = (step.sample(slot), pieces.len());
                facts.truncated = self.plan.spans(sample, reading, pieces)?;
                facts.len = pieces[first_piece..].iter().map(TokenSpan::len).sum();
                let Sample { source, pass, number } = sample;
                facts.sample = Some(SampleId { slot, source, pass, number });
            }
            rows.push((facts, pieces.len()));
        }
        Ok(())
    }

    fn copy_records(
        &self,
        reading: &ReadGuard<'_>,
        scratch: &Scratch,
        draft: &mut RawBatch,
    ) -> Result<()> {
        for &(RowFacts { sample, .. }, _) in &scratch.rows {
            let room = draft.add_record(sample);
            if let Some(SampleId { source, number, .. }) = sample {
                let (part, nth) = self.plan.samplers[source].source.stream.item(number);
                reading.copy_record(part.shard, nth, room)?;
            }
        }
        Ok(())
    }

    fn copy_rows<T: Token>(
        &self,
        reading: &ReadGuard<'_>,
        scratch: &mut Scratch,
        draft: &mut RawBatch,
    ) -> Result<()> {
        let Scratch { rows, pieces, starts, mask } = scratch;
        let mut preloader = Preloader::start(reading, pieces);
        let mut first = 0;
        for &(facts, end) in &*rows {
            let pieces = &pieces[std::mem::replace(&mut first, end)..end];
            let (window, mut at) = (&mut draft.next_window::<T>()[..facts.len], 0);
            for piece in pieces {
                let room = &mut window[at..at + piece.len()];
                reading.copy(piece, room, self.ceiling, &mut preloader)?;
                at += piece.len();
            }
            starts.clear();
            match (facts.sample.filter(|_| self.form.is_document_aware()), self.separators) {
                (None, _) => {}
                (Some(_), Some(separators)) => {
                    separators.find_starts(window, &mut |at| starts.push(at));
                }
                (Some(sample), None) => {
                    self.plan.document_starts(sample.source, pieces, reading, starts)?;
                }
            }
            reading.copy_mask(pieces, mask)?;
            draft.add_row::<T>(self.form, facts, starts, mask);
        }
        Ok(())
    }
}
