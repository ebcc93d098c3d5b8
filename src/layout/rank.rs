//! One rank's place in the job, and its share of a step.

use std::ops::Range;
use std::sync::Arc;

use super::cost::MicroBatches;
use crate::base::{Error, Result};
use crate::order::RankSplit;
use crate::settings::{Balance, Budget, Settings};

/// One rank's place in the job.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// The data-parallel rank: the ranks of one replica of the model get the same batches.
    pub replica: u64,
    pub replicas: u64,
    /// True on one rank of each replica, in its last pipeline stage, where the loss is known.
    pub speaks_for_replica: bool,
    pub size: BatchSize,
    pub balance: Option<Balance>,
    pub(super) group_size: u64,
    pub(super) split: RankSplit,
}

/// How large a micro-batch is.
#[derive(Clone, Copy, Debug)]
pub enum BatchSize {
    Rows(u64),
    /// The number of micro-batches in a step then depends on the data.
    Budget(Budget),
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
    /// Under a budget: the groups, and how many of them lie up to the end of each micro-batch.
    Packed {
        groups: Arc<[usize]>,
        ends: Arc<[usize]>,
    },
}

impl RankAssignment {
    pub(super) fn of_micro_batches(batches: MicroBatches) -> Self {
        let mut groups = Vec::new();
        let mut ends = Vec::new();
        for mut batch in batches {
            batch.sort_unstable();
            groups.extend(batch);
            ends.push(groups.len());
        }
        Self::Packed { groups: groups.into(), ends: ends.into() }
    }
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
            size: match settings.budget() {
                Some(budget) => BatchSize::Budget(budget),
                None => BatchSize::Rows(settings.micro_batch_size as u64),
            },
            balance: settings.balance,
            group_size: settings.group_size,
            split: settings.order.rules().rank_split,
        }
    }

    /// One rank that takes a whole step as one batch, in the order of its slots.
    pub fn whole_step(settings: &Settings, global_batch_size: u64) -> Self {
        let size = BatchSize::Rows(global_batch_size);
        Self { size, balance: None, ..Self::of_replica(settings, 0, 1) }
    }

    pub fn budget(&self) -> Option<Budget> {
        match self.size {
            BatchSize::Rows(_) => None,
            BatchSize::Budget(budget) => Some(budget),
        }
    }

    pub fn goes_by_cost(&self) -> bool {
        self.balance.is_some() || self.budget().is_some()
    }

    /// The [loads](super::BatchSchedule) that every rank reads for a step of this size.
    pub fn loads(&self, global_batch_size: u64) -> u64 {
        match self.size {
            BatchSize::Rows(rows) => global_batch_size.div_ceil(rows * self.replicas),
            BatchSize::Budget(_) => 1,
        }
    }

    /// The rows in one of those. Under a budget it is only their mean.
    pub fn rows_per_load(&self, global_batch_size: u64) -> u64 {
        match self.size {
            BatchSize::Rows(rows) => rows,
            BatchSize::Budget(_) => global_batch_size.div_ceil(self.replicas),
        }
    }

    /// The rows of each micro-batch of the load that has this `place` in its step. They are counted
    /// through the replica's `assignment`, and those past its end are padding.
    pub fn micro_batches(
        &self,
        assignment: &RankAssignment,
        place: u64,
    ) -> impl ExactSizeIterator<Item = Range<u64>> {
        let (ends, count): (&[usize], _) = match assignment {
            RankAssignment::Packed { ends, .. } => (ends, ends.len()),
            _ => (&[], 1),
        };
        (0..count).map(move |nth| match self.size {
            BatchSize::Rows(rows) => place * rows..(place + 1) * rows,
            BatchSize::Budget(_) => {
                let mut groups = nth.checked_sub(1).map_or(0, |before| ends[before])..ends[nth];
                if groups.is_empty() {
                    groups = ends[count - 1]..ends[count - 1] + 1;
                }
                groups.start as u64 * self.group_size..groups.end as u64 * self.group_size
            }
        })
    }

    /// The same for the whole load. Under a budget it leaves out the padding.
    pub fn rows_of_load(&self, assignment: &RankAssignment, place: u64) -> Range<u64> {
        match assignment {
            RankAssignment::Packed { groups, .. } => 0..groups.len() as u64 * self.group_size,
            _ => self.micro_batches(assignment, place).next().expect("a load is one micro-batch"),
        }
    }

    /// This replica's share of a step of `len` samples, unless that goes by cost.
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
            RankSplit::MicroBatches => in_turns(self.rows_per_load(len) / self.group_size),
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
            RankAssignment::Listed(ref groups) | RankAssignment::Packed { ref groups, .. } => {
                *groups.get(nth as usize)? as u64
            }
        };
        Some(group * self.group_size + row % self.group_size)
    }
}
