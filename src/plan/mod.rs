//! From a step to its samples, and from a sample to the pieces of shards that it is made of. It is
//! a pure function of the settings and the indexes: no ranks, threads or tokens come into it.
//!
//! ```text
//! step ─Timeline→ draws ─Blend→ a source's nth draw ─PassOrder→ sample ─Packer→ pieces
//! ```

mod blend;
mod build;
mod megatron;
mod outline;
mod packer;
mod pass_order;
mod source_sampler;
mod stages;
pub mod state;
mod tables;
mod timeline;

use std::ops::Range;

pub use self::megatron::MegatronRun;
pub use self::outline::{Outline, SourceOutline, SourceUse, StageOutline};
use self::packer::Packed;
pub use self::source_sampler::SourceSampler;
pub use self::stages::ResolvedStages;
pub use self::state::State;
pub use self::timeline::Remainder;
use self::{blend::Blend, timeline::Timeline};
use crate::base::{Error, Result};
use crate::catalogue::TokenSpan;
use crate::read::ReadGuard;
use crate::settings::Settings;

/// All that decides what each step of training, or of one validation, holds.
#[derive(Clone, Debug)]
pub struct Plan {
    pub steps: u64,
    pub seed: u64,
    pub seq_length: usize,
    pub group_size: u64,
    pub periods: ResolvedStages,
    /// By source.
    pub samplers: Vec<SourceSampler>,
    pub megatron: Option<MegatronRun>,
    /// The steps that can be given with the tables at hand. Our own orders need none.
    pub ready: Range<u64>,
    timeline: Timeline,
    blend: Blend,
    /// The draws of validation's short windows, in order, and the targets that each lacks.
    short_draws: Vec<(u128, u64)>,
}

/// One row's worth of a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sample {
    pub source: usize,
    pub pass: u64,
    pub number: u64,
}

impl Plan {
    pub fn source_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.samplers.iter().map(|sampler| sampler.source.name.as_str())
    }

    /// Each source's name, and the samples that one pass takes from it.
    pub fn samples_per_pass(&self) -> impl Iterator<Item = (String, u64)> {
        self.samplers.iter().map(|it| (it.source.name.clone(), it.pass_len * self.group_size))
    }

    /// The steps of a launch that begins at `start`, skipped ones included.
    pub fn steps_from(&self, start: u64, settings: &Settings) -> Range<u64> {
        start..settings.stop_step.unwrap_or(u64::MAX).min(self.steps).max(start)
    }

    /// Refuses a first step that is past the end. The user knows it as `name`.
    pub fn check_start(&self, name: &str, start: u64) -> Result<()> {
        if start <= self.steps {
            return Ok(());
        }
        Err(Error::settings(format!(
            "{name} is {start}, past the end of the plan, which has {} steps; raise --epochs or \
             --train-iters",
            self.steps
        )))
    }

    /// Step `number`, which is in `self.ready`.
    pub fn step(&self, number: u64) -> StepPlan<'_> {
        let draws = self.timeline.draws(number);
        StepPlan {
            plan: self,
            number,
            len: (draws.end - draws.start) as u64 * self.group_size,
            draws,
        }
    }

    /// Appends the pieces of `sample`, none of them empty. Gives the tokens that were cut off it.
    pub fn pieces(
        &self,
        sample: Sample,
        reading: &ReadGuard<'_>,
        pieces: &mut Vec<TokenSpan>,
    ) -> Result<u64> {
        let packed = self.packed(sample.source, sample.pass, reading);
        self.samplers[sample.source].packer.pieces(packed, sample.number, pieces)
    }

    /// Appends the places in the `pieces` of one of a source's samples, after the first, at which
    /// the index has a document begin.
    pub fn document_starts(
        &self,
        source: usize,
        pieces: &[TokenSpan],
        reading: &ReadGuard<'_>,
        starts: &mut Vec<usize>,
    ) -> Result<()> {
        self.samplers[source].packer.document_starts(pieces, reading, starts)
    }

    /// The steps and slots at which one pass over `source` takes any of a document of its `part`.
    pub fn places_of(
        &self,
        source: usize,
        pass: u64,
        (part, document): (usize, u64),
        reading: &ReadGuard<'_>,
    ) -> Result<Vec<(u64, u64)>> {
        let (SourceSampler { packer, order, groups, pass_len, .. }, size) =
            (&self.samplers[source], self.group_size);
        let mut samples =
            packer.samples_holding(self.packed(source, pass, reading), part, document)?;
        samples.retain(|sample| sample / size < *groups);
        let wanted: Vec<_> = samples.iter().map(|sample| sample / size).collect();
        let place = |(position, _)| {
            let nth = u128::from(pass) * u128::from(*pass_len) + u128::from(position);
            let (step, group) = self.step_of(source, nth)?;
            // Only the `documents` packing has groups, and there a document is one sample.
            Some((step, group * size + samples[0] % size))
        };
        Ok(order.positions_of(*groups, pass, &wanted).into_iter().filter_map(place).collect())
    }

    /// The step that takes the `nth` draw of `source`, and its place there, if any does.
    pub fn step_of(&self, source: usize, nth: u128) -> Option<(u64, u64)> {
        self.timeline
            .step_of(self.blend.draw_of(source, nth)?)
            .filter(|&(step, _)| step < self.steps)
    }

    /// Each source's draws before `step`, those that epochs have dropped included.
    pub fn drawn_before(&self, step: u64) -> Vec<u128> {
        self.blend.counts(step.checked_sub(1).map_or(0, |last| self.timeline.draws(last).end))
    }

    /// Each source's exact share of all the draws, by the weights.
    pub fn due_draws(&self) -> Vec<f64> {
        let mut due = vec![0.0; self.samplers.len()];
        for (steps, period) in self.periods.over(0..self.steps) {
            let size = period.global_batch_size / self.group_size;
            let total = period.weights.iter().sum::<u64>() as f64;
            let per_weight = (steps.end - steps.start) as f64 * size as f64 / total;
            for (due, &weight) in due.iter_mut().zip(&*period.weights) {
                *due += per_weight * weight as f64;
            }
        }
        due
    }

    /// Whether even the sources of the draws are known only from tables.
    pub fn has_tabled_blend(&self) -> bool {
        matches!(self.blend, Blend::Megatron { .. })
    }

    pub fn remainder(&self) -> Remainder {
        self.timeline.remainder()
    }

    /// `None` for an unbroken stream, whose passes do not end with a step.
    pub fn steps_per_epoch(&self) -> Option<u64> {
        self.timeline.steps_per_epoch()
    }

    /// The samples that the ends of epochs drop within the first `steps`.
    pub fn leftover_samples(&self, steps: u64) -> u64 {
        self.timeline.dropped_in(steps).saturating_mul(self.group_size)
    }

    fn packed<'a>(&'a self, source: usize, pass: u64, reading: &'a ReadGuard<'a>) -> Packed<'a> {
        Packed {
            source: &self.samplers[source].source,
            pass,
            window: self.seq_length as u64 + 1,
            reading,
        }
    }
}

/// The samples of one step, in slots `0..len`.
pub struct StepPlan<'a> {
    plan: &'a Plan,
    pub number: u64,
    pub len: u64,
    draws: Range<u128>,
}

impl StepPlan<'_> {
    pub fn sample(&self, slot: u64) -> Sample {
        let Plan { blend, samplers, group_size, .. } = self.plan;
        let (source, nth) = blend.source_of(self.draws.start + u128::from(slot / group_size));
        let (pass, group) = samplers[source].draw(nth);
        Sample { source, pass, number: group * group_size + slot % group_size }
    }

    /// Its targets, if its samples are windows and nothing is masked.
    pub fn window_targets(&self) -> u64 {
        let short = &self.plan.short_draws;
        let from = |draw: u128| short.partition_point(|&(short, _)| short < draw);
        let missing = short[from(self.draws.start)..from(self.draws.end)].iter().map(|it| it.1);
        self.len * self.plan.seq_length as u64 - missing.sum::<u64>()
    }
}

#[cfg(test)]
mod tests;
