//! The settings' stages, with nothing left to carry over from one to the next.

use std::ops::Range;
use std::sync::Arc;

use super::source::Source;
use crate::base::{Error, Result};
use crate::order::integer_weights;
use crate::settings::{Settings, Stage};

/// Over all stages. Each takes 24 bytes in a plan, and a state of the whole run must fit in memory.
const MOST_WEIGHTS: usize = 1 << 25;

#[derive(Clone, Debug)]
pub struct ResolvedStage {
    pub from_step: u64,
    pub global_batch_size: u64,
    /// By source. Neighbours with the same weights share them.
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
        let mut stages: Vec<ResolvedStage> = Vec::new();
        for change in changes {
            let from_step = change.from_step;
            global_batch_size = change.global_batch_size.unwrap_or(global_batch_size);
            for (weight, source) in given.iter_mut().zip(sources) {
                *weight = change.weights.get(&source.name).copied().unwrap_or(*weight);
            }
            if !given.is_empty() && given.iter().all(|&weight| weight == 0.0) {
                let problem =
                    format!("from step {from_step} every source has the weight 0; raise one");
                return Err(Error::settings(problem));
            }

            let weights = integer_weights(&given);
            let weights = match stages.last().filter(|last| *last.weights == *weights) {
                Some(last) if last.global_batch_size == global_batch_size => continue,
                Some(last) => Arc::clone(&last.weights),
                None => weights.into(),
            };
            stages.push(ResolvedStage { from_step, global_batch_size, weights });
        }
        Ok(Self(stages))
    }

    pub(super) fn constant(global_batch_size: u64) -> Self {
        Self(vec![ResolvedStage { from_step: 0, global_batch_size, weights: Arc::default() }])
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

    /// Those at which the weights change, and the first.
    pub(super) fn reweighted(&self) -> impl Iterator<Item = &ResolvedStage> {
        let alike = self.0.chunk_by(|stage, next| Arc::ptr_eq(&stage.weights, &next.weights));
        alike.map(|stages| &stages[0])
    }

    fn place_of(&self, step: u64) -> usize {
        self.0.partition_point(|stage| stage.from_step <= step) - 1
    }
}
