//! The tables of the peers' orders: what they hold, and how they lie in one block of memory.
//!
//! Each source has its passes' orders and then, under Megatron's, its list of sequences and its
//! samples' starts. Any blend comes last.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::order::PlanOrder;
use crate::base::progress::Heartbeat;
use crate::base::table::{Table, take_mut};
use crate::base::{Error, Result};
use crate::order::Part;
use crate::order::packing::Packer;
use crate::order::peers::{self, Gpt, torch_randperm};
use crate::plan::blend::Blend;
use crate::plan::pass_order::PassOrder;
use crate::plan::steps::Plan;

/// Short passes of torch's order are listed many at a time, so that the ranks seldom meet for it.
const ENTRIES_AT_A_TIME: u64 = 1 << 18;

/// The tables that a plan needs from some step on.
#[derive(Clone)]
pub struct Tables {
    plan: Arc<Plan>,
    passes: Range<u128>,
    steps: Range<u64>,
}

impl Plan {
    /// Checks that any tables can be built.
    pub(in crate::plan) fn check_tables_fit(&self) -> Result<()> {
        if matches!(self.order, PlanOrder::Native) {
            return Ok(());
        }
        for (source, sampler) in self.samplers.iter().enumerate() {
            let places = self.dataset_of(source).map_or(0, Gpt::places);
            if sampler.groups.max(places) >= u32::MAX.into() {
                return Err(Error::settings(format!(
                    "source {} is too large for a peer's order, whose tables hold fewer than 2^32 \
                     samples, and sequences times epochs; shorten the run, or use --order shuffle",
                    sampler.source.name
                )));
            }
        }
        Ok(())
    }

    /// `step` must be in the plan, and not yet ready.
    pub fn tables_from(self: &Arc<Self>, step: u64) -> Tables {
        let plan = Arc::clone(self);
        if let PlanOrder::Megatron(_) = self.order {
            return Tables { plan, passes: 0..1, steps: 0..u64::MAX };
        }
        let draws = self.timeline.draws(step);
        let pass_len = u128::from(self.samplers[0].pass_len);
        let last_in_plan = self.timeline.draws(self.steps - 1).end;
        let last = draws.end.max(draws.start + u128::from(ENTRIES_AT_A_TIME)).min(last_in_plan);
        let passes = draws.start / pass_len..last.div_ceil(pass_len);
        let end = self.timeline.step_of(passes.end * pass_len).map_or(u64::MAX, |(step, _)| step);
        Tables { plan, passes, steps: step..end }
    }

    fn dataset_of(&self, source: usize) -> Option<&Gpt> {
        let PlanOrder::Megatron(megatron) = &self.order else { return None };
        Some(&megatron.datasets[source])
    }

    fn blend_recipe(&self) -> Option<&(peers::Blend, u64)> {
        let PlanOrder::Megatron(megatron) = &self.order else { return None };
        megatron.blend.as_ref()
    }
}

impl Tables {
    pub fn bytes(&self) -> u64 {
        let mut bytes = 0u64;
        for (source, sampler) in self.plan.samplers.iter().enumerate() {
            bytes += 4 * self.pass_count() * sampler.groups;
            if let Some(dataset) = self.plan.dataset_of(source) {
                bytes += 4 * dataset.places() + 8 * dataset.cuts();
            }
        }
        let draws = self.plan.blend_recipe().map_or(0, |(_, len)| *len);
        bytes.saturating_add(draws.saturating_mul(6))
    }

    /// `lengths_of` gives those of a part's sequences.
    pub fn fill(
        &self,
        mut bytes: &mut [u8],
        lengths_of: impl Fn(&Part) -> Result<Vec<u32>>,
        heartbeat: &Heartbeat,
    ) -> Result<()> {
        let Plan { samplers, seed, .. } = &*self.plan;
        let mut progress = Progress::new(bytes.len(), heartbeat);
        for (source, sampler) in samplers.iter().enumerate() {
            let bytes_left = bytes.len();
            let orders = take_mut(&mut bytes, self.pass_count() * sampler.groups);
            if let Some(dataset) = self.plan.dataset_of(source) {
                let sequences = take_mut(&mut bytes, dataset.places());
                let starts = take_mut(&mut bytes, dataset.cuts());
                let lengths = lengths_of(&sampler.source.stream.parts()[0])?;
                heartbeat.while_computing(|| {
                    dataset.build(*seed as u32, lengths, sequences, starts, orders)
                });
                progress.advance(bytes_left - bytes.len())?;
                continue;
            }
            for (pass, order) in self.passes.clone().zip(orders.chunks_mut(sampler.groups as usize))
            {
                // Each entry has 4 bytes, and is counted twice.
                torch_randperm(order, seed.wrapping_add(pass as u64), |entries| {
                    progress.advance(2 * entries)
                })?;
            }
        }

        let Some((recipe, len)) = self.plan.blend_recipe() else { return Ok(()) };
        let nths = take_mut(&mut bytes, *len);
        let sources = take_mut(&mut bytes, *len);
        heartbeat.while_computing(|| recipe.build(sources, nths)).map_err(|source| {
            Error::settings(format!(
                "Megatron's blend asks source {} for more than its {} samples, which Megatron \
                 refuses too; raise --mid-level-dataset-surplus, or change the weights or the length of the run",
                samplers[source].source.name, recipe.sizes[source]
            ))
        })
    }

    /// The plan with the tables that [`fill`](Self::fill) wrote.
    pub fn attach(&self, mut table: Table) -> Plan {
        let mut plan = Plan::clone(&self.plan);
        for (source, sampler) in plan.samplers.iter_mut().enumerate() {
            let orders = table.take(self.pass_count() * sampler.groups);
            sampler.order =
                PassOrder::Listed { first_pass: self.passes.start as u64, table: orders };
            if let Some(dataset) = self.plan.dataset_of(source)
                && let Packer::Listed(windows) = &mut sampler.packer
            {
                windows.sequences = table.take(dataset.places());
                windows.starts = table.take(dataset.cuts());
            }
        }
        if let Some((_, len)) = self.plan.blend_recipe()
            && let Blend::Listed(blend) = &mut plan.blend
        {
            blend.nths = table.take(*len);
            blend.sources = table.take(*len);
        }
        match &mut plan.order {
            PlanOrder::Native => {}
            PlanOrder::Torch { ready_steps } => *ready_steps = self.steps.clone(),
            PlanOrder::Megatron(megatron) => megatron.has_tables = true,
        }
        plan
    }

    fn pass_count(&self) -> u64 {
        (self.passes.end - self.passes.start) as u64
    }
}

/// Tells the log, ever less often, how far tables have got that take a while.
struct Progress<'a> {
    heartbeat: &'a Heartbeat,
    total_bytes: usize,
    done_bytes: usize,
    started: Instant,
    next_line: Duration,
}

impl<'a> Progress<'a> {
    fn new(total_bytes: usize, heartbeat: &'a Heartbeat) -> Self {
        if total_bytes >= 256 << 20 {
            log::info!("building {} MiB of tables for the peer's order", total_bytes >> 20);
        }
        Self {
            heartbeat,
            total_bytes,
            done_bytes: 0,
            started: Instant::now(),
            next_line: Duration::from_secs(2),
        }
    }

    /// An error means that the tables are no longer wanted.
    fn advance(&mut self, bytes: usize) -> Result<()> {
        self.done_bytes += bytes;
        let elapsed = self.started.elapsed();
        if elapsed > self.next_line {
            log::info!(
                "building tables: {}% after {} s",
                100 * self.done_bytes / self.total_bytes,
                elapsed.as_secs()
            );
            self.next_line = elapsed + elapsed.min(Duration::from_secs(30));
        }
        self.heartbeat.beat()
    }
}
