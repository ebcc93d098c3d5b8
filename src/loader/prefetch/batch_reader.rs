//! The whole path from a position to tokens:
//!
//! ```text
//! step → this rank's slots → samples → spans of shards → a raw batch → a batch
//! ```

use std::ops::Range;
use std::sync::Arc;

use super::memory::{self, Memory};
use crate::base::Result;
use crate::base::tokens::with_token_type;
use crate::base::tokens::{Separators, Token, TokenLimit};
use crate::layout::{Assigner, BatchPosition, BatchSchedule, Layout};
use crate::loader::batch::Batch;
use crate::loader::batch::buffer_pool::{BufferPool, Pooled};
use crate::loader::batch::buffers::BatchBuffers;
use crate::loader::batch::raw_batch::{RawBatch, RowFacts};
use crate::loader::batch::row::SampleId;
use crate::loader::batch::spec::{BatchSpec, output_limit};
use crate::loader::run_plan::RunPlan;
use crate::order::TokenSpan;
use crate::plan::{Plan, Sample};
use crate::read::{Preloader, ReadGuard, Reader, ReadingThread};
use crate::settings::RowKind;

/// Reads any of this rank's micro-batches, on any thread.
pub struct BatchReader {
    pub plan: Arc<Plan>,
    pub schedule: BatchSchedule,
    pub layout: Layout,
    pub reader: Arc<Reader>,
    /// Of a raw batch.
    pub bytes_per_batch: u64,
    assigner: Assigner,
    spec: BatchSpec,
    separators: Option<Separators>,
    limit: Option<TokenLimit>,
    raw_batches: Arc<BufferPool<RawBatch>>,
    buffers: Arc<BufferPool<BatchBuffers>>,
    scratch: Arc<BufferPool<Scratch>>,
}

/// One thread's room to work in.
#[derive(Default)]
struct Scratch {
    /// Each with its share of `spans`.
    rows: Vec<(RowFacts, Range<usize>)>,
    spans: Vec<TokenSpan>,
    document_starts: Vec<usize>,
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
        let limits = [settings.vocab_size.map(TokenLimit::of_vocabulary), output_limit(run)];
        Self {
            plan: Arc::clone(plan),
            schedule,
            layout,
            reader: Arc::clone(reader),
            bytes_per_batch: memory::bytes_per_batch(settings, reader.shards()),
            assigner: Assigner::new(layout, settings.balance),
            spec: BatchSpec::new(run, memory.crosses_threads),
            separators: settings.separators(),
            limit: limits.into_iter().flatten().min_by_key(|limit| limit.end),
            raw_batches: Arc::clone(&memory.raw_batches),
            buffers: Arc::clone(&memory.buffers),
            scratch: BufferPool::new(usize::MAX),
        }
    }

    /// Reads the schedule's micro-batch `number`.
    pub fn read(&self, number: u64) -> Result<Pooled<RawBatch>> {
        let position = self.schedule.locate(number);
        let rows = self.layout.micro_batch_size as usize;
        let mut batch = self.raw_batches.lend();
        let mut scratch = self.scratch.lend();
        self.reader.read(|guard| {
            self.find_spans(position.step, position.rows(&self.layout), guard, &mut scratch)?;
            with_token_type!(self.spec.raw_dtype, T => {
                batch.begin::<T>(rows, self.spec);
                match self.spec.kind {
                    RowKind::Tokens => self.copy_rows::<T>(guard, &mut scratch, &mut batch),
                    RowKind::Records => self.copy_records(guard, &scratch, &mut batch),
                }
            })
        })?;
        Ok(batch)
    }

    /// Call this on the thread that will use the batch.
    pub fn finish(
        &self,
        raw: Pooled<RawBatch>,
        position: BatchPosition,
        global_targets: Option<u64>,
    ) -> Batch {
        Batch::finish(raw, self.spec, self.buffers.lend(), position, global_targets)
    }

    /// The rows of those of these micro-batches that there are, counted through the schedule.
    pub fn rows_of(&self, batches: Range<u64>) -> Range<u128> {
        let first_row = |batch: u64| {
            u128::from(batch.min(self.schedule.len())) * u128::from(self.layout.micro_batch_size)
        };
        first_row(batches.start)..first_row(batches.end)
    }

    /// Has the back ends start reading these `rows`. Any error comes again, in its proper place,
    /// when they are read.
    pub fn announce(&self, mut rows: Range<u128>, thread: ReadingThread) {
        let rows_per_batch = u128::from(self.layout.micro_batch_size);
        while !rows.is_empty() {
            let position = self.schedule.locate((rows.start / rows_per_batch) as u64);
            let skipped = rows.start % rows_per_batch;
            let count = (rows.end - rows.start).min(rows_per_batch - skipped);
            rows.start += count;

            let first = position.rows(&self.layout).start + skipped as u64;
            let mut scratch = self.scratch.lend();
            let _ = self.reader.read_on(thread, |guard| {
                self.find_spans(position.step, first..first + count as u64, guard, &mut scratch)?;
                scratch.spans.iter().try_for_each(|span| guard.will_need(span))
            });
        }
    }

    /// Of some `rows` of this rank's share of `step`. Padding has no spans, so it touches no file.
    fn find_spans(
        &self,
        step: u64,
        rows: Range<u64>,
        guard: &ReadGuard<'_>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        scratch.rows.clear();
        scratch.spans.clear();
        let step = self.plan.step(step);
        let assignment = self.assigner.assign(&self.plan, &step, guard)?;
        for row in rows {
            let mut facts = RowFacts::default();
            let first_span = scratch.spans.len();
            if let Some(slot) = self.layout.slot(&assignment, row) {
                let sample = step.sample(slot);
                facts.truncated = self.plan.spans(sample, guard, &mut scratch.spans)?;
                facts.len = scratch.spans[first_span..].iter().map(TokenSpan::len).sum();
                let Sample { source, pass, number } = sample;
                facts.sample = Some(SampleId { slot, source, pass, number });
            }
            scratch.rows.push((facts, first_span..scratch.spans.len()));
        }
        Ok(())
    }

    fn copy_records(
        &self,
        guard: &ReadGuard<'_>,
        scratch: &Scratch,
        batch: &mut RawBatch,
    ) -> Result<()> {
        for (facts, _) in &scratch.rows {
            let record = batch.add_record(facts.sample);
            if let Some(SampleId { source, number, .. }) = facts.sample {
                let (part, nth) = self.plan.samplers[source].source.stream.item(number);
                guard.copy_record(part.shard, nth, record)?;
            }
        }
        Ok(())
    }

    fn copy_rows<T: Token>(
        &self,
        guard: &ReadGuard<'_>,
        scratch: &mut Scratch,
        batch: &mut RawBatch,
    ) -> Result<()> {
        let Scratch { rows, spans, document_starts, mask } = scratch;
        let mut preloader = Preloader::start(guard, spans);
        for (facts, own_spans) in &*rows {
            let spans = &spans[own_spans.clone()];
            let window = &mut batch.next_window::<T>()[..facts.len];
            let mut filled = 0;
            for span in spans {
                guard.copy(
                    span,
                    &mut window[filled..filled + span.len()],
                    self.limit,
                    &mut preloader,
                )?;
                filled += span.len();
            }

            document_starts.clear();
            if let Some(sample) = facts.sample.filter(|_| self.spec.is_document_aware()) {
                match self.separators {
                    Some(separators) => {
                        separators.find_starts(window, &mut |start| document_starts.push(start))
                    }
                    None => {
                        self.plan.document_starts(sample.source, spans, guard, document_starts)?
                    }
                }
            }
            guard.copy_mask(spans, mask)?;
            batch.add_row::<T>(self.spec, *facts, document_starts, mask);
        }
        Ok(())
    }
}
