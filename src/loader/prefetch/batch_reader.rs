//! The whole path from a position to tokens:
//!
//! ```text
//! step → this rank's slots → samples → spans of shards → a raw batch → a batch
//! ```

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::copier::{CopiedBy, Copier};
use super::found::{FoundBatch, FoundRows};
use super::memory::{self, Memory};
use crate::base::Result;
use crate::catalogue::Shard;
use crate::layout::{Assigner, BatchPosition, BatchSchedule, Layout, RankAssignment};
use crate::loader::batch::Batch;
use crate::loader::batch::buffer_pool::{BufferPool, Pooled};
use crate::loader::batch::buffers::BatchBuffers;
use crate::loader::batch::raw_batch::RawBatch;
use crate::loader::batch::row::SampleId;
use crate::loader::costs::Costs;
use crate::loader::run_plan::RunPlan;
use crate::order::TokenSpan;
use crate::plan::{LeftOut, Plan, Sample, StepPlan};
use crate::read::{Announcement, ReadGuard, Reader, ReadingThread, Requests};
use crate::settings::Phase;
use crate::storage::Lease;

/// Rows that are brought in go to the caller many micro-batches at a time, but no later than this.
const LONGEST_GATHERING: Duration = Duration::from_micros(100);
/// The processor looks up the pages of so many rows together.
const ROWS_PER_TURN: u64 = 32;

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
    copier: Copier,
    /// Whether a load is one plain copy, of rows that lie whole in their files.
    suits_in_place: bool,
    finds_starts_in_index: bool,
    buffers: Arc<BufferPool<BatchBuffers>>,
    found_rows: Arc<BufferPool<FoundRows>>,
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

impl BatchReader {
    pub fn new(
        run: &RunPlan,
        phase: Phase,
        schedule: BatchSchedule,
        layout: Layout,
        memory: &Memory,
    ) -> Self {
        let RunPlan { settings, reader, .. } = run;
        let rows_per_load = layout.rows_per_load(run.largest_step());
        let copier = Copier::new(run, phase, &layout, memory);
        let is_scattered = reader.shards().iter().any(Shard::is_scattered);
        Self {
            plan: Arc::clone(run.plan_of(phase)),
            schedule,
            layout,
            reader: Arc::clone(reader),
            rows_per_load,
            bytes_per_load: memory::bytes_of(rows_per_load, settings, reader.shards()),
            assigner: Assigner::new(layout),
            suits_in_place: layout.budget().is_none()
                && copier.is_one_plain_copy()
                && !is_scattered,
            copier,
            finds_starts_in_index: settings.finds_starts_in_index(),
            buffers: Arc::clone(&memory.buffers),
            found_rows: BufferPool::new(usize::MAX),
        }
    }

    /// Reads the schedule's load `number`.
    pub fn read(&self, number: u64, by: CopiedBy) -> Result<Load> {
        let mut found = self.no_rows();
        if self.layout.budget().is_none() {
            return self.reader.read(|guard| {
                let batch = self.find_batch(number, guard, &mut found)?;
                self.copier.copy(batch, by, guard).map(Load::Batch)
            });
        }
        let position = self.schedule.locate(number);
        let step = self.plan.step(position.step);
        let assignment = self.reader.read(|guard| self.assign(&step, guard))?;
        let read_batch = |rows| {
            self.reader.read(|guard| {
                found.clear();
                let batch = self.find_spans(&step, &assignment, rows, guard, &mut found)?;
                self.copier.copy(batch, by, guard)
            })
        };
        let batches = self.layout.micro_batches(&assignment, position.place);
        batches.map(read_batch).collect::<Result<_>>().map(Load::Step)
    }

    /// Whether [`read`](Self::read) can be done in two halves, of which the second is only a copy.
    pub fn can_leave_in_place(&self) -> bool {
        self.suits_in_place && self.reader.keeps_maps()
    }

    /// The first half, which does all the waiting for storage, for the first few of some `loads`.
    /// It stops short of any that fails or whose pages may not stay, and leaves that to `read`.
    pub fn bring_in(&self, mut loads: Range<u64>) -> Pooled<FoundRows> {
        let mut found = self.no_rows();
        let started = Instant::now();
        let per_turn = ROWS_PER_TURN.div_ceil(self.rows_per_load);
        self.reader.read(|guard| {
            while !loads.is_empty() && (found.len() == 0 || started.elapsed() < LONGEST_GATHERING) {
                let (batches_before, spans_before) = (found.len(), found.spans.len());
                let mut turn = loads.by_ref().take(per_turn as usize);
                let is_in = turn
                    .try_for_each(|number| self.find_batch(number, guard, &mut found).map(drop))
                    .and_then(|()| guard.bring_in(&found.spans[spans_before..]));
                // A file that has only now been opened may have changed the answer.
                if is_in != Ok(true) || !self.reader.keeps_maps() {
                    return found.truncate(batches_before);
                }
            }
        });
        found
    }

    /// The second half, for the thread that will use the batch.
    pub fn copy(&self, found: FoundBatch<'_>) -> Result<Load> {
        self.reader.read(|guard| self.copier.copy(found, CopiedBy::Caller, guard).map(Load::Batch))
    }

    /// Call this on the thread that will use the batch.
    pub fn finish(
        &self,
        raw: Pooled<RawBatch>,
        position: BatchPosition,
        global_targets: Option<u64>,
    ) -> Batch {
        let spec = self.copier.spec_at(position.step);
        Batch::finish(raw, spec, self.buffers.lend(), position, global_targets)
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
        if rows.is_empty() {
            return;
        }
        let mut announcement = Announcement::default();
        let _ = self.for_each_row(rows, thread, |_, spans, guard| {
            spans.iter().try_for_each(|span| guard.will_need(span, &mut announcement))
        });
        self.reader.read_on(thread, |guard| guard.announce(announcement));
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
            let mut found = self.no_rows();
            self.reader.read_on(thread, |guard| {
                let assignment = self.assign(&step, guard)?;
                let all = self.layout.rows_of_load(&assignment, position.place);
                // The same share of the rows that the load really has.
                let real =
                    |row| all.start + row as u64 * (all.end - all.start) / self.rows_per_load;
                let rows = real(skipped)..real(skipped + count);
                let batch = self.find_spans(&step, &assignment, rows, guard, &mut found)?;
                batch.rows_with_spans().try_for_each(|(row, spans)| match row.sample {
                    Some(sample) => each(sample, spans, guard),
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

    fn no_rows(&self) -> Pooled<FoundRows> {
        let mut found = self.found_rows.lend();
        found.clear();
        found
    }

    /// Adds load `number`, where that is one micro-batch.
    #[inline]
    fn find_batch<'a>(
        &self,
        number: u64,
        guard: &ReadGuard<'_>,
        found: &'a mut FoundRows,
    ) -> Result<FoundBatch<'a>> {
        let position = self.schedule.locate(number);
        let step = self.plan.step(position.step);
        let assignment = self.assign(&step, guard)?;
        let rows = self.layout.rows_of_load(&assignment, position.place);
        self.find_spans(&step, &assignment, rows, guard, found)
    }

    /// Adds some `rows` of this rank's share of `step`, as a micro-batch. Padding has no spans, so
    /// it touches no file.
    fn find_spans<'a>(
        &self,
        step: &StepPlan<'_>,
        assignment: &RankAssignment,
        rows: Range<u64>,
        guard: &ReadGuard<'_>,
        found: &'a mut FoundRows,
    ) -> Result<FoundBatch<'a>> {
        for row in rows {
            let first_span = found.spans.len();
            let Some(slot) = self.layout.slot(assignment, row) else {
                found.add_row(None, LeftOut::Tokens(0), first_span);
                continue;
            };
            let sample = step.sample(slot);
            let left_out = self.plan.spans(sample, guard, &mut found.spans)?;
            let Sample { source, pass, number, .. } = sample;
            found.add_row(Some(SampleId { slot, source, pass, number }), left_out, first_span);
        }
        Ok(found.end_batch(step.number))
    }
}
