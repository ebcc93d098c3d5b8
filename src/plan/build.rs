//! Putting a plan together, and refusing one that the data cannot fill.

use std::sync::Arc;

use super::blend::Blend;
use super::course::Course;
use super::peer::order::PlanOrder;
use super::source::Source;
use super::source_sampler::{Run, SourceSampler};
use super::stages::ResolvedStages;
use super::steps::{Plan, ShortWindow};
use super::timeline::Timeline;
use crate::base::message::first_few;
use crate::base::{Error, Result};
use crate::order::Order;
use crate::settings::Settings;

impl Plan {
    /// `shift` is the one that a saved state has for Megatron's order, if any.
    pub fn training(
        settings: &Settings,
        seed: u64,
        sources: &[Arc<Source>],
        shift: Option<u64>,
    ) -> Result<Self> {
        let stages = ResolvedStages::of_training(settings, sources)?;
        let timeline = Timeline::stream(&stages, settings.group_size, 0);
        let run = Run::new(settings, seed);
        let sampler_of = |source| SourceSampler::training(run, source, stages.at(0).shape);
        let samplers: Vec<_> = sources.iter().map(sampler_of).collect();
        let Course { blend, periods, retirements, .. } =
            Course::of(run, &stages, &timeline, &samplers)?;
        let mut plan = Self {
            steps: settings.train_iters.unwrap_or(0),
            seed,
            group_size: settings.group_size,
            too_long: settings.too_long,
            samplers,
            later_periods: periods,
            retirements,
            order: PlanOrder::Native,
            blend: Blend::Weighted(Arc::new(blend)),
            timeline,
            stages,
            short_windows: Vec::new(),
        };
        if settings.train_iters == Some(0) {
            return Ok(plan);
        }

        let mut pass_len = plan.samplers[0].pass_len;
        match settings.order {
            Order::Shuffle | Order::Sequential => {}
            Order::Torch => plan.order = PlanOrder::Torch { ready_steps: 0..0 },
            Order::Megatron => {
                plan.check_has_tokens(settings)?;
                pass_len = plan.follow_megatron(settings, shift)?;
            }
        }
        if !settings.is_stream() {
            plan.cut_into_epochs(settings, pass_len)?;
        }
        plan.check_has_samples(settings)?;
        plan.check_tables_fit()?;
        Ok(plan)
    }

    /// One pass over each source in turn.
    pub fn validation(settings: &Settings, seed: u64, sources: &[Arc<Source>]) -> Result<Self> {
        let run = Run::new(settings, seed);
        let sampler_of = |source| SourceSampler::validation(run, source);
        let samplers: Vec<_> = sources.iter().map(sampler_of).collect();
        let pass_lens = samplers.iter().map(|sampler| sampler.pass_len);
        let pass_len = pass_lens.clone().fold(0, u64::saturating_add);
        if pass_len == 0 || sources.iter().all(|source| source.tokens() < 2) {
            return Err(nothing_to_validate(settings, sources));
        }

        let blend = Blend::in_turn(pass_lens);
        let short_window = |(source, sampler): (usize, &SourceSampler)| {
            let draw = blend.draw_of(source, sampler.position_of_short()?.into())?;
            let missing_targets = settings.seq_length as u64 - sampler.tail;
            Some(ShortWindow { draw, missing_targets })
        };
        let size = settings.global_batch_size / settings.group_size;
        Ok(Self {
            steps: pass_len.div_ceil(size),
            seed,
            group_size: settings.group_size,
            too_long: settings.too_long,
            stages: ResolvedStages::constant(settings),
            later_periods: Vec::new(),
            retirements: Vec::new(),
            order: PlanOrder::Native,
            timeline: Timeline::Epochs { size, pass_len, pads: true },
            short_windows: samplers.iter().enumerate().filter_map(short_window).collect(),
            samplers,
            blend,
        })
    }

    fn cut_into_epochs(&mut self, settings: &Settings, pass_len: u64) -> Result<()> {
        let Settings { global_batch_size, group_size, seq_length, .. } = *settings;
        let size = global_batch_size / group_size;
        let pads = settings.no_drop_last;
        if pass_len == 0 {
            return Err(no_samples(settings, &self.samplers));
        }
        if pass_len < size && !pads {
            return Err(Error::settings(format!(
                "the training data is smaller than one step: it has {} samples of {seq_length} \
                 tokens, and a step takes {global_batch_size}; lower --global-batch-size or \
                 --seq-length, or pad the step with --no-drop-last",
                pass_len * group_size
            )));
        }
        self.timeline = Timeline::Epochs { size, pass_len, pads };
        let epochs = settings.epochs.unwrap_or(1);
        let steps = self.steps_per_epoch().and_then(|steps| steps.checked_mul(epochs));
        self.steps = steps.ok_or_else(|| {
            Error::settings(format!("--epochs {epochs} makes more than 2^64 steps; lower it"))
        })?;
        Ok(())
    }

    fn check_has_tokens(&self, settings: &Settings) -> Result<()> {
        match self.samplers.iter().find(|sampler| sampler.source.tokens() == 0) {
            Some(empty) => Err(no_samples_in(settings, empty)),
            None => Ok(()),
        }
    }

    /// A source may be empty for as long as its weight is 0, and once it has retired.
    fn check_has_samples(&self, settings: &Settings) -> Result<()> {
        for (steps, stage) in self.stages.over(0..self.steps) {
            let samplers = self.samplers_at(steps.start);
            let is_drawn = |source: usize| {
                let has_retired = self.retirements[source].is_some_and(|at| at.step < steps.start);
                stage.weights[source] > 0 && !has_retired
            };
            let mut drawn = (0..samplers.len()).filter(|&source| is_drawn(source));
            let Some(empty) = drawn.find(|&source| samplers[source].pass_len == 0) else {
                continue;
            };
            let error = match samplers.len() {
                1 => no_samples(settings, samplers),
                _ => no_samples_in(settings, &samplers[empty]),
            };
            return Err(match steps.start {
                0 => error,
                step => error.context(format!("from step {step}")),
            });
        }
        Ok(())
    }
}

fn no_samples_in(settings: &Settings, empty: &SourceSampler) -> Error {
    let error = no_samples(settings, std::slice::from_ref(empty));
    error.context(format!("source {}", empty.source.name))
}

fn no_samples(settings: &Settings, samplers: &[SourceSampler]) -> Error {
    if settings.packing.rules().has_row_per_document {
        return Error::settings(
            "the training data has no documents; check its paths and any --split",
        );
    }
    let tokens = first_few(samplers.iter().map(|sampler| sampler.source.tokens()));
    Error::settings(format!(
        "the training data is smaller than one step: it has {tokens} tokens, and even one sample \
         takes {}; lower --seq-length or add data",
        samplers[0].shape.window + 1
    ))
}

fn nothing_to_validate(settings: &Settings, sources: &[Arc<Source>]) -> Error {
    let advice = match settings.split {
        Some(split) if split.has_validation() => {
            format!("give it a larger share than --split {split} does")
        }
        _ => "check --valid-data-path".to_owned(),
    };
    let has_no_documents = sources.iter().all(|source| source.stream.items() == 0);
    if settings.packing.rules().has_row_per_document && has_no_documents {
        return Error::settings(format!(
            "the validation data is empty: it has no documents; {advice}"
        ));
    }
    let tokens = first_few(sources.iter().map(|source| source.tokens()));
    Error::settings(format!(
        "the validation data is empty: it has no targets, since it holds {tokens} tokens and one \
         target takes 2; {advice}"
    ))
}
