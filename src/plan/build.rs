//! Putting a plan together, and refusing one that the data cannot fill.

use std::sync::Arc;

use super::{Blend, Plan, ResolvedStages, SourceSampler, Timeline};
use crate::base::message::first_few;
use crate::base::{Error, Result};
use crate::catalogue::Source;
use crate::settings::{Order, Packing, Settings};

impl Plan {
    /// `shift` is a saved [`MegatronRun::shift`](super::MegatronRun::shift), if there is one.
    pub fn training(
        settings: &Settings,
        seed: u64,
        sources: &[Arc<Source>],
        shift: Option<u64>,
    ) -> Result<Self> {
        let periods = ResolvedStages::of_training(settings, sources)?;
        let sizes = periods
            .all()
            .iter()
            .map(|it| (it.from_step, it.global_batch_size / settings.group_size));
        let timeline = Timeline::stream(sizes, 0);
        let mut plan = Self {
            steps: settings.train_iters.unwrap_or(0),
            seed,
            seq_length: settings.seq_length,
            group_size: settings.group_size,
            samplers: sources
                .iter()
                .map(|source| SourceSampler::training(settings, seed, source))
                .collect(),
            megatron: None,
            ready: 0..u64::MAX,
            blend: Blend::weighted(&periods, &timeline),
            timeline,
            periods,
            short_draws: Vec::new(),
        };
        if settings.train_iters == Some(0) {
            return Ok(plan);
        }
        let pass_len = match settings.order {
            Order::Megatron => plan.follow_megatron(settings, shift)?,
            _ => plan.samplers[0].pass_len,
        };
        if !settings.is_stream() {
            plan.cut_into_epochs(settings, pass_len)?;
        }
        plan.check_has_samples(settings)?;
        plan.await_tables(settings.order)?;
        Ok(plan)
    }

    /// One pass over each source in turn.
    pub fn validation(settings: &Settings, seed: u64, sources: &[Arc<Source>]) -> Result<Self> {
        let samplers: Vec<_> =
            sources.iter().map(|it| SourceSampler::validation(settings, seed, it)).collect();
        let pass_len = samplers.iter().map(|it| it.pass_len).fold(0, u64::saturating_add);
        if pass_len == 0 || sources.iter().all(|source| source.tokens() < 2) {
            return Err(nothing_to_validate(settings, sources));
        }
        let blend = Blend::in_turn(samplers.iter().map(|it| it.pass_len));
        let short_draw = |(source, sampler): (usize, &SourceSampler)| {
            let draw = blend.draw_of(source, sampler.position_of_short()?.into())?;
            Some((draw, settings.seq_length as u64 - sampler.tail()))
        };
        let size = settings.global_batch_size / settings.group_size;
        Ok(Self {
            steps: pass_len.div_ceil(size),
            seed,
            seq_length: settings.seq_length,
            group_size: settings.group_size,
            periods: ResolvedStages::constant(settings.global_batch_size),
            megatron: None,
            ready: 0..u64::MAX,
            timeline: Timeline::Epochs { size, pass_len, pads: true },
            short_draws: samplers.iter().enumerate().filter_map(short_draw).collect(),
            samplers,
            blend,
        })
    }

    fn cut_into_epochs(&mut self, settings: &Settings, pass_len: u64) -> Result<()> {
        let Settings { global_batch_size, group_size, seq_length, no_drop_last: pads, .. } =
            *settings;
        let (size, epochs) = (global_batch_size / group_size, settings.epochs.unwrap_or(1));
        if pass_len == 0 {
            return Err(no_samples(settings, &self.samplers));
        } else if pass_len < size && !pads {
            return Err(Error::settings(format!(
                "the training data is smaller than one step: it has {} samples of {seq_length} \
                 tokens, and a step takes {global_batch_size}; lower --global-batch-size or \
                 --seq-length, or pad the step with --no-drop-last",
                pass_len * group_size
            )));
        }
        self.timeline = Timeline::Epochs { size, pass_len, pads };
        let steps = self.steps_per_epoch().and_then(|steps| steps.checked_mul(epochs));
        self.steps = steps.ok_or_else(|| {
            Error::settings(format!("--epochs {epochs} makes more than 2^64 steps; lower it"))
        })?;
        Ok(())
    }

    /// A source may be empty for as long as its weight is 0.
    fn check_has_samples(&self, settings: &Settings) -> Result<()> {
        let is_drawn =
            |source: usize| self.periods.over(0..self.steps).any(|(_, it)| it.weights[source] > 0);
        match self
            .samplers
            .iter()
            .enumerate()
            .find(|&(source, it)| it.pass_len == 0 && is_drawn(source))
        {
            Some(_) if self.samplers.len() == 1 => Err(no_samples(settings, &self.samplers)),
            Some((_, empty)) => Err(no_samples_in(settings, empty)),
            None => Ok(()),
        }
    }
}

pub(super) fn no_samples_in(settings: &Settings, empty: &SourceSampler) -> Error {
    no_samples(settings, std::slice::from_ref(empty))
        .context(format!("source {}", empty.source.name))
}

fn no_samples(settings: &Settings, samplers: &[SourceSampler]) -> Error {
    let tokens = first_few(samplers.iter().map(|sampler| sampler.source.tokens()));
    Error::settings(match settings.packing {
        Packing::Documents => {
            "the training data has no documents; check its paths and any --split".to_owned()
        }
        _ => format!(
            "the training data is smaller than one step: it has {tokens} tokens, and even one \
             sample takes {}; lower --seq-length or add data",
            settings.seq_length + 1
        ),
    })
}

fn nothing_to_validate(settings: &Settings, sources: &[Arc<Source>]) -> Error {
    let advice = match settings.split {
        Some(split) if split.has_validation() => {
            format!("give it a larger share than --split {split} does")
        }
        _ => "check --valid-data-path".to_owned(),
    };
    let tokens = first_few(sources.iter().map(|source| source.tokens()));
    Error::settings(format!(
        "the validation data is empty: it has no targets, since it holds {tokens} tokens and one \
         target takes 2; {advice}"
    ))
}
