//! The course of a run: where its rows change length, and where its sources retire.
//!
//! Each depends on how far the sources have come, so they are worked out together, from one event
//! to the next. That takes no walk over the steps.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::source_sampler::{Run, SourceSampler};
use super::stages::{MOST_WEIGHTS, ResolvedStage, ResolvedStages};
use super::timeline::Timeline;
use super::weighted_blend::WeightedBlend;
use crate::base::{Error, Result};

/// The steps from one change of length to the next.
#[derive(Clone, Debug)]
pub struct Period {
    pub from_step: u64,
    /// By source.
    pub samplers: Vec<SourceSampler>,
}

/// The first slot of the run that a source no longer has a share in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Retirement {
    pub step: u64,
    pub slot: u64,
}

impl Retirement {
    pub fn first_step_without(self) -> u64 {
        self.step + u64::from(self.slot > 0)
    }
}

pub struct Course<'a> {
    run: Run<'a>,
    timeline: &'a Timeline,
    first_samplers: &'a [SourceSampler],
    /// The plan's last draw is the one before this. Under epochs nothing retires, and it is 0.
    end: u128,
    /// Over all changes of weights so far.
    weights_held: usize,
    pub blend: WeightedBlend,
    /// Those after the first.
    pub periods: Vec<Period>,
    /// By source.
    pub retirements: Vec<Option<Retirement>>,
}

impl<'a> Course<'a> {
    pub fn of(
        run: Run<'a>,
        stages: &ResolvedStages,
        timeline: &'a Timeline,
        first_samplers: &'a [SourceSampler],
    ) -> Result<Self> {
        let mut course = Self {
            run,
            timeline,
            first_samplers,
            end: timeline.draws(run.settings.train_iters.unwrap_or(0)).start,
            weights_held: 0,
            blend: WeightedBlend::default(),
            periods: Vec::new(),
            retirements: vec![None; first_samplers.len()],
        };
        if first_samplers.is_empty() {
            return Ok(course);
        }
        let stages = stages.all();
        for (number, stage) in stages.iter().enumerate() {
            let before = number.checked_sub(1).map(|before| &stages[before]);
            let start = timeline.draws(stage.from_step).start;
            if before.is_some_and(|before| before.shape != stage.shape) {
                course.reshape(stage, start);
            }
            if before.is_none_or(|before| !Arc::ptr_eq(&before.weights, &stage.weights)) {
                course.reweight(stage, start)?;
            }
            let next = stages.get(number + 1).map(|next| timeline.draws(next.from_step).start);
            course.retire_within(stage, start, course.end.min(next.unwrap_or(u128::MAX)))?;
        }
        Ok(course)
    }

    fn samplers(&self) -> &[SourceSampler] {
        self.periods.last().map_or(self.first_samplers, |period| &period.samplers)
    }

    fn reshape(&mut self, stage: &ResolvedStage, start: u128) {
        let drawn = self.samplers().iter().zip(self.blend.counts(start));
        let samplers = drawn.map(|(sampler, draws)| sampler.reshaped(self.run, stage.shape, draws));
        self.periods.push(Period { from_step: stage.from_step, samplers: samplers.collect() });
    }

    /// From `draw` on, the stage's weights are those of the sources that have not retired.
    fn reweight(&mut self, stage: &ResolvedStage, draw: u128) -> Result<()> {
        let mut weights = Arc::clone(&stage.weights);
        if self.retirements.iter().any(Option::is_some) {
            let kept = weights.iter().zip(&self.retirements);
            weights = kept.map(|(&weight, retired)| retired.map_or(weight, |_| 0)).collect();
        }
        if weights.iter().all(|&weight| weight == 0) {
            return if draw < self.end { Err(self.all_retire(draw)) } else { Ok(()) };
        }
        self.weights_held += weights.len();
        if self.weights_held > MOST_WEIGHTS {
            return Err(Error::settings(format!(
                "there are {} sources, and each that retires changes the weights; the product of \
                 sources and changes must be at most {MOST_WEIGHTS}, so merge some sources",
                weights.len()
            )));
        }
        self.blend.reweight(draw, weights);
        Ok(())
    }

    fn retire_within(&mut self, stage: &ResolvedStage, start: u128, end: u128) -> Result<()> {
        let most_draws = |sampler: &SourceSampler| {
            let cap = self.run.settings.max_epochs_of(&sampler.source.name);
            cap.map_or(u128::MAX, |passes| sampler.draws_in(passes))
        };
        let most: Vec<_> = self.samplers().iter().map(most_draws).collect();
        if start >= end || most.iter().all(|&draws| draws == u128::MAX) {
            return Ok(());
        }
        let mut reached = start;
        while let Some((draw, source)) = self.blend.first_to_give(&most) {
            // A change of length can use up what a source had left.
            reached = reached.max(draw);
            if reached >= end {
                break;
            }
            self.retirements[source] = Some(self.place_of(reached));
            self.reweight(stage, reached)?;
        }
        Ok(())
    }

    fn place_of(&self, draw: u128) -> Retirement {
        let (step, group) = self.timeline.step_of(draw).expect("it is before the end");
        Retirement { step, slot: group * self.run.settings.group_size }
    }

    fn all_retire(&self, draw: u128) -> Error {
        let step = self.place_of(draw).step;
        Error::settings(format!(
            "in step {step} every source that has a weight would have given its --max-epochs; lower \
             --train-iters to {step}, or raise --max-epochs"
        ))
    }
}
