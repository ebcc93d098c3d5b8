//! What a whole plan takes from each source, by arithmetic alone.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;

use super::{Plan, SourceSampler};
use crate::base::Result;
use crate::comm::Comm;
use crate::layout::rank_counts_that_fit;
use crate::loader::run_plan::RunPlan;
use crate::settings::StepSet;

/// A plan from its first step to its last, wherever a launch starts and stops.
///
/// Skipped steps use up their samples, so they are in every figure but [`steps`](Self::steps).
/// Counts stop at `u64::MAX`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Outline {
    /// The steps that are taken.
    pub steps: u64,
    /// Those, and the skipped ones.
    pub total_steps: u64,
    /// The steps that are skipped.
    pub skip_steps: StepSet,
    /// The steps in an epoch, or `None` for an unbroken stream.
    pub steps_per_epoch: Option<u64>,
    /// The seed of the order.
    pub seed: u64,
    /// The samples in all steps.
    pub samples: u64,
    /// Their inputs, with any padding.
    pub tokens: u64,
    /// The samples that the ends of epochs drop.
    pub leftover_samples: u64,
    /// The tokens, at the end of one pass over each source, that are too few to make a sample.
    pub leftover_tokens: u64,
    /// The numbers of ranks that every step divides among with no padding.
    pub world_sizes: Vec<u64>,
    /// By name.
    pub sources: BTreeMap<String, SourceOutline>,
    /// The runs of steps between changes of weights or size.
    pub stages: Vec<StageOutline>,
    /// The samples of each source in one validation.
    pub validation_samples: BTreeMap<String, u64>,
}

/// One source, over the whole plan.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SourceOutline {
    /// What the plan takes.
    #[serde(flatten)]
    pub taken: SourceUse,
    /// The training tokens that it has.
    pub tokens_per_pass: u64,
    /// The samples that these make.
    pub samples_per_pass: u64,
    /// The tokens at the end of a pass that are too few to make a sample.
    pub leftover_tokens: u64,
    /// The first step that can hold any of its tokens for a second time.
    pub first_repeat_step: Option<u64>,
}

/// Steps with the same weights and size.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StageOutline {
    /// The first of them.
    pub from_step: u64,
    /// How many there are.
    pub steps: u64,
    /// The samples in each.
    pub global_batch_size: u64,
    /// By name, without those that give nothing.
    pub sources: BTreeMap<String, SourceUse>,
}

/// What some steps take from one source.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct SourceUse {
    /// Its samples.
    pub samples: u64,
    /// Their inputs, with any padding.
    pub tokens: u64,
    /// Their share of the steps' samples, from 0 to 1.
    pub share: f64,
    /// How many times they go through the source.
    pub passes: f64,
}

impl Outline {
    /// Every rank must call this.
    pub(crate) fn of(schedule: &mut RunPlan, comm: &dyn Comm) -> Result<Self> {
        schedule.prepare_blend(comm)?;
        let RunPlan { training: plan, validation, skip_steps, settings, .. } = schedule;
        let names = || plan.source_names().map(String::from);
        let source = |(number, taken): (usize, SourceUse)| {
            let sampler = &plan.samplers[number];
            let (samples_per_pass, before_repeats) = sampler.coverage(plan.group_size);
            let first_repeat =
                (taken.samples > 0).then(|| plan.step_of(number, before_repeats.into()));
            SourceOutline {
                taken,
                tokens_per_pass: sampler.source.tokens(),
                samples_per_pass,
                leftover_tokens: sampler.tail(),
                first_repeat_step: first_repeat.flatten().map(|(step, _)| step),
            }
        };
        let sources: BTreeMap<_, _> =
            names().zip(taken(plan, 0..plan.steps).into_iter().enumerate().map(source)).collect();
        let stages: Vec<_> = (plan.periods.over(0..plan.steps))
            .map(|(steps, period)| StageOutline {
                from_step: steps.start,
                steps: steps.end - steps.start,
                global_batch_size: period.global_batch_size,
                sources: names().zip(taken(plan, steps)).filter(|(_, it)| it.samples > 0).collect(),
            })
            .collect();
        let sizes = plan.periods.over(0..plan.steps.max(1)).map(|(_, it)| it.global_batch_size);
        let total =
            |of: fn(&SourceOutline) -> u64| sources.values().map(of).fold(0, u64::saturating_add);
        let valid = validation.iter().flat_map(|plan| plan.samples_per_pass());
        Ok(Self {
            steps: plan.steps - skip_steps.count_in(0..plan.steps),
            total_steps: plan.steps,
            skip_steps: skip_steps.clone(),
            steps_per_epoch: plan.steps_per_epoch(),
            seed: plan.seed,
            samples: total(|source| source.taken.samples),
            tokens: total(|source| source.taken.tokens),
            leftover_samples: plan.leftover_samples(plan.steps),
            leftover_tokens: total(|source| source.leftover_tokens),
            world_sizes: rank_counts_that_fit(sizes, settings),
            validation_samples: valid.collect(),
            sources,
            stages,
        })
    }
}

/// By source.
fn taken(plan: &Plan, steps: Range<u64>) -> Vec<SourceUse> {
    // Only a single source has epochs that end before the plan does.
    let dropped = u128::from(plan.leftover_samples(steps.end.saturating_sub(1)));
    let drawn = plan.drawn_before(steps.end).into_iter().zip(plan.drawn_before(steps.start));
    let samples: Vec<_> = drawn
        .map(|(after, before)| (after - before) * u128::from(plan.group_size) - dropped)
        .collect();
    let total = samples.iter().sum::<u128>().max(1) as f64;
    let narrow = |count: u128| count.try_into().unwrap_or(u64::MAX);
    let taken = |(samples, sampler): (u128, &SourceSampler)| SourceUse {
        samples: narrow(samples),
        tokens: narrow(samples * plan.seq_length as u128),
        share: samples as f64 / total,
        passes: samples as f64 / sampler.coverage(plan.group_size).0.max(1) as f64,
    };
    samples.into_iter().zip(&plan.samplers).map(taken).collect()
}
