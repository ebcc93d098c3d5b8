//! The whole path from a position to tokens:
//!
//! ```text
//! step → this rank's slots → samples → spans of shards → a raw batch → a batch
//! ```

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::memory::{self, Memory};
use crate::base::Result;
use crate::base::tokens::with_token_type;
use crate::base::tokens::{Separators, Token, TokenLimit};
use crate::layout::{Assigner, BatchPosition, BatchSchedule, Layout, RankAssignment};
use crate::loader::batch::Batch;
use crate::loader::batch::buffer_pool::{BufferPool, Pooled};
use crate::loader::batch::buffers::BatchBuffers;
use crate::loader::batch::raw_batch::{RawBatch, RowFacts};
use crate::loader::batch::row::SampleId;
use crate::loader::batch::spec::{BatchSpec, output_limit};
use crate::loader::costs::Costs;
use crate::loader::masks::{Exclusions, is_repetitive};
use crate::loader::run_plan::RunPlan;
use crate::order::TokenSpan;
use crate::plan::{LeftOut, Masking, Plan, Sample, StepPlan};
use crate::read::{Preloader, ReadGuard, Reader, ReadingThread, Requests};
use crate::settings::RowKind;
use crate::storage::Lease;

/// Reads any of this rank's loads, on any thread.
pub struct BatchReader {
    pub plan: Arc<Plan>,
    pub schedule: BatchSchedule,
    pub layout: Layout,
    pub reader: Arc<Reader>,
    /// Under a budget, these two are estimates.
    pub rows_per_load: u64,
    pub bytes_per_load: u64,
    assigner: Assigner,
    spec: BatchSpec,
    separators: Option<Separators>,
    finds_starts_in_index: bool,
    limit: Option<TokenLimit>,
    exclusions: Option<Arc<Exclusions>>,
    /// `None` for validation, which always has the exclusions and never masks repeats.
    masking: Option<Masking>,
    raw_batches: Arc<BufferPool<RawBatch>>,
    buffers: Arc<BufferPool<BatchBuffers>>,
    scratch: Arc<BufferPool<Scratch>>,
}

/// What one thread reads at once: an item of the [`BatchSchedule`].
pub enum Load {
    Batch(Pooled<RawBatch>),
    Step(Vec<Pooled<RawBatch>>),
}

impl Load {
    pub fn append_to(self, queue: &mut VecDeque<Pooled<RawBatch>>) {
        match self {
            Self::Batch(batch) => queue.push_back(batch),
            Self::Step(batches) => queue.extend(batches),
        }
    }
}

/// One thread's room to work in.
#[derive(Default)]
struct Scratch {
    /// Each with its share of `spans`.
    rows: Vec<(RowFacts, Range<usize>)>,
    spans: Vec<TokenSpan>,
    document_starts: Vec<usize>,
    mask: Vec<u8>,
    excluded: Vec<Range<usize>>,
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
        let rows_per_load = layout.rows_per_load(run.largest_step());
        let spec = BatchSpec::new(run, &layout, memory.crosses_threads);
        Self {
            plan: Arc::clone(plan),
            schedule,
            layout,
            reader: Arc::clone(reader),
            rows_per_load,
            bytes_per_load: memory::bytes_of(rows_per_load, settings, reader.shards()),
            assigner: Assigner::new(layout),
            spec,
            separators: settings.separators_within_rows(),
            finds_starts_in_index: settings.finds_starts_in_index(),
            limit: limits.into_iter().flatten().min_by_key(|limit| limit.end),
            exclusions: run.exclusions.clone(),
            masking: Arc::ptr_eq(plan, &run.training).then(|| run.masking.clone()),
            raw_batches: Arc::clone(&memory.raw_batches),
            buffers: Arc::clone(&memory.buffers),
            scratch: BufferPool::new(usize::MAX),
        }
    }

    /// Reads the schedule's load `number`.
    pub fn read(&self, number: u64) -> Result<Load> {
        let position = self.schedule.locate(number);
        let step = self.plan.step(position.step);
        let mut scratch = self.scratch.lend();
        if self.layout.budget().is_none() {
            return self.reader.read(|guard| {
                let assignment = self.assign(&step, guard)?;
                let rows = self.layout.rows_of_load(&assignment, position.place);
                self.find_spans(&step, &assignment, rows, guard, &mut scratch)?;
                self.copy_batch(step.number, guard, &mut scratch).map(Load::Batch)
            });
        }
        let assignment = self.reader.read(|guard| self.assign(&step, guard))?;
        let read_batch = |rows| {
            self.reader.read(|guard| {
                self.find_spans(&step, &assignment, rows, guard, &mut scratch)?;
                self.copy_batch(step.number, guard, &mut scratch)
            })
        };
        let batches = self.layout.micro_batches(&assignment, position.place);
        batches.map(read_batch).collect::<Result<_>>().map(Load::Step)
    }

    /// Call this on the thread that will use the batch.
    pub fn finish(
        &self,
        raw: Pooled<RawBatch>,
        position: BatchPosition,
        global_targets: Option<u64>,
    ) -> Batch {
        let spec = self.spec_at(position.step);
        Batch::finish(raw, spec, self.buffers.lend(), position, global_targets)
    }

    fn spec_at(&self, step: u64) -> BatchSpec {
        self.spec.with_seq_length(self.plan.seq_length_at(step))
    }

    /// The rows of those of these `loads` that there are, counted through the schedule as if each
    /// had `rows_per_load`.
    pub fn rows_of(&self, loads: Range<u64>) -> Range<u128> {
        let first_row =
            |load: u64| u128::from(load.min(self.schedule.len())) * u128::from(self.rows_per_load);
        first_row(loads.start)..first_row(loads.end)
    }

    /// Has the kernel start reading these `rows`. Any error comes again, in its proper place, when
    /// they are read.
    pub fn announce(&self, rows: Range<u128>, thread: ReadingThread) {
        let _ = self.for_each_row(rows, thread, |_, spans, guard| {
            spans.iter().try_for_each(|span| guard.will_need(span))
        });
    }

    /// Asks the stores for these `rows`, and waits only for the pages of the indexes that they need.
    pub fn request(&self, rows: Range<u128>) -> Result<Vec<Lease>> {
        let thread = ReadingThread::Announcing;
        let mut requests = Requests::default();
        self.for_each_row(rows.clone(), thread, |_, spans, guard| requests.add_row(spans, guard))?;
        let leases = self.reader.read_on(thread, |guard| requests.send(guard))?;
        if self.finds_starts_in_index {
            self.for_each_row(rows, thread, |sample, spans, guard| {
                self.plan.document_starts(sample.source, spans, guard, &mut Vec::new())
            })?;
        }
        Ok(leases)
    }

    /// The step whose first row on this rank is `row`, if there is one.
    pub fn step_begun_by(&self, row: u128) -> Option<StepPlan<'_>> {
        let rows_per_load = u128::from(self.rows_per_load);
        let position = self.schedule.locate((row / rows_per_load) as u64);
        let is_first = position.place == 0 && row.is_multiple_of(rows_per_load);
        is_first.then(|| self.plan.step(position.step))
    }

    /// Brings in the pages of the indexes that give the costs of some `slots` of a `step`.
    pub fn look_up_costs(&self, step: u64, mut slots: Range<u64>) -> Result<()> {
        let step = self.plan.step(step);
        self.reader.read_on(ReadingThread::Announcing, |guard| {
            let mut costs = Costs::new(&self.plan, &self.layout, guard);
            slots.try_for_each(|slot| costs.of(step.sample(slot)).map(drop))
        })
    }

    /// Passes `each` the sample and the spans of those of these `rows` that are not padding.
    fn for_each_row(
        &self,
        mut rows: Range<u128>,
        thread: ReadingThread,
        mut each: impl FnMut(SampleId, &[TokenSpan], &ReadGuard<'_>) -> Result<()>,
    ) -> Result<()> {
        let rows_per_load = u128::from(self.rows_per_load);
        while !rows.is_empty() {
            let position = self.schedule.locate((rows.start / rows_per_load) as u64);
            let skipped = rows.start % rows_per_load;
            let count = (rows.end - rows.start).min(rows_per_load - skipped);
            rows.start += count;

            let step = self.plan.step(position.step);
            let mut scratch = self.scratch.lend();
            self.reader.read_on(thread, |guard| {
                let assignment = self.assign(&step, guard)?;
                let all = self.layout.rows_of_load(&assignment, position.place);
                // The same share of the rows that the load really has.
                let real =
                    |row| all.start + row as u64 * (all.end - all.start) / self.rows_per_load;
                let rows = real(skipped)..real(skipped + count);
                self.find_spans(&step, &assignment, rows, guard, &mut scratch)?;
                scratch.rows.iter().try_for_each(|(facts, own)| match facts.sample {
                    Some(sample) => each(sample, &scratch.spans[own.clone()], guard),
                    None => Ok(()),
                })
            })?;
        }
        Ok(())
    }

    #[inline]
    fn assign(&self, step: &StepPlan<'_>, guard: &ReadGuard<'_>) -> Result<RankAssignment> {
        let mut costs = None;
        self.assigner.assign(step, |sample| {
            costs.get_or_insert_with(|| Costs::new(&self.plan, &self.layout, guard)).of(sample)
        })
    }

    /// Of some `rows` of this rank's share of `step`. Padding has no spans, so it touches no file.
    fn find_spans(
        &self,
        step: &StepPlan<'_>,
        assignment: &RankAssignment,
        rows: Range<u64>,
        guard: &ReadGuard<'_>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        scratch.rows.clear();
        scratch.spans.clear();
        for row in rows {
            let mut facts = RowFacts::default();
            let first_span = scratch.spans.len();
            if let Some(slot) = self.layout.slot(assignment, row) {
                let sample = step.sample(slot);
                match self.plan.spans(sample, guard, &mut scratch.spans)? {
                    LeftOut::Tokens(truncated) => facts.truncated = truncated,
                    LeftOut::All => facts.is_dropped = true,
                }
                facts.len = scratch.spans[first_span..].iter().map(TokenSpan::len).sum();
                let Sample { source, pass, number, .. } = sample;
                facts.sample = Some(SampleId { slot, source, pass, number });
            }
            scratch.rows.push((facts, first_span..scratch.spans.len()));
        }
        Ok(())
    }

    /// The micro-batch whose spans have been found.
    fn copy_batch(
        &self,
        step: u64,
        guard: &ReadGuard<'_>,
        scratch: &mut Scratch,
    ) -> Result<Pooled<RawBatch>> {
        let mut batch = self.raw_batches.lend();
        let tokens = scratch.rows.iter().map(|(facts, _)| facts.len).sum();
        with_token_type!(self.spec.raw_dtype, T => {
            batch.begin::<T>(scratch.rows.len(), tokens, self.spec_at(step));
            match self.spec.kind {
                RowKind::Tokens => self.copy_rows::<T>(step, guard, scratch, &mut batch),
                RowKind::Records => self.copy_records(guard, scratch, &mut batch),
            }
        })?;
        Ok(batch)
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
        step: u64,
        guard: &ReadGuard<'_>,
        scratch: &mut Scratch,
        batch: &mut RawBatch,
    ) -> Result<()> {
        let Scratch { rows, spans, document_starts, mask, excluded } = scratch;
        let spec = self.spec_at(step);
        let masking = self.masking.as_ref();
        let excludes = masking.is_none_or(|masking| masking.excludes_at(step));
        let exclusions = self.exclusions.as_deref().filter(|_| excludes);
        let masks_repeats = masking.is_some_and(|masking| masking.masks_repeats_at(step));
        let mut preloader = Preloader::start(guard, spans);
        for (facts, own_spans) in &*rows {
            let spans = &spans[own_spans.clone()];
            excluded.clear();
            if let Some(exclusions) = exclusions {
                exclusions.find_in(spans, excluded);
            }
            let window = batch.next_window::<T>(facts.len, spec);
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
            if let Some(sample) = facts.sample.filter(|_| self.spec.looks_within_rows()) {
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
            // Both this and the documents' starts go by the tokens as they are stored.
            let mut facts = *facts;
            facts.is_repetitive = masks_repeats && is_repetitive(window);
            if facts.is_repetitive {
                mask.clear();
                mask.resize(window.len(), 0);
            }
            for places in &*excluded {
                mask.resize(window.len(), 1);
                mask[places.clone()].fill(0);
                window[places.clone()].fill(T::cast(0));
                facts.excluded += places.len();
            }
            batch.add_row(spec, facts, document_starts, mask);
        }
        batch.end(spec);
        Ok(())
    }
}
