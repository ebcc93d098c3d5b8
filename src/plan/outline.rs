//! What a whole plan takes from each source, by arithmetic alone.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;

use super::steps::Plan;
use crate::order::packing::Pack;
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
    /// The numbers of ranks that every step divides among with no padding. Under a budget any number
    /// will do, and this is empty.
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
    /// A listed blend must have its tables. The stages do not yet list their sources, since in a
    /// large plan those are nearly all of its memory.
    pub(crate) fn new(
        plan: &Plan,
        validation: Option<&Plan>,
        skip_steps: &StepSet,
        world_sizes: Vec<u64>,
    ) -> Self {
        let sources = sources_of(plan);
        let total = |count: fn(&SourceOutline) -> u64| {
            sources.values().map(count).fold(0, u64::saturating_add)
        };
        Self {
            steps: plan.steps - skip_steps.count_in(0..plan.steps),
            total_steps: plan.steps,
            skip_steps: skip_steps.clone(),
            steps_per_epoch: plan.steps_per_epoch(),
            seed: plan.seed,
            samples: total(|source| source.taken.samples),
            tokens: total(|source| source.taken.tokens),
            leftover_samples: plan.leftover_samples(plan.steps),
            leftover_tokens: total(|source| source.leftover_tokens),
            world_sizes,
            validation_samples: validation.into_iter().flat_map(Plan::samples_per_pass).collect(),
            sources,
            stages: plan
                .stages
                .over(0..plan.steps)
                .map(|(steps, stage)| StageOutline {
                    from_step: steps.start,
                    steps: steps.end - steps.start,
                    global_batch_size: stage.global_batch_size,
                    sources: BTreeMap::new(),
                })
                .collect(),
        }
    }

    pub(crate) fn list_sources_of_stages(&mut self, plan: &Plan) {
        for stage in &mut self.stages {
            let names = plan.source_names().map(String::from);
            let sources = names.zip(taken_in(plan, stage.from_step..stage.from_step + stage.steps));
            stage.sources = sources.filter(|(_, taken)| taken.samples > 0).collect();
        }
    }
}

fn sources_of(plan: &Plan) -> BTreeMap<String, SourceOutline> {
    let mut sources = BTreeMap::new();
    for (number, taken) in taken_in(plan, 0..plan.steps).into_iter().enumerate() {
        let sampler = &plan.samplers[number];
        let first_repeat = if taken.samples > 0 {
            plan.step_of(number, sampler.draws_before_repeats.into())
        } else {
            None
        };
        let outline = SourceOutline {
            taken,
            tokens_per_pass: sampler.source.tokens(),
            samples_per_pass: sampler.samples_per_epoch,
            leftover_tokens: sampler.packer.tail(),
            first_repeat_step: first_repeat.map(|(step, _)| step),
        };
        sources.insert(sampler.source.name.clone(), outline);
    }
    sources
}

/// By source.
fn taken_in(plan: &Plan, steps: Range<u64>) -> Vec<SourceUse> {
    // Only a single source has epochs that end before the plan does.
    let dropped = u128::from(plan.leftover_samples(steps.end.saturating_sub(1)));
    let drawn = plan.drawn_before(steps.end).into_iter().zip(plan.drawn_before(steps.start));
    let samples: Vec<_> = drawn
        .map(|(after, before)| (after - before) * u128::from(plan.group_size) - dropped)
        .collect();

    let total = samples.iter().sum::<u128>().max(1) as f64;
    let narrow = |count: u128| count.try_into().unwrap_or(u64::MAX);
    let by_source = samples.into_iter().zip(&plan.samplers);
    by_source
        .map(|(samples, sampler)| SourceUse {
            samples: narrow(samples),
            tokens: narrow(samples * plan.seq_length as u128),
            share: samples as f64 / total,
            passes: samples as f64 / sampler.samples_per_epoch.max(1) as f64,
        })
        .collect()
}
