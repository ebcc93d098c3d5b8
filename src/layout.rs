//! From a step's slots to ranks and micro-batches. Nothing here changes what a step holds.

use std::ops::Range;

use crate::error::first_few;
use crate::{Error, Result, Settings};

/// One rank's place in the job.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// The data-parallel rank: the ranks of one replica of the model get the same batches.
    pub replica: u64,
    pub replicas: u64,
    /// True on one rank of each replica, in its last pipeline stage, where the loss is known.
    pub speaks_for_replica: bool,
    pub micro_batch_size: u64,
    /// Micro-batches in every step, on every rank.
    pub micro_batches: u64,
}

impl Layout {
    /// Ranks are numbered as in Megatron: tensor fastest, then context, data and pipeline.
    pub fn new(settings: &Settings, rank: usize, world_size: usize) -> Result<Self> {
        let inner = settings.tensor_model_parallel_size * settings.context_parallel_size;
        let stages = settings.pipeline_model_parallel_size;
        let replica_size = inner * stages;
        if !world_size.is_multiple_of(replica_size) {
            return Err(Error::settings(format!(
                "--tensor-model-parallel-size × --context-parallel-size × \
                 --pipeline-model-parallel-size is {replica_size}, which does not divide the \
                 {world_size} ranks; launch a multiple of {replica_size} ranks"
            )));
        }
        let replicas = world_size / replica_size;
        let micro_batch_size = settings.micro_batch_size as u64;
        let round = micro_batch_size * replicas as u64;
        if !settings.global_batch_size.is_multiple_of(round) && !settings.allow_padding {
            return Err(does_not_fit(settings, replicas as u64, replica_size as u64));
        }
        Ok(Self {
            replica: (rank / inner % replicas) as u64,
            replicas: replicas as u64,
            speaks_for_replica: rank.is_multiple_of(inner) && rank / inner / replicas == stages - 1,
            micro_batch_size,
            micro_batches: settings.global_batch_size.div_ceil(round),
        })
    }

    /// The slots that `micro_batch` takes from a step of `len` samples. Padding makes up the rest
    /// of its rows. Each replica has a contiguous slice, and no two differ by more than one sample.
    pub fn slots(&self, len: u64, micro_batch: u64) -> Range<u64> {
        let (each, extra) = (len / self.replicas, len % self.replicas);
        let slice_start = |replica: u64| replica * each + replica.min(extra);
        let start = slice_start(self.replica) + micro_batch * self.micro_batch_size;
        let end = slice_start(self.replica + 1).min(start + self.micro_batch_size);
        start.min(end)..end
    }
}

fn does_not_fit(settings: &Settings, replicas: u64, replica_size: u64) -> Error {
    let (size, micro) = (settings.global_batch_size, settings.micro_batch_size as u64);
    let round = micro * replicas;
    let below = size / round * round;
    let sizes = [below, below + round].into_iter().filter(|&size| size > 0);
    let mut fixes = vec![format!("global batch sizes that fit: {}", first_few(sizes))];
    if size.is_multiple_of(replicas) {
        let sizes = nearest_divisors(size / replicas, micro);
        fixes.push(format!("micro-batch sizes that fit: {}", first_few(sizes)));
    }
    if size.is_multiple_of(micro) {
        let counts = nearest_divisors(size / micro, replicas).into_iter();
        fixes
            .push(format!("rank counts that fit: {}", first_few(counts.map(|n| n * replica_size))));
    }
    Error::settings(format!(
        "--global-batch-size {size} is not a multiple of {round} (--micro-batch-size {micro} × \
         {replicas} data-parallel ranks); {}; or keep them all and add --allow-padding",
        fixes.join("; ")
    ))
}

/// Up to 8 divisors of `number`, those around `wanted`, in rising order.
fn nearest_divisors(number: u64, wanted: u64) -> Vec<u64> {
    let small = (1..=number.isqrt()).filter(|&divisor| number.is_multiple_of(divisor));
    let mut divisors: Vec<_> = small.flat_map(|divisor| [divisor, number / divisor]).collect();
    divisors.sort_unstable();
    divisors.dedup();
    let end = (divisors.partition_point(|&divisor| divisor < wanted) + 4).max(8);
    divisors.into_iter().take(end).skip(end - 8).collect()
}

#[cfg(test)]
mod tests;
