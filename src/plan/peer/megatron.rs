//! The sizes that Megatron's dataset builder chooses. The length of the run decides them, and
//! they decide the order.

use super::order::{MegatronOrder, MegatronRun, PlanOrder};
use crate::base::message::first_few;
use crate::base::{Error, Result};
use crate::order::packing::{ListedWindows, Packer};
use crate::order::peers::{self, Gpt, normalised};
use crate::plan::blend::{Blend, ListedBlend};
use crate::plan::steps::Plan;
use crate::plan::timeline::Timeline;
use crate::settings::Settings;

impl Plan {
    /// Replaces the samplers and the blend with Megatron's, and gives the length of its dataset.
    /// Every source must have tokens.
    pub(in crate::plan) fn follow_megatron(
        &mut self,
        settings: &Settings,
        saved_shift: Option<u64>,
    ) -> Result<u64> {
        if self.seed > u32::MAX.into() {
            return Err(Error::settings(format!(
                "--seed is {}; under --order megatron it must be below 2^32, as in Megatron",
                self.seed
            )));
        }
        let run = self.megatron_run(settings, saved_shift);
        let megatron = match run.samples {
            Some(samples) if run.has_weights => self.blend_by_weight(run, samples),
            _ if self.samplers.len() > 1 => self.blend_by_size(run),
            samples => MegatronOrder {
                run,
                datasets: vec![self.dataset(0, samples)],
                blend: None,
                has_tables: false,
            },
        };
        let len = megatron.blend.as_ref().map_or(megatron.datasets[0].samples, |(_, len)| *len);
        self.adopt(megatron);
        if let Some(samples) = run.samples {
            self.timeline = Timeline::stream(&self.stages, 1, run.shift);
            self.steps = self.step_after_consuming(samples.min(len)).unwrap_or(0);
        }
        Ok(len)
    }

    /// Logs what Megatron's order does that its user may not expect.
    pub(in crate::plan) fn warn_of_peer_order(&self, settings: &Settings) {
        let Some(run) = self.order.megatron_run() else { return };
        if run.samples.and_then(|samples| self.step_after_consuming(samples)) > Some(self.steps) {
            log::warn!(
                "with no weights --order megatron goes through the data only once, so the run ends \
                 early, after {} steps; give weights to go on",
                self.steps
            );
        }
        if settings.source.len() > 1 {
            let names = first_few(self.source_names());
            log::info!("Megatron's blend lists the sources by name, not as the file does: {names}");
        }
    }

    fn megatron_run(&self, settings: &Settings, saved_shift: Option<u64>) -> MegatronRun {
        let samples_in =
            |steps| u64::try_from(self.timeline.draws(steps).start).unwrap_or(u64::MAX);
        let start = settings.consumed_samples.and_then(|used| self.timeline.step_of(used.into()));
        let is_named_mixture = self.samplers.len() > 1 && settings.source.len() > 1;
        let has_a_weight = self.samplers.iter().any(|sampler| sampler.source.weight.is_some());
        MegatronRun {
            samples: settings.train_samples.or(settings.train_iters.map(samples_in)),
            has_weights: is_named_mixture || has_a_weight,
            shift: saved_shift.or(start.map(|(_, into_step)| into_step)).unwrap_or(0),
            surplus_bits: settings.megatron_surplus().map(f64::to_bits),
        }
    }

    fn blend_by_weight(&self, run: MegatronRun, samples: u64) -> MegatronOrder {
        let given = self.samplers.iter().map(|sampler| sampler.source.weight.unwrap_or(1.0));
        let weights = normalised(&given.collect::<Vec<_>>());
        let mut datasets = Vec::new();
        let mut len = 0u64;
        for (source, weight) in weights.iter().enumerate() {
            let quota = (samples as f64 * weight).ceil();
            datasets
                .push(self.dataset(source, Some((quota * (1.0 + run.surplus())).ceil() as u64)));
            len = len.saturating_add(quota as u64);
        }
        let blend = peers::Blend {
            // Megatron divides by the sum twice, which can move the last bit.
            weights: normalised(&weights),
            sizes: datasets.iter().map(|dataset| dataset.samples).collect(),
            is_exhaustive: false,
        };
        MegatronOrder { run, datasets, blend: Some((blend, len)), has_tables: false }
    }

    fn blend_by_size(&self, run: MegatronRun) -> MegatronOrder {
        let sources = 0..self.samplers.len();
        let datasets: Vec<_> = sources.map(|source| self.dataset(source, None)).collect();
        let sizes: Vec<_> = datasets.iter().map(|dataset| dataset.samples).collect();
        let total = sizes.iter().copied().fold(0, u64::saturating_add);
        let weights = normalised(&sizes.iter().map(|&size| size as f64).collect::<Vec<_>>());
        let blend = peers::Blend { weights, sizes, is_exhaustive: run.samples.is_none() };
        let len = run.samples.map_or(total, |samples| samples.min(total));
        MegatronOrder { run, datasets, blend: Some((blend, len)), has_tables: false }
    }

    /// The dataset that `source` makes when it is `asked` for so many samples, or for one epoch.
    fn dataset(&self, source: usize, asked: Option<u64>) -> Gpt {
        let stream = &self.samplers[source].source.stream;
        Gpt::new(stream.tokens(), stream.items(), self.seq_length_at(0) as u64, asked)
    }

    /// Megatron shuffles all of a dataset's epochs together, so they are one pass here.
    fn adopt(&mut self, megatron: MegatronOrder) {
        let seq_length = self.seq_length_at(0) as u64;
        for (sampler, dataset) in self.samplers.iter_mut().zip(&megatron.datasets) {
            sampler.packer = Packer::Listed(ListedWindows {
                seq_length,
                samples: dataset.samples,
                tail: dataset.tail,
                sequences: Default::default(),
                starts: Default::default(),
            });
            sampler.tail = dataset.tail;
            sampler.groups = dataset.samples;
            sampler.pass_len = dataset.samples;
            sampler.samples_per_epoch = dataset.samples_per_epoch;
            sampler.draws_before_repeats = dataset.before_repeats();
        }
        if megatron.blend.is_some() {
            self.blend = Blend::Listed(ListedBlend {
                source_count: self.samplers.len(),
                sources: Default::default(),
                nths: Default::default(),
            });
        }
        self.order = PlanOrder::Megatron(Box::new(megatron));
    }
}
