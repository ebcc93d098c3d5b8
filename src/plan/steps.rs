//! The plan itself: what each step holds, and which steps hold a given thing.

use std::ops::Range;

use super::blend::Blend;
use super::course::{Period, Retirement};
use super::peer::order::PlanOrder;
use super::source_sampler::SourceSampler;
use super::stages::ResolvedStages;
use super::timeline::{Remainder, Timeline};
use crate::base::{Error, Result};
use crate::order::packing::Pack;
use crate::order::{ShardIndex, TokenSpan, Unit};
use crate::settings::{Settings, TooLong};

/// All that decides what each step of training, or of one validation, holds.
#[derive(Clone, Debug)]
pub struct Plan {
    pub steps: u64,
    pub seed: u64,
    pub group_size: u64,
    pub too_long: TooLong,
    pub stages: ResolvedStages,
    /// By source, until the rows first change length.
    pub samplers: Vec<SourceSampler>,
    pub(super) later_periods: Vec<Period>,
    /// By source.
    pub(super) retirements: Vec<Option<Retirement>>,
    pub(super) order: PlanOrder,
    pub(super) timeline: Timeline,
    pub(super) blend: Blend,
    /// Validation's short windows, in order.
    pub(super) short_windows: Vec<ShortWindow>,
}

#[derive(Clone, Copy, Debug)]
pub struct ShortWindow {
    pub draw: u128,
    pub missing_targets: u64,
}

/// One row's worth of a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sample {
    pub source: usize,
    pub pass: u64,
    pub number: u64,
    /// The changes of length before its step.
    pub period: usize,
}

/// What a row lacks of its sample, since that is too long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeftOut {
    /// So many from its end, and usually none.
    Tokens(u64),
    /// Its group is dropped.
    All,
}

impl Plan {
    pub fn source_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.samplers.iter().map(|sampler| sampler.source.name.as_str())
    }

    /// Each source's name, and the samples that one pass takes from it.
    pub fn samples_per_pass(&self) -> impl Iterator<Item = (String, u64)> {
        let samplers = self.samplers.iter();
        samplers.map(|sampler| (sampler.source.name.clone(), sampler.pass_len * self.group_size))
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

    /// The steps that can be given with the tables at hand. Our own orders need none.
    pub fn ready_steps(&self) -> Range<u64> {
        self.order.ready_steps()
    }

    /// Step `number`, which must be [ready](Self::ready_steps).
    pub fn step(&self, number: u64) -> StepPlan<'_> {
        let draws = self.timeline.draws(number);
        let len = (draws.end - draws.start) as u64 * self.group_size;
        StepPlan { plan: self, number, len, draws, period: self.period_of(number) }
    }

    pub fn seq_length_at(&self, step: u64) -> usize {
        self.stages.at(step).shape.seq_length
    }

    /// Whether a change of length at `step` makes every source begin again.
    pub fn starts_new_pass_at(&self, step: u64) -> bool {
        let window_at = |step| self.stages.at(step).shape.window;
        let has_windows = !self.samplers.iter().any(SourceSampler::has_row_per_document);
        step > 0 && window_at(step) != window_at(step - 1) && has_windows
    }

    pub fn sampler_of(&self, sample: Sample) -> &SourceSampler {
        &self.samplers_in(sample.period)[sample.source]
    }

    pub fn period_of(&self, step: u64) -> usize {
        self.later_periods.partition_point(|period| period.from_step <= step)
    }

    /// By source.
    pub(super) fn samplers_at(&self, step: u64) -> &[SourceSampler] {
        self.samplers_in(self.period_of(step))
    }

    fn samplers_in(&self, period: usize) -> &[SourceSampler] {
        period.checked_sub(1).map_or(&self.samplers, |later| &self.later_periods[later].samplers)
    }

    /// Each period's share of some `steps`, if it has any, and its samplers.
    pub(super) fn periods_over(
        &self,
        steps: Range<u64>,
    ) -> impl Iterator<Item = (Range<u64>, &[SourceSampler])> {
        let edge = move |period: usize| match period.checked_sub(1) {
            Some(later) => self.later_periods.get(later).map_or(u64::MAX, |own| own.from_step),
            None => 0,
        };
        let periods = self.period_of(steps.start)..=self.later_periods.len();
        let shares = periods.map(move |period| {
            (
                edge(period).max(steps.start)..edge(period + 1).min(steps.end),
                self.samplers_in(period),
            )
        });
        shares.take_while(|(steps, _)| !steps.is_empty())
    }

    /// Appends the spans of `sample`, none of them empty, and says what was left out of them.
    #[inline]
    pub fn spans(
        &self,
        sample: Sample,
        index: &impl ShardIndex,
        spans: &mut Vec<TokenSpan>,
    ) -> Result<LeftOut> {
        if self.too_long != TooLong::Truncate && self.is_dropped(sample, index, spans)? {
            return Ok(LeftOut::All);
        }
        self.truncated_spans(sample, index, spans).map(LeftOut::Tokens)
    }

    /// The same, whatever `--too-long` is. Gives the tokens that were cut off.
    pub fn truncated_spans(
        &self,
        sample: Sample,
        index: &impl ShardIndex,
        spans: &mut Vec<TokenSpan>,
    ) -> Result<u64> {
        let sampler = self.sampler_of(sample);
        sampler.packer.spans(sampler.pass(sample.pass, index), sample.number, spans)
    }

    /// Whether any document of the sample's group is too long. It leaves `scratch` as it was.
    fn is_dropped(
        &self,
        sample: Sample,
        index: &impl ShardIndex,
        scratch: &mut Vec<TokenSpan>,
    ) -> Result<bool> {
        let first = sample.number - sample.number % self.group_size;
        let kept = scratch.len();
        for number in first..first + self.group_size {
            let excess = self.truncated_spans(Sample { number, ..sample }, index, scratch)?;
            scratch.truncate(kept);
            if excess == 0 {
                continue;
            }
            if self.too_long == TooLong::Drop {
                return Ok(true);
            }
            let (part, document) = self.samplers[sample.source].source.stream.item(number);
            let most = self.sampler_of(sample).shape.seq_length as u64 + 1;
            let problem = format!(
                "document {document} has {} tokens, and a row holds {most}; raise --seq-length, or \
                 give --too-long truncate or drop",
                most + excess
            );
            return Err(index.error_in(part.shard, problem));
        }
        Ok(false)
    }

    /// Appends the places in the `spans` of one of a source's samples, after the first, at which a
    /// document or a shard begins.
    pub fn document_starts(
        &self,
        source: usize,
        spans: &[TokenSpan],
        index: &impl ShardIndex,
        starts: &mut Vec<usize>,
    ) -> Result<()> {
        let mut position = 0;
        let mut add_document = |tokens: Range<u64>| {
            if position > 0 {
                starts.push(position);
            }
            position += (tokens.end - tokens.start) as usize;
            Ok(())
        };
        let is_one_document = self.samplers[source].packer.has_span_per_document();
        for span in spans {
            if is_one_document {
                add_document(span.tokens.clone())?;
            } else {
                index.for_each_in(span, Unit::Document, |_, tokens| add_document(tokens))?;
            }
        }
        Ok(())
    }

    /// The steps and slots at which one pass over `source` takes any of a `document`, which is
    /// numbered within the shard of one `part` of the source.
    pub fn places_of(
        &self,
        source: usize,
        pass: u64,
        (part, document): (usize, u64),
        index: &impl ShardIndex,
    ) -> Result<Vec<(u64, u64)>> {
        let mut places = Vec::new();
        for (steps, samplers) in self.periods_over(0..self.steps) {
            let sampler = &samplers[source];
            let document = sampler.pass(pass, index).document(part, document)?;
            let mut samples =
                sampler.packer.samples_holding(sampler.pass(pass, index), &document)?;
            samples.sort_unstable();
            samples.dedup();

            let groups: Vec<_> = samples.iter().map(|sample| sample / self.group_size).collect();
            let draws = sampler.draws_of(pass, &groups).into_iter();
            for (step, group) in draws.filter_map(|nth| self.step_of(source, nth)) {
                if steps.contains(&step) {
                    // Where there are groups, a document is one sample.
                    places.push((step, group * self.group_size + samples[0] % self.group_size));
                }
            }
        }
        Ok(places)
    }

    /// By source, the passes that the plan begins.
    pub fn passes_begun(&self) -> Vec<u128> {
        let last = self.samplers_at(self.steps.saturating_sub(1)).iter();
        last.zip(self.drawn_before(self.steps))
            .map(|(last, draws)| last.passes_begun(draws))
            .collect()
    }

    /// The step that takes the `nth` draw of `source`, and its place there, if any does.
    pub fn step_of(&self, source: usize, nth: u128) -> Option<(u64, u64)> {
        let draw = self.blend.draw_of(source, nth)?;
        self.timeline.step_of(draw).filter(|&(step, _)| step < self.steps)
    }

    /// The step that takes the next sample, once so many have been used.
    pub fn step_after_consuming(&self, samples: u64) -> Option<u64> {
        self.timeline.step_of(samples.into()).map(|(step, _)| step)
    }

    /// Each source's draws before `step`, those that epochs have dropped included.
    pub fn drawn_before(&self, step: u64) -> Vec<u128> {
        self.blend.counts(step.checked_sub(1).map_or(0, |last| self.timeline.draws(last).end))
    }

    /// Whether even the sources of the draws are known only from tables.
    pub fn has_listed_blend(&self) -> bool {
        matches!(self.blend, Blend::Listed(_))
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
}

/// The samples of one step, in slots `0..len`.
pub struct StepPlan<'a> {
    plan: &'a Plan,
    pub number: u64,
    pub len: u64,
    draws: Range<u128>,
    period: usize,
}

impl StepPlan<'_> {
    pub fn sample(&self, slot: u64) -> Sample {
        let Plan { blend, group_size, .. } = self.plan;
        let (source, nth) = blend.source_of(self.draws.start + u128::from(slot / group_size));
        let (pass, group) = self.plan.samplers_in(self.period)[source].draw(nth);
        Sample { source, pass, number: group * group_size + slot % group_size, period: self.period }
    }

    /// Its targets, if its samples are windows and nothing is masked.
    pub fn window_targets(&self) -> u64 {
        let all = &self.plan.short_windows;
        let first_from = |draw: u128| all.partition_point(|short| short.draw < draw);
        let own = &all[first_from(self.draws.start)..first_from(self.draws.end)];
        let missing: u64 = own.iter().map(|short| short.missing_targets).sum();
        self.len * self.plan.seq_length_at(self.number) as u64 - missing
    }
}
