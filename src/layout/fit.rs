//! Whether a step divides evenly among the ranks, and what would.

use std::ops::Range;

use super::rank::{BatchSize, Layout};
use crate::base::message::first_few;
use crate::base::{Error, Result};
use crate::plan::Plan;
use crate::settings::Settings;

impl Layout {
    /// [`check_fits`](Self::check_fits) for each size that `steps` have.
    pub fn check_steps_fit(
        &self,
        plan: &Plan,
        steps: Range<u64>,
        settings: &Settings,
    ) -> Result<()> {
        plan.stages.over(steps).try_for_each(|(_, stage)| {
            let fits = self.check_fits(stage.global_batch_size, settings);
            fits.map_err(|error| match stage.from_step {
                0 => error,
                step => error.context(format!("the stage from step {step}")),
            })
        })
    }

    /// Refuses a global batch `size` that would need padding, unless that is allowed.
    pub fn check_fits(&self, size: u64, settings: &Settings) -> Result<()> {
        let Self { size: BatchSize::Rows(micro), replicas, group_size, .. } = *self else {
            return Ok(());
        };
        let round = micro * replicas;
        if size.is_multiple_of(round) || settings.allow_padding {
            return Ok(());
        }
        let below = size / round * round;
        let sizes = [below, below + round].into_iter().filter(|&size| size > 0);
        let mut fixes = vec![format!("global batch sizes that fit: {}", first_few(sizes))];
        if size.is_multiple_of(replicas * group_size) {
            let sizes = divisors(size / replicas / group_size).map(|groups| groups * group_size);
            fixes.push(format!("micro-batch sizes that fit: {}", nearest(sizes.collect(), micro)));
        }
        if size.is_multiple_of(micro) {
            let counts = rank_counts_that_fit([size].into_iter(), settings);
            fixes.push(format!(
                "rank counts that fit: {}",
                nearest(counts, replicas * settings.ranks_per_replica() as u64)
            ));
        }
        Err(Error::settings(format!(
            "--global-batch-size {size} is not a multiple of {round} (--micro-batch-size {micro} × \
             {replicas} data-parallel ranks); {}; or keep them all and add --allow-padding",
            fixes.join("; ")
        )))
    }
}

/// The numbers of ranks among which every one of the global batch `sizes` divides, in rising order.
/// Under a budget any number fits, and none is listed.
pub fn rank_counts_that_fit(sizes: impl Iterator<Item = u64>, settings: &Settings) -> Vec<u64> {
    if settings.has_budget() {
        return Vec::new();
    }
    let sizes: Vec<_> = sizes.collect();
    let micro = settings.micro_batch_size as u64;
    let fits = |replicas: &u64| sizes.iter().all(|size| size.is_multiple_of(replicas * micro));
    let replicas = divisors(sizes.first().map_or(0, |size| size / micro)).filter(fits);
    replicas.map(|replicas| replicas.saturating_mul(settings.ranks_per_replica() as u64)).collect()
}

/// In rising order.
fn divisors(number: u64) -> impl Iterator<Item = u64> {
    let small = (1..=number.isqrt()).filter(move |&divisor| number.is_multiple_of(divisor));
    let large = small.clone().rev().map(move |divisor| number / divisor);
    small.chain(large.filter(move |&divisor| divisor > number.isqrt()))
}

/// Up to 8 of the rising `choices`, those around `wanted`.
fn nearest(choices: Vec<u64>, wanted: u64) -> String {
    let end = (choices.partition_point(|&choice| choice < wanted) + 4).max(8);
    first_few(choices.into_iter().take(end).skip(end - 8))
}
