//! The small value that resumes a run: a step number, and enough of the plan to recognise its past.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::course::Retirement;
use super::masking::Masking;
use super::peer::order::MegatronRun;
use super::source::Identity;
use super::stages::Shape;
use super::steps::Plan;
use super::timeline::Remainder;
use crate::base::version::known_version;
use crate::order::packing::Packing;
use crate::order::{self, Order};
use crate::settings::{Settings, StepSet, TooLong};

/// The newest. A plan that uses nothing new since version 1 keeps writing that, and the release that
/// knows only version 1 refuses the others.
const VERSION: u32 = 2;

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
    pub(super) step: u64,
    pub(super) seed: u64,
    pub(super) seq_length: usize,
    pub(super) order: Order,
    pub(super) packing: Packing,
    pub(super) group_size: u64,
    pub(super) remainder: Remainder,
    /// Those before `step`.
    pub(super) stages: Vec<PastStage>,
    /// Those that have had a weight.
    pub(super) sources: BTreeMap<String, Identity>,
    /// Past and future.
    pub(crate) skip_steps: StepSet,
    pub(super) megatron: Option<MegatronRun>,
    /// Of those sources that have any. States that were saved before this key existed lack it, and
    /// a release that does not know it loses only this check.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) scanned_documents: BTreeMap<String, String>,
    /// `None` for the default. Since version 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) too_long: Option<TooLong>,
    /// Of those `sources` that have one. Since version 2, as are the next two.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) fractions: BTreeMap<String, String>,
    /// Those before `step`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) retired: BTreeMap<String, Retirement>,
    #[serde(default, skip_serializing_if = "Masking::is_none")]
    pub(crate) masking: Masking,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PastStage {
    pub(super) from_step: u64,
    pub(super) global_batch_size: u64,
    /// The positive ones, as integers; `None` if they are the last stage's.
    pub(super) weights: Option<BTreeMap<String, u64>>,
    /// `None` for the plan's own, as is the next. Since version 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    seq_length: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    window: Option<usize>,
}

impl State {
    pub(crate) fn new(step: u64, settings: &Settings, plan: &Plan, skip_steps: &StepSet) -> Self {
        let mut stages = Vec::new();
        let mut sources = BTreeMap::new();
        let mut scanned_documents = BTreeMap::new();
        let mut last_weights = None;
        let unless_plans_own = |length| (length != settings.seq_length).then_some(length);
        for (_, stage) in plan.stages.over(0..step) {
            let mut weights = None;
            if last_weights != Some(&stage.weights) {
                last_weights = Some(&stage.weights);
                let by_name = weights.insert(BTreeMap::new());
                for (sampler, &weight) in plan.samplers.iter().zip(&*stage.weights) {
                    if weight > 0 {
                        if let Some(hash) = &sampler.source.scanned_documents {
                            scanned_documents.insert(sampler.source.name.clone(), hash.clone());
                        }
                        by_name.insert(sampler.source.name.clone(), weight);
                        sources
                            .insert(sampler.source.name.clone(), sampler.source.identity.clone());
                    }
                }
            }
            stages.push(PastStage {
                from_step: stage.from_step,
                global_batch_size: stage.global_batch_size,
                weights,
                seq_length: unless_plans_own(stage.shape.seq_length),
                window: unless_plans_own(stage.shape.window),
            });
        }
        let fraction_of =
            |name: &String| Some((name.clone(), settings.fraction_of(name)?.to_string()));
        let retirements = plan.source_names().zip(&plan.retirements);
        let retired = retirements.filter_map(|(name, retirement)| {
            Some((name.to_owned(), retirement.filter(|retirement| retirement.step < step)?))
        });
        Self {
            version: if settings.uses_version_2_features() { 2 } else { 1 },
            order_version: order::VERSION,
            step,
            seed: plan.seed,
            seq_length: settings.seq_length,
            order: settings.order,
            packing: settings.packing,
            group_size: settings.group_size,
            remainder: plan.remainder(),
            stages,
            fractions: sources.keys().filter_map(fraction_of).collect(),
            retired: retired.collect(),
            masking: Masking::default(),
            sources,
            skip_steps: skip_steps.clone(),
            megatron: plan.order.megatron_run(),
            scanned_documents,
            too_long: Some(settings.too_long).filter(|&way| way != TooLong::Truncate),
        }
    }

    pub(crate) fn with_masking(self, masking: &Masking) -> Self {
        Self { masking: masking.before(self.step), ..self }
    }

    pub(super) fn shape_of(&self, stage: Option<&PastStage>) -> Shape {
        Shape {
            seq_length: stage.and_then(|stage| stage.seq_length).unwrap_or(self.seq_length),
            window: stage.and_then(|stage| stage.window).unwrap_or(self.seq_length),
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
}
