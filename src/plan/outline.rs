//! What a whole plan takes from each source, by arithmetic alone.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::Serialize;

use super::course::Retirement;
use super::steps::Plan;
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
    /// The sum of the sources' [`leftover_tokens`](SourceOutline::leftover_tokens).
    pub leftover_tokens: u64,
    /// The numbers of ranks that every step divides among with no padding. Under a budget any number
    /// will do, and this is empty.
    pub world_sizes: Vec<u64>,
    /// By name.
    pub sources: BTreeMap<String, SourceOutline>,
    /// The runs of steps between changes of weights, size or length. A retirement is one.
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
    /// The samples of one pass, before any are cut into shorter rows.
    pub samples_per_pass: u64,
    /// The tokens at the end of a pass that are too few to make a sample, and those of windows that
    /// a change of length leaves unfinished.
    pub leftover_tokens: u64,
    /// The part of `leftover_tokens` that changes of length leave unfinished.
    pub leftover_at_changes: u64,
    /// The first step after it has given its `max_epochs`, if the plan goes on.
    pub retired_from_step: Option<u64>,
    /// The first step that can hold any of its tokens for a second time.
    pub first_repeat_step: Option<u64>,
}

/// Steps with the same weights, size and length.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StageOutline {
    /// The first of them.
    pub from_step: u64,
    /// How many there are.
    pub steps: u64,
    /// The samples in each.
    pub global_batch_size: u64,
    /// The inputs of each of those.
    pub seq_length: usize,
    /// Whether its length starts a new pass of every source.
    pub starts_new_pass: bool,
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
            stages: stages_of(plan),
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

fn stages_of(plan: &Plan) -> Vec<StageOutline> {
    let mut starts: BTreeSet<_> = plan.stages.all().iter().map(|stage| stage.from_step).collect();
    starts.extend(plan.retirements.iter().flatten().map(|retired| retired.first_step_without()));
    starts.retain(|&step| step < plan.steps);
    let ends = starts.iter().skip(1).chain([&plan.steps]);
    let stage_of = |(&from_step, end): (&u64, &u64)| StageOutline {
        from_step,
        steps: end - from_step,
        global_batch_size: plan.stages.at(from_step).global_batch_size,
        seq_length: plan.seq_length_at(from_step),
        starts_new_pass: plan.starts_new_pass_at(from_step),
        sources: BTreeMap::new(),
    };
    starts.iter().zip(ends).map(stage_of).collect()
}

fn sources_of(plan: &Plan) -> BTreeMap<String, SourceOutline> {
    let mut sources = BTreeMap::new();
    for (number, taken) in taken_in(plan, 0..plan.steps).into_iter().enumerate() {
        let periods = || plan.periods_over(0..plan.steps).map(|(steps, all)| (steps, &all[number]));
        let first_repeat_step = periods().filter(|_| taken.samples > 0).find_map(|(steps, own)| {
            let (step, _) = plan.step_of(number, own.first_repeat())?;
            steps.contains(&step).then_some(step)
        });
        let leftover_at_changes = periods().map(|(_, own)| own.start.leftover).sum();
        let first = &plan.samplers[number];
        let outline = SourceOutline {
            taken,
            tokens_per_pass: first.source.tokens(),
            samples_per_pass: first.samples_per_epoch,
            leftover_tokens: first.tail + leftover_at_changes,
            leftover_at_changes,
            retired_from_step: plan.retirements[number].map(Retirement::first_step_without),
            first_repeat_step,
        };
        sources.insert(first.source.name.clone(), outline);
    }
    sources
}

/// By source.
fn taken_in(plan: &Plan, steps: Range<u64>) -> Vec<SourceUse> {
    // Only a single source has epochs that end before the plan does, and it has only one period.
    let dropped = u128::from(plan.leftover_samples(steps.end.saturating_sub(1)));
    let narrow = |count: u128| count.try_into().unwrap_or(u64::MAX);
    let mut uses =
        vec![SourceUse { samples: 0, tokens: 0, share: 0.0, passes: 0.0 }; plan.samplers.len()];
    let mut total = 0.0;
    for (steps, samplers) in plan.periods_over(steps) {
        let drawn = plan.drawn_before(steps.end).into_iter().zip(plan.drawn_before(steps.start));
        for ((taken, sampler), (after, before)) in uses.iter_mut().zip(samplers).zip(drawn) {
            let samples = (after - before) * u128::from(plan.group_size) - dropped;
            let tokens = samples * sampler.shape.seq_length as u128;
            taken.samples = taken.samples.saturating_add(narrow(samples));
            taken.tokens = taken.tokens.saturating_add(narrow(tokens));
            taken.passes += sampler.passes_in(samples);
            taken.share += samples as f64;
            total += samples as f64;
        }
    }
    for taken in &mut uses {
        taken.share /= f64::max(total, 1.0);
    }
    uses
}

impl Plan {
    /// How many times the steps before `step` go through each source.
    pub fn passes_before(&self, step: u64) -> Vec<f64> {
        taken_in(self, 0..step).iter().map(|taken| taken.passes).collect()
    }
}
