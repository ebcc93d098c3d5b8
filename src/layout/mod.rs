//! From a step's slots to ranks and micro-batches. Nothing here changes what a step holds.

mod balance;
mod batch_schedule;
mod fit;

use std::sync::Arc;

pub use self::balance::Assignments;
pub use self::batch_schedule::{BatchPosition, BatchSchedule};
pub use self::fit::rank_counts_that_fit;
use crate::base::{Error, Result};
use crate::settings::{Order, Settings};

/// One rank's place in the job.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// The data-parallel rank: the ranks of one replica of the model get the same batches.
    pub replica: u64,
    pub replicas: u64,
    /// True on one rank of each replica, in its last pipeline stage, where the loss is known.
    pub speaks_for_replica: bool,
    pub micro_batch_size: u64,
    group_size: u64,
    order: Order,
}

/// The groups of one step that go to one replica.
#[derive(Clone)]
pub enum RankAssignment {
    /// Runs of `run` groups, from `first` and then every `stride`, up to `end`.
    Regular {
        first: u64,
        run: u64,
        stride: u64,
        end: u64,
    },
    Listed(Arc<[usize]>),
}

impl Layout {
    /// Ranks are numbered as in Megatron: tensor fastest, then context, data and pipeline.
    pub fn new(settings: &Settings, rank: usize, world_size: usize) -> Result<Self> {
        let inner = settings.ranks_per_stage();
        let stages = settings.pipeline_model_parallel_size;
        let replica_size = settings.ranks_per_replica();
        if !world_size.is_multiple_of(replica_size) {
            return Err(Error::settings(format!(
                "--tensor-model-parallel-size × --context-parallel-size × \
                 --pipeline-model-parallel-size is {replica_size}, which does not divide the \
                 {world_size} ranks; launch a multiple of {replica_size} ranks"
            )));
        }
        let replicas = world_size / replica_size;
        Ok(Self {
            replica: (rank / inner % replicas) as u64,
            replicas: replicas as u64,
            speaks_for_replica: rank.is_multiple_of(inner) && rank / inner / replicas == stages - 1,
            micro_batch_size: settings.micro_batch_size as u64,
            group_size: settings.group_size,
            order: settings.order,
        })
    }

    /// The only rank, or the one that speaks, of one of so many `replicas`.
    pub fn of_replica(settings: &Settings, replica: u64, replicas: u64) -> Self {
        Self { replica, replicas, ..Self::whole_step(settings, settings.micro_batch_size as u64) }
    }

    /// One rank that takes a whole step as one batch, in the order of its slots.
    pub fn whole_step(settings: &Settings, global_batch_size: u64) -> Self {
        let Settings { group_size, order, .. } = *settings;
        Self {
            replica: 0,
            replicas: 1,
            speaks_for_replica: true,
            micro_batch_size: global_batch_size,
            group_size,
            order,
        }
    }

    /// The micro-batches that every rank takes in a step of this size.
    pub fn micro_batches(&self, global_batch_size: u64) -> u64 {
        global_batch_size.div_ceil(self.micro_batch_size * self.replicas)
    }

    /// This replica's share of a step of `len` samples, unless the step is balanced.
    pub fn hand(&self, len: u64) -> RankAssignment {
        let (Self { replica, replicas, .. }, groups) = (*self, len / self.group_size);
        let in_turns = |run| RankAssignment::Regular {
            first: replica * run,
            run,
            stride: replicas * run,
            end: groups,
        };
        match self.order {
            Order::Torch => in_turns(1),
            Order::Megatron => in_turns(self.micro_batch_size / self.group_size),
            // Contiguous, since a stride could fall in step with a mixture's pattern.
            Order::Shuffle | Order::Sequential => {
                let start =
                    |replica: u64| replica * (groups / replicas) + replica.min(groups % replicas);
                RankAssignment::Regular {
                    first: start(replica),
                    run: 1,
                    stride: 1,
                    end: start(replica + 1),
                }
            }
        }
    }

    /// The slot that fills the replica's `row`, counted through its micro-batches of the step.
    /// `None` is padding.
    pub fn slot(&self, hand: &RankAssignment, row: u64) -> Option<u64> {
        let nth = row / self.group_size;
        let group = match *hand {
            RankAssignment::Regular { first, run, stride, end } => {
                Some(first + nth / run * stride + nth % run).filter(|&it| it < end)
            }
            RankAssignment::Listed(ref groups) => {
                groups.get(nth as usize).map(|&group| group as u64)
            }
        };
        Some(group? * self.group_size + row % self.group_size)
    }
}

#[cfg(test)]
mod tests;
