//! One rank's place in the job, and its share of a step.

use std::sync::Arc;

use crate::base::{Error, Result};
use crate::order::RankSplit;
use crate::settings::Settings;

/// One rank's place in the job.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// The data-parallel rank: the ranks of one replica of the model get the same batches.
    pub replica: u64,
    pub replicas: u64,
    /// True on one rank of each replica, in its last pipeline stage, where the loss is known.
    pub speaks_for_replica: bool,
    pub micro_batch_size: u64,
    pub(super) group_size: u64,
    pub(super) split: RankSplit,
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
        let replica_size = settings.ranks_per_replica();
        if !world_size.is_multiple_of(replica_size) {
            return Err(Error::settings(format!(
                "--tensor-model-parallel-size × --context-parallel-size × \
                 --pipeline-model-parallel-size is {replica_size}, which does not divide the \
                 {world_size} ranks; launch a multiple of {replica_size} ranks"
            )));
        }
        let replicas = world_size / replica_size;
        let stage_size = settings.ranks_per_stage();
        let replica = rank / stage_size % replicas;
        let is_in_last_stage =
            rank / stage_size / replicas == settings.pipeline_model_parallel_size - 1;
        Ok(Self {
            speaks_for_replica: is_in_last_stage && rank.is_multiple_of(stage_size),
            ..Self::of_replica(settings, replica as u64, replicas as u64)
        })
    }

    /// The only rank, or the one that speaks, of one of so many `replicas`.
    pub fn of_replica(settings: &Settings, replica: u64, replicas: u64) -> Self {
        Self {
            replica,
            replicas,
            speaks_for_replica: true,
            micro_batch_size: settings.micro_batch_size as u64,
            group_size: settings.group_size,
            split: settings.order.rules().rank_split,
        }
    }

    /// One rank that takes a whole step as one batch, in the order of its slots.
    pub fn whole_step(settings: &Settings, global_batch_size: u64) -> Self {
        Self { micro_batch_size: global_batch_size, ..Self::of_replica(settings, 0, 1) }
    }

    /// The micro-batches that every rank takes in a step of this size.
    pub fn micro_batches(&self, global_batch_size: u64) -> u64 {
        global_batch_size.div_ceil(self.micro_batch_size * self.replicas)
    }

    /// This replica's share of a step of `len` samples, unless the step is balanced.
    pub fn assignment(&self, len: u64) -> RankAssignment {
        let Self { replica, replicas, .. } = *self;
        let groups = len / self.group_size;
        let in_turns = |run| RankAssignment::Regular {
            first: replica * run,
            run,
            stride: replicas * run,
            end: groups,
        };
        match self.split {
            RankSplit::RoundRobin => in_turns(1),
            RankSplit::MicroBatches => in_turns(self.micro_batch_size / self.group_size),
            RankSplit::Contiguous => {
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
    pub fn slot(&self, assignment: &RankAssignment, row: u64) -> Option<u64> {
        let nth = row / self.group_size;
        let group = match *assignment {
            RankAssignment::Regular { first, run, stride, end } => {
                Some(first + nth / run * stride + nth % run).filter(|&group| group < end)?
            }
            RankAssignment::Listed(ref groups) => *groups.get(nth as usize)? as u64,
        };
        Some(group * self.group_size + row % self.group_size)
    }
}
