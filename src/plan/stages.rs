//! The settings' stages, with nothing left to carry over from one to the next.

use std::ops::Range;
use std::sync::Arc;

use super::source::Source;
use crate::base::{Error, Result};
use crate::order::{integer_weights, size_factor};
use crate::settings::{Settings, Stage};

/// Over all stages. Each takes 24 bytes in a plan, and a state of the whole run must fit in memory.
pub const MOST_WEIGHTS: usize = 1 << 25;

/// How long the rows are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub seq_length: usize,
    /// The length of what is shuffled, and then cut into rows. It is a multiple of theirs.
    pub window: usize,
}

impl Shape {
    pub fn uncut(seq_length: usize) -> Self {
        Self { seq_length, window: seq_length }
    }

    pub fn rows_per_window(self) -> u64 {
        (self.window / self.seq_length) as u64
    }

    fn changed_to(self, seq_length: usize, settings: &Settings) -> Self {
        let cuts = !settings.packing.rules().has_row_per_document;
        let is_cut = cuts && self.window.is_multiple_of(seq_length);
        if is_cut { Self { seq_length, ..self } } else { Self::uncut(seq_length) }
    }
}

#[derive(Clone, Debug)]
pub struct ResolvedStage {
    pub from_step: u64,
    pub global_batch_size: u64,
    pub shape: Shape,
    /// By source, before any retires. Neighbours with the same weights share them.
    pub weights: Arc<[u64]>,
}

/// The first is from step 0, and each differs from the one before.
#[derive(Clone, Debug)]
pub struct ResolvedStages(Vec<ResolvedStage>);

impl ResolvedStages {
    pub(super) fn of_training(settings: &Settings, sources: &[Arc<Source>]) -> Result<Self> {
        let no_change = Stage::default();
        let mut changes: Vec<_> = settings.stage.iter().collect();
        changes.sort_by_key(|change| change.from_step);
        if changes.first().is_none_or(|first| first.from_step > 0) {
            changes.insert(0, &no_change);
        }

        if sources.len().saturating_mul(changes.len()) > MOST_WEIGHTS {
            return Err(Error::settings(format!(
                "there are {} sources and {} stages; their product must be at most {MOST_WEIGHTS}, so merge some of either",
                sources.len(),
                changes.len()
            )));
        }

        let mut given: Vec<_> = sources.iter().map(|source| source.weight.unwrap_or(1.0)).collect();
        let mut global_batch_size = settings.global_batch_size;
        let factor_of = |source: &Arc<Source>| {
            let fraction = settings.fraction_of(&source.name).unwrap_or(1.0);
            size_factor(source.tokens() as f64 * fraction, settings.size_exponent)
        };
        let factors: Vec<_> = sources.iter().map(factor_of).collect();
        let mut shape = Shape::uncut(settings.seq_length);
        let mut stages: Vec<ResolvedStage> = Vec::new();
        for change in changes {
            let from_step = change.from_step;
            global_batch_size = change.global_batch_size.unwrap_or(global_batch_size);
            for (weight, source) in given.iter_mut().zip(sources) {
                *weight = change.weights.get(&source.name).copied().unwrap_or(*weight);
            }
            shape = change.seq_length.map_or(shape, |length| shape.changed_to(length, settings));
            let scaled: Vec<_> = given.iter().zip(&factors).map(|(a, b)| a * b).collect();
            if scaled.iter().any(|weight| weight.is_infinite()) {
                return Err(Error::settings(format!(
                    "from step {from_step} a weight is too great to multiply by its source's size; \
                     scale the weights down"
                )));
            }
            if !scaled.is_empty() && scaled.iter().all(|&weight| weight == 0.0) {
                let problem =
                    format!("from step {from_step} every source has the weight 0; raise one");
                return Err(Error::settings(problem));
            }

            let weights = integer_weights(&scaled);
            let weights = match stages.last().filter(|last| *last.weights == *weights) {
                Some(last)
                    if (last.global_batch_size, last.shape) == (global_batch_size, shape) =>
                {
                    continue;
                }
                Some(last) => Arc::clone(&last.weights),
                None => weights.into(),
            };
            stages.push(ResolvedStage { from_step, global_batch_size, shape, weights });
        }
        Ok(Self(stages))
    }

    pub(super) fn constant(settings: &Settings) -> Self {
        Self(vec![ResolvedStage {
            from_step: 0,
            global_batch_size: settings.global_batch_size,
            shape: Shape::uncut(settings.seq_length),
            weights: Arc::default(),
        }])
    }

    pub fn all(&self) -> &[ResolvedStage] {
        &self.0
    }

    pub fn at(&self, step: u64) -> &ResolvedStage {
        &self.0[self.place_of(step)]
    }

    /// Those that have any of `steps`, each with its share of them.
    pub fn over(&self, steps: Range<u64>) -> impl Iterator<Item = (Range<u64>, &ResolvedStage)> {
        let stages = &self.0[self.place_of(steps.start)..];
        let ends = stages[1..].iter().map(|next| next.from_step).chain([u64::MAX]);
        let shares = stages
            .iter()
            .zip(ends)
            .map(move |(stage, end)| (stage.from_step.max(steps.start)..end.min(steps.end), stage));
        shares.take_while(|(steps, _)| !steps.is_empty())
    }

    fn place_of(&self, step: u64) -> usize {
        self.0.partition_point(|stage| stage.from_step <= step) - 1
    }
}
