//! The small value that resumes a run: a step number, and enough of the plan to recognise its past.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use serde::{Deserialize, Deserializer, Serialize, de};

use super::{MegatronRun, Plan, Remainder};
use crate::base::message::{first_few, name_of};
use crate::base::{Error, Result};
use crate::catalogue::Identity;
use crate::order;
use crate::settings::{Order, Packing, Settings, StepSet};

const VERSION: u32 = 1;

/// Where a run stands. Store it with any `serde` format; as JSON it is some 400 bytes, and grows
/// with the sources and stages.
///
/// It names no rank, path or micro-batch size, so it resumes on any layout and after the data has
/// been moved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    #[serde(deserialize_with = "known_version::<VERSION, _>")]
    version: u32,
    #[serde(deserialize_with = "known_version::<{ order::VERSION }, _>")]
    order_version: u32,
    step: u64,
    seed: u64,
    seq_length: usize,
    order: Order,
    packing: Packing,
    group_size: u64,
    remainder: Remainder,
    /// Those before `step`.
    stages: Vec<PastStage>,
    /// Those that have had a weight.
    sources: BTreeMap<String, Identity>,
    /// Past and future.
    pub(crate) skip_steps: StepSet,
    pub(crate) megatron: Option<MegatronRun>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct PastStage {
    from_step: u64,
    global_batch_size: u64,
    /// The positive ones, as integers; `None` if they are the last stage's.
    weights: Option<BTreeMap<String, u64>>,
}

impl State {
    pub(crate) fn new(step: u64, settings: &Settings, plan: &Plan, skip_steps: &StepSet) -> Self {
        let (mut stages, mut sources, mut last) = (Vec::new(), BTreeMap::new(), None);
        for (_, period) in plan.periods.over(0..step) {
            let drawn =
                plan.samplers.iter().zip(&*period.weights).filter(|&(_, &weight)| weight > 0);
            let weights = (last.replace(&period.weights) != Some(&period.weights)).then(|| {
                sources.extend(
                    drawn
                        .clone()
                        .map(|(it, _)| (it.source.name.clone(), it.source.identity.clone())),
                );
                drawn.map(|(it, &weight)| (it.source.name.clone(), weight)).collect()
            });
            stages.push(PastStage {
                from_step: period.from_step,
                global_batch_size: period.global_batch_size,
                weights,
            });
        }
        Self {
            version: VERSION,
            order_version: order::VERSION,
            step,
            seed: plan.seed,
            seq_length: settings.seq_length,
            order: settings.order,
            packing: settings.packing,
            group_size: settings.group_size,
            remainder: plan.remainder(),
            stages,
            sources,
            skip_steps: skip_steps.clone(),
            megatron: plan.megatron,
        }
    }

    /// The step that a resumed run takes first, unless it is skipped.
    pub fn step(&self) -> u64 {
        self.step
    }

    /// The seed of the run.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The data of the sources that have had a weight.
    pub(crate) fn identities(&self) -> impl Iterator<Item = &Identity> {
        self.sources.values()
    }

    /// Checks that `plan` holds the same samples in every step before this state's. What it does
    /// from there on is free.
    pub(crate) fn check_same_past(&self, settings: &Settings, plan: &Plan) -> Result<()> {
        let ours = Self::new(self.step, settings, plan, &settings.skip_steps);
        let mut found = Differences::default();
        found.compare("--seq-length", self.seq_length, ours.seq_length);
        found.compare("--order", name_of(&self.order), name_of(&ours.order));
        found.compare("--packing", name_of(&self.packing), name_of(&ours.packing));
        found.compare("--group-size", self.group_size, ours.group_size);
        if ours.order != Order::Sequential || ours.packing == Packing::ShuffledDocuments {
            found.compare("--seed", self.seed, ours.seed);
        }
        if let Some((saved, ours)) = self.megatron.zip(ours.megatron) {
            found.compare(
                "the length of the run, on which Megatron's order depends,",
                length_of(saved),
                length_of(ours),
            );
            found.compare("the blend", blend_of(saved), blend_of(ours));
        } else if has_met_a_remainder(plan, self.step) {
            found.compare("the end of a pass", describe(self.remainder), describe(ours.remainder));
        }
        self.compare_stages(&ours, &mut found);
        for (name, saved) in &self.sources {
            let data = format!(
                "the training data of source {name} (--data-path, --split, --dtype, --field)"
            );
            found.compare(&data, saved, ours.sources.get(name).unwrap_or(saved));
        }
        let mut taken = self.skip_steps.gaps_in(0..self.step);
        if let Some(steps) = taken.find(|taken| ours.skip_steps.count_in(taken.clone()) > 0) {
            let step = ours.skip_steps.first_from(steps.start);
            found.compare(&format!("step {step}"), "taken", "in --skip-steps");
        }

        if found.0.is_empty() || self.step == 0 {
            return Ok(());
        }
        Err(Error::settings(format!(
            "cannot resume at step {0}, since the steps before it would have held other samples: \
             {1}; use the saved settings and data, with any change in a stage from step {0} on, or \
             start afresh",
            self.step,
            first_few(found.0)
        )))
    }

    /// Notes the first step at which the size differs, and the first at which the weights do.
    fn compare_stages(&self, ours: &Self, found: &mut Differences) {
        let starts: BTreeSet<_> =
            self.stages.iter().chain(&ours.stages).map(|it| it.from_step).collect();
        let from = |step| if step == 0 { String::new() } else { format!("from step {step}, ") };
        if let Some(&step) = starts.iter().find(|&&step| self.size_at(step) != ours.size_at(step)) {
            found.compare(
                &format!("{}--global-batch-size", from(step)),
                self.size_at(step),
                ours.size_at(step),
            );
        }
        if let Some(&step) =
            starts.iter().find(|&&step| self.weights_at(step) != ours.weights_at(step))
        {
            let (saved, ours) = (self.weights_at(step), ours.weights_at(step));
            let names: BTreeSet<_> = saved.iter().chain(&ours).flat_map(|it| it.keys()).collect();
            let changed: Vec<_> =
                names.into_iter().filter(|name| share(saved, name) != share(ours, name)).collect();
            let shares = |weights| {
                first_few(changed.iter().map(|name| format!("{name} = {}", share(weights, name))))
            };
            found.0.push(format!(
                "{}the weights gave the shares {} and now give {}",
                from(step),
                shares(saved),
                shares(ours)
            ));
        }
    }

    fn size_at(&self, step: u64) -> u64 {
        self.stages_up_to(step).last().map_or(0, |stage| stage.global_batch_size)
    }

    fn weights_at(&self, step: u64) -> Option<&BTreeMap<String, u64>> {
        self.stages_up_to(step).iter().rev().find_map(|stage| stage.weights.as_ref())
    }

    fn stages_up_to(&self, step: u64) -> &[PastStage] {
        &self.stages[..self.stages.partition_point(|stage| stage.from_step <= step)]
    }
}

#[derive(Default)]
struct Differences(Vec<String>);

impl Differences {
    fn compare<T: Display + PartialEq>(&mut self, name: &str, saved: T, ours: T) {
        if saved != ours {
            self.0.push(format!("{name} was {saved} and is now {ours}"));
        }
    }
}

/// Until a pass fails to fill a step, epochs and an unbroken stream are the same.
fn has_met_a_remainder(plan: &Plan, steps: u64) -> bool {
    let first = plan.periods.at(0);
    let size = first.global_batch_size / plan.group_size;
    let mut drawn = plan.samplers.iter().zip(&*first.weights).filter(|&(_, &weight)| weight > 0);
    drawn.any(|(sampler, _)| {
        !sampler.pass_len.is_multiple_of(size) && steps > sampler.pass_len / size
    })
}

fn share(weights: Option<&BTreeMap<String, u64>>, source: &str) -> f32 {
    let share = |all: &BTreeMap<String, u64>| {
        Some(*all.get(source)? as f64 / all.values().map(|&it| it as f64).sum::<f64>())
    };
    weights.and_then(share).unwrap_or(0.0) as f32
}

fn length_of(run: MegatronRun) -> String {
    run.samples.map_or("one epoch".to_owned(), |samples| {
        format!("{samples} samples (--train-iters, --train-samples)")
    })
}

fn blend_of(run: MegatronRun) -> &'static str {
    if run.has_weights { "by weight" } else { "by size" }
}

fn describe(remainder: Remainder) -> &'static str {
    match remainder {
        Remainder::Drop => "dropped (--epochs)",
        Remainder::Pad => "padded (--no-drop-last)",
        Remainder::Carry => "carried on (--train-iters)",
    }
}

/// Reads a version number, and refuses any but `KNOWN`.
pub(crate) fn known_version<'de, const KNOWN: u32, D: Deserializer<'de>>(
    input: D,
) -> Result<u32, D::Error> {
    match u32::deserialize(input)? {
        found if found == KNOWN => Ok(found),
        found => Err(de::Error::custom(format!(
            "it has format version {found}, but this release reads version {KNOWN}; if a newer \
             pretrain_loader wrote it, upgrade"
        ))),
    }
}
