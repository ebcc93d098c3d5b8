//! A layout for a rank whose place does not come from its `Comm`, as under a trainer that has its
//! own idea of data parallelism, or that has given the loader no way to communicate.

use crate::base::{Error, Result};
use crate::comm::{self, Comm, Launcher};
use crate::layout::Layout;
use crate::settings::{Seed, Settings};

/// A rank's place in the job, where that does not come from its [`Comm`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RankSpec {
    /// Among all ranks, which are numbered as in Megatron. The settings' model-parallel sizes say
    /// which of them share a replica.
    InWorld {
        /// This rank's number, from 0.
        rank: usize,
        /// The number of ranks.
        world_size: usize,
    },
    /// Among the replicas of the model.
    DataParallel {
        /// The number of this rank's replica, from 0.
        rank: usize,
        /// The number of replicas.
        world_size: usize,
    },
}

impl RankSpec {
    /// The one that `torchrun`, `mpirun` or `srun` gave this process, or else the only one. See
    /// [`Launcher::place`].
    pub fn from_launcher() -> Result<Self> {
        let Some(launcher) = Launcher::place()? else {
            return Ok(Self::InWorld { rank: 0, world_size: 1 });
        };
        Ok(Self::InWorld { rank: launcher.rank(), world_size: launcher.size() })
    }

    fn layout(self, settings: &Settings) -> Result<Layout> {
        let (Self::InWorld { rank, world_size } | Self::DataParallel { rank, world_size }) = self;
        if rank >= world_size || world_size > Layout::MOST_RANKS {
            return Err(Error::settings(format!(
                "rank is {rank} and world_size is {world_size}; rank must be below world_size, \
                 which is at most {}",
                Layout::MOST_RANKS
            )));
        }
        match self {
            Self::InWorld { .. } => Layout::new(settings, rank, world_size),
            Self::DataParallel { .. } => {
                Ok(Layout::of_replica(settings, rank as u64, world_size as u64))
            }
        }
    }
}

impl Layout {
    pub const MOST_RANKS: usize = 1 << 24;

    /// Every rank must call this. `comm` holds either this rank alone, or equally many ranks of
    /// every replica.
    pub fn of_rank(settings: &Settings, rank: RankSpec, comm: &dyn Comm) -> Result<Self> {
        let mut layout = comm::settle(comm, rank.layout(settings))?;
        comm::agree(comm, &[comm::SharedSetting::new("world_size", layout.replicas)])?;
        let replica_of_rank = replicas_of_ranks(&layout, comm)?;
        comm::settle(comm, check_seed_is_shared(settings, layout.replicas, comm))?;
        if comm.size() > 1 {
            check_even(&replica_of_rank, layout.replicas).map_err(Error::on_every_rank)?;
        }
        let in_replica: Vec<_> =
            (0..comm.size()).filter(|&rank| replica_of_rank[rank] == layout.replica).collect();
        // In Megatron's order, the first rank of the last pipeline stage.
        let speaker = in_replica[in_replica.len().saturating_sub(settings.ranks_per_stage())];
        layout.speaks_for_replica = speaker == comm.rank();
        Ok(layout)
    }
}

/// Every rank must call this. Trainers give each replica a run of ranks in turn, and that takes
/// two all-reduces to confirm. Only under any other numbering does every rank hear from every other.
fn replicas_of_ranks(layout: &Layout, comm: &dyn Comm) -> Result<Vec<u64>> {
    let run = comm::lowest_rank_that(comm, layout.replica > 0)?.unwrap_or(comm.size()).max(1);
    let in_turn = |rank: usize| (rank / run) as u64 % layout.replicas;
    match comm::lowest_rank_that(comm, layout.replica != in_turn(comm.rank()))? {
        None => Ok((0..comm.size()).map(in_turn).collect()),
        Some(_) => comm::gather(comm, &layout.replica),
    }
}

/// The error for `what`, on one of several ranks whose `Comm` holds it alone.
pub fn needs_group(what: &str) -> Error {
    Error::settings(format!(
        "{what} needs the other ranks, but this loader has no group; give group=, or call \
         torch.distributed.init_process_group before making it"
    ))
}

/// The error for a step's targets, where they could not be counted.
pub fn uncounted_targets() -> Error {
    needs_group("with masks or whole documents, global_targets")
}

fn check_seed_is_shared(settings: &Settings, replicas: u64, comm: &dyn Comm) -> Result<()> {
    let ranks = replicas.saturating_mul(settings.ranks_per_replica() as u64);
    if settings.seed != Seed::Random || comm.size() as u64 >= ranks {
        return Ok(());
    }
    Err(Error::settings(format!(
        "--seed random needs a group of all {ranks} ranks to share the seed; give a number, or \
         give group=, or call torch.distributed.init_process_group first"
    )))
}

fn check_even(replica_of_rank: &[u64], replicas: u64) -> Result<()> {
    let mut counts = vec![0; replicas as usize];
    for &replica in replica_of_rank {
        counts[replica as usize] += 1;
    }
    let Some(odd) = counts.iter().position(|&count| count != counts[0]) else { return Ok(()) };
    Err(Error::settings(format!(
        "of the group's {} processes, {} have rank 0 and {} have rank {odd}; give each its \
         data-parallel rank, and a group that covers all {replicas} equally",
        replica_of_rank.len(),
        counts[0],
        counts[odd]
    )))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::comm::InProcess;

    /// Each rank's replica, and whether it speaks for it.
    fn places(settings: &Settings, ranks: &[RankSpec]) -> Vec<Result<(u64, bool)>> {
        InProcess::run(ranks.len(), |comm| {
            let layout = Layout::of_rank(settings, ranks[comm.rank()], comm)?;
            Ok((layout.replica, layout.speaks_for_replica))
        })
    }

    #[test]
    fn places_in_the_world_are_those_of_a_comm() {
        let settings = Settings {
            tensor_model_parallel_size: 2,
            pipeline_model_parallel_size: 2,
            ..Settings::default()
        };
        let mut ranks = Vec::new();
        let mut expected = Vec::new();
        for rank in 0..12 {
            ranks.push(RankSpec::InWorld { rank, world_size: 12 });
            let layout = Layout::new(&settings, rank, 12).unwrap();
            expected.push(Ok((layout.replica, layout.speaks_for_replica)));
        }
        assert_eq!(places(&settings, &ranks), expected);
    }

    #[test]
    fn each_replica_has_one_speaker_in_any_order_and_none_may_be_missing() {
        let specs =
            |ranks: [usize; 4]| ranks.map(|rank| RankSpec::DataParallel { rank, world_size: 2 });
        let found = places(&Settings::default(), &specs([1, 0, 0, 1]));
        assert_eq!(found, [Ok((1, false)), Ok((0, false)), Ok((0, true)), Ok((1, true))]);
        for refusal in places(&Settings::default(), &specs([0, 0, 0, 1])) {
            assert!(refusal.unwrap_err().to_string().contains("3 have rank 0 and 1 have rank 1"));
        }
    }
}
