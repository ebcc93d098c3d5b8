//! From the spans of a micro-batch's rows to a raw batch: their tokens, documents and masks.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use super::found::FoundBatch;
use super::memory::Memory;
use crate::base::Result;
use crate::base::tokens::{Separators, Token, TokenLimit, with_token_type};
use crate::layout::Layout;
use crate::loader::batch::buffer_pool::{BufferPool, Pooled};
use crate::loader::batch::raw_batch::RawBatch;
use crate::loader::batch::row::SampleId;
use crate::loader::batch::spec::{BatchSpec, output_limit};
use crate::loader::masks::{Exclusions, is_repetitive};
use crate::loader::run_plan::RunPlan;
use crate::order::TokenSpan;
use crate::plan::{Masking, Plan};
use crate::read::{Preloader, ReadGuard};
use crate::settings::{Phase, RowKind};

/// One thread's room to work on a row in.
#[derive(Default)]
struct Scratch {
    document_starts: Vec<usize>,
    mask: Vec<u8>,
    excluded: Vec<Range<usize>>,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// The thread that copies.
#[derive(Clone, Copy)]
pub enum CopiedBy {
    Worker,
    Caller,
}

pub struct Copier {
    plan: Arc<Plan>,
    spec: BatchSpec,
    separators: Option<Separators>,
    limit: Option<TokenLimit>,
    exclusions: Option<Arc<Exclusions>>,
    /// `None` for validation, which always has the exclusions and never masks repeats.
    masking: Option<Masking>,
    /// Where the labels need an array of their own, that halves the caller's part. But with masks
    /// the workers have enough to do, and a rank may hold two steps.
    workers_write_labels: bool,
    raw_batches: Arc<BufferPool<RawBatch>>,
    own_raw_batches: Arc<BufferPool<RawBatch>>,
}

impl Copier {
    pub fn new(run: &RunPlan, phase: Phase, layout: &Layout, memory: &Memory) -> Self {
        let settings = &run.settings;
        let limits = [settings.vocab_size.map(TokenLimit::of_vocabulary), output_limit(run)];
        let spec = BatchSpec::new(run, layout);
        Self {
            plan: Arc::clone(run.plan_of(phase)),
            spec,
            separators: settings.separators_within_rows(),
            limit: limits.into_iter().flatten().min_by_key(|limit| limit.end),
            exclusions: run.exclusions.clone(),
            masking: (phase == Phase::Training).then(|| run.masking.clone()),
            workers_write_labels: spec.is_contiguous
                && spec.is_plain()
                && memory.has_room_for_labels,
            raw_batches: Arc::clone(&memory.raw_batches),
            own_raw_batches: Arc::clone(&memory.own_raw_batches),
        }
    }

    pub fn spec_at(&self, step: u64) -> BatchSpec {
        self.spec.with_seq_length(self.plan.seq_length_at(step))
    }

    /// Whether the caller could copy a batch in the time that it would take to widen a worker's copy.
    pub fn is_one_plain_copy(&self) -> bool {
        let spec = self.spec;
        spec.is_plain() && !spec.is_contiguous && spec.raw_dtype_on_one_thread() == spec.output
    }

    pub fn copy(
        &self,
        found: FoundBatch<'_>,
        by: CopiedBy,
        guard: &ReadGuard<'_>,
    ) -> Result<Pooled<RawBatch>> {
        let (mut batch, dtype) = match by {
            CopiedBy::Worker => (self.raw_batches.lend(), self.spec.stored),
            CopiedBy::Caller => (self.own_raw_batches.lend(), self.spec.raw_dtype_on_one_thread()),
        };
        let spec = self.spec_at(found.step);
        let tokens = found.spans.iter().map(TokenSpan::len).sum();
        with_token_type!(dtype, T => {
            batch.begin::<T>(found.rows.len(), tokens, spec);
            match self.spec.kind {
                RowKind::Tokens => SCRATCH.with_borrow_mut(|scratch| {
                    self.copy_rows::<T>(guard, found, spec, scratch, &mut batch)
                }),
                RowKind::Records => self.copy_records(guard, found, &mut batch),
            }
        })?;
        if matches!(by, CopiedBy::Worker) && self.workers_write_labels {
            with_token_type!(spec.output, T => batch.write_own_labels::<T>(spec));
        }
        Ok(batch)
    }

    fn copy_records(
        &self,
        guard: &ReadGuard<'_>,
        found: FoundBatch<'_>,
        batch: &mut RawBatch,
    ) -> Result<()> {
        for row in found.rows {
            let record = batch.add_record(row.sample);
            if let Some(SampleId { source, number, .. }) = row.sample {
                let (part, nth) = self.plan.samplers[source].source.stream.item(number);
                guard.copy_record(part.shard, nth, record)?;
            }
        }
        Ok(())
    }

    fn copy_rows<T: Token>(
        &self,
        guard: &ReadGuard<'_>,
        found: FoundBatch<'_>,
        spec: BatchSpec,
        Scratch { document_starts, mask, excluded }: &mut Scratch,
        batch: &mut RawBatch,
    ) -> Result<()> {
        let step = found.step;
        let masking = self.masking.as_ref();
        let excludes = masking.is_none_or(|masking| masking.excludes_at(step));
        let exclusions = self.exclusions.as_deref().filter(|_| excludes);
        let masks_repeats = masking.is_some_and(|masking| masking.masks_repeats_at(step));
        let mut preloader = Preloader::start(guard, found.spans);
        for (row, spans) in found.rows_with_spans() {
            let mut facts = row.facts(spans);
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
