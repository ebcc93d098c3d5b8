//! Any step as one batch, read on the caller's thread and with no other rank.

use super::batch::Batch;
use super::prefetch::batch_reader::{BatchReader, Load};
use super::prefetch::lookahead::Pace;
use super::prefetch::memory::Memory;
use super::prefetch::prefetcher::Prefetcher;
use super::run_plan::RunPlan;
use crate::base::{Error, Result};
use crate::comm::Solo;
use crate::layout::{BatchSchedule, Layout};
use crate::settings::{Phase, StepSet};

/// As for a micro-batch: `cu_seqlens` must fit in 32 bits, and the rows in memory.
const MOST_TOKENS: u64 = 1 << 28;

/// Checks that the plan has `step`, and builds any tables for it.
pub fn prepare_step(run: &mut RunPlan, step: u64) -> Result<()> {
    let steps = run.training.steps;
    if step >= steps {
        return Err(Error::settings(format!(
            "--step {step} is past the end of the plan, which has {steps} steps, counted from 0; \
             give the run's own --epochs or --train-iters"
        )));
    }
    run.prepare(step, &Solo)
}

/// Its rows are in the order of their slots, and padded even under a budget.
pub fn whole_step(run: &mut RunPlan, step: u64) -> Result<Batch> {
    prepare_step(run, step)?;
    let plan = &run.training;
    let rows = plan.stages.at(step).global_batch_size;
    let seq_length = plan.seq_length_at(step);
    if rows * (seq_length as u64).max(256) > MOST_TOKENS {
        return Err(Error::settings(format!(
            "step {step} has {rows} rows of {seq_length} tokens; at most 2^20 rows and 2^28 tokens \
             can be shown"
        )));
    }

    let layout = Layout::whole_step(&run.settings, rows);
    let schedule = BatchSchedule::new(plan, step..step + 1, &StepSet::default(), &layout);
    let reader = BatchReader::new(run, Phase::Training, schedule, layout, &Memory::unrecycled());
    let mut prefetcher = Prefetcher::new(reader, Pace::of(run), None, 0);
    let Load::Batch(raw) = prefetcher.next()? else { unreachable!("this layout has no budget") };
    let reader = prefetcher.batch_reader();
    let targets = raw.targets();
    Ok(reader.finish(raw, reader.schedule.locate(0), Some(targets)))
}
