//! The sizes that Megatron's dataset builder chooses. The length of the run decides them, and
//! they decide the order.

use serde::{Deserialize, Serialize};

use super::build::no_samples_in;
use super::{Blend, Plan, SourceSampler, Timeline};
use crate::base::{Error, Result};
use crate::order::peers::{self, Gpt, normalised};
use crate::settings::Settings;

/// Megatron asks each dataset of a blend for this much more than its share.
const SURPLUS: f64 = 0.005;

/// What, besides the seed and the data, a Megatron order depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MegatronRun {
    /// The samples in the run, or `None` for one epoch.
    pub samples: Option<u64>,
    pub has_weights: bool,
    /// How far into a step `--consumed-samples` fell. Every step begins that much later.
    pub shift: u64,
}

impl Plan {
    /// Replaces the samplers and the blend with Megatron's, and gives the length of its dataset.
    pub(super) fn follow_megatron(
        &mut self,
        settings: &Settings,
        shift: Option<u64>,
    ) -> Result<u64> {
        if self.seed > u32::MAX.into() {
            let problem = format!(
                "--seed is {}; under --order megatron it must be below 2^32, as in Megatron",
                self.seed
            );
            return Err(Error::settings(problem));
        }
        if let Some(empty) = self.samplers.iter().find(|sampler| sampler.source.tokens() == 0) {
            return Err(no_samples_in(settings, empty));
        }
        let in_iters = |iters| u64::try_from(self.timeline.draws(iters).start).unwrap_or(u64::MAX);
        let samples = settings.train_samples.or(settings.train_iters.map(in_iters));
        let consumed = settings.consumed_samples.and_then(|it| self.timeline.step_of(it.into()));
        let shift = shift.or(consumed.map(|(_, into_step)| into_step)).unwrap_or(0);
        let is_named_mixture = self.samplers.len() > 1 && settings.source.len() > 1;
        let has_weights =
            is_named_mixture || self.samplers.iter().any(|it| it.source.weight.is_some());
        self.megatron = Some(MegatronRun { samples, has_weights, shift });

        let len = match (samples, has_weights) {
            (Some(samples), true) => self.blend_by_weight(samples),
            _ if self.samplers.len() > 1 => self.blend_by_size(samples),
            _ => self.ask_for([samples].into_iter())[0],
        };
        if let Some(samples) = samples {
            let sizes = self.periods.all().iter().map(|it| (it.from_step, it.global_batch_size));
            self.timeline = Timeline::stream(sizes, shift);
            self.steps = self.step_after_consuming(samples.min(len)).unwrap_or(0);
        }
        Ok(len)
    }

    /// The step that takes the next sample, once so many have been used.
    pub fn step_after_consuming(&self, samples: u64) -> Option<u64> {
        self.timeline.step_of(samples.into()).map(|(step, _)| step)
    }

    fn blend_by_weight(&mut self, samples: u64) -> u64 {
        let given: Vec<_> =
            self.samplers.iter().map(|it| it.source.weight.unwrap_or(1.0)).collect();
        let weights = normalised(&given);
        let quotas: Vec<_> =
            weights.iter().map(|weight| (samples as f64 * weight).ceil()).collect();
        let sizes =
            self.ask_for(quotas.iter().map(|quota| Some((quota * (1.0 + SURPLUS)).ceil() as u64)));
        let len = quotas.iter().map(|&quota| quota as u64).fold(0, u64::saturating_add);
        // Megatron divides by the sum twice, which can move the last bit.
        self.set_blend(
            peers::Blend { weights: normalised(&weights), sizes, is_exhaustive: false },
            len,
        )
    }

    fn blend_by_size(&mut self, samples: Option<u64>) -> u64 {
        let sizes = self.ask_for(std::iter::repeat(None));
        let total = sizes.iter().copied().fold(0, u64::saturating_add);
        let weights = normalised(&sizes.iter().map(|&size| size as f64).collect::<Vec<_>>());
        let recipe = peers::Blend { weights, sizes, is_exhaustive: samples.is_none() };
        self.set_blend(recipe, samples.map_or(total, |samples| samples.min(total)))
    }

    /// Makes each source a dataset that is asked for so many samples, and gives their lengths.
    fn ask_for(&mut self, requests: impl Iterator<Item = Option<u64>>) -> Vec<u64> {
        for (sampler, asked) in self.samplers.iter_mut().zip(requests) {
            let source = &sampler.source;
            *sampler = SourceSampler::megatron(
                source,
                Gpt::new(source.tokens(), source.items(), self.seq_length as u64, asked),
            );
        }
        self.samplers.iter().map(|sampler| sampler.pass_len).collect()
    }

    fn set_blend(&mut self, recipe: peers::Blend, len: u64) -> u64 {
        self.blend =
            Blend::Megatron { recipe, len, sources: Default::default(), nths: Default::default() };
        len
    }
}
