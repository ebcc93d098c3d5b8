//! The settings' stages, with nothing left to carry over from one to the next.

use std::ops::Range;
use std::sync::Arc;

use crate::base::{Error, Result};
use crate::catalogue::Source;
use crate::order::integer_weights;
use crate::settings::Settings;

#[derive(Clone, Debug)]
pub struct ResolvedStage {
    pub from_step: u64,
    pub global_batch_size: u64,
    /// By source. Periods with the same weights share them.
    pub weights: Arc<[u64]>,
}

/// The first is from step 0, and each differs from the one before.
#[derive(Clone, Debug)]
pub struct ResolvedStages(Vec<ResolvedStage>);

impl ResolvedStages {
    pub fn of_training(settings: &Settings, sources: &[Arc<Source>]) -> Result<Self> {
        let mut stages: Vec<_> = settings.stage.iter().map(Some).collect();
        stages.sort_by_key(|stage| stage.map(|it| it.from_step));
        if stages.first().is_none_or(|first| first.is_some_and(|it| it.from_step > 0)) {
            stages.insert(0, None);
        }
        let mut given: Vec<_> = sources.iter().map(|source| source.weight.unwrap_or(1.0)).collect();
        let (mut global_batch_size, mut periods) =
            (settings.global_batch_size, Vec::<ResolvedStage>::new());
        for stage in stages {
            let from_step = stage.map_or(0, |stage| stage.from_step);
            global_batch_size =
                stage.and_then(|it| it.global_batch_size).unwrap_or(global_batch_size);
            for (weight, source) in given.iter_mut().zip(sources) {
                *weight =
                    stage.and_then(|it| it.weights.get(&source.name)).copied().unwrap_or(*weight);
            }
            if !given.is_empty() && given.iter().all(|&weight| weight == 0.0) {
                let problem =
                    format!("from step {from_step} every source has the weight 0; raise one");
                return Err(Error::settings(problem));
            }
            let weights = integer_weights(&given);
            let same = periods.last().filter(|last| *last.weights == *weights);
            if same.is_none_or(|same| same.global_batch_size != global_batch_size) {
                let weights = same.map_or_else(|| weights.into(), |same| Arc::clone(&same.weights));
                periods.push(ResolvedStage { from_step, global_batch_size, weights });
            }
        }
        Ok(Self(periods))
    }

    pub fn constant(global_batch_size: u64) -> Self {
        Self(vec![ResolvedStage { from_step: 0, global_batch_size, weights: Arc::default() }])
    }

    pub fn all(&self) -> &[ResolvedStage] {
        &self.0
    }

    pub fn at(&self, step: u64) -> &ResolvedStage {
        &self.0[self.0.partition_point(|period| period.from_step <= step) - 1]
    }

    /// Those that have any of `steps`, each with its share of them.
    pub fn over(&self, steps: Range<u64>) -> impl Iterator<Item = (Range<u64>, &ResolvedStage)> {
        let first = self.0.partition_point(|period| period.from_step <= steps.start) - 1;
        let ends = self.0[first + 1..].iter().map(|next| next.from_step).chain([u64::MAX]);
        let share = move |(period, end): (&'_ ResolvedStage, u64)| {
            period.from_step.max(steps.start)..end.min(steps.end)
        };
        let shares = self.0[first..].iter().zip(ends).map(move |it| (share(it), it.0));
        shares.take_while(|(steps, _)| !steps.is_empty())
    }

    /// Those at which the weights change, and the first.
    pub fn reweighted(&self) -> impl Iterator<Item = &ResolvedStage> {
        self.0.chunk_by(|a, b| Arc::ptr_eq(&a.weights, &b.weights)).map(|alike| &alike[0])
    }
}
