//! A layout for a rank whose place does not come from its `Comm`, as under a trainer that has its
//! own idea of data parallelism, or that has given the loader no way to communicate.

use crate::base::{Error, Result};
use crate::comm::{self, Comm, Launcher};
use crate::layout::Layout;
use crate::settings::{Seed, Settings};

/// Where a rank sits.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum RankSpec {
    /// Among all ranks, which are numbered as in Megatron.
    InWorld { rank: usize, world_size: usize },
    /// Among the replicas of the model.
    DataParallel { rank: usize, world_size: usize },
}

impl RankSpec {
    /// The one that the launcher gave this process, or else the only one.
    pub fn from_launcher() -> Result<Self> {
        Ok(match Launcher::detect() {
            Some(it) => Self::InWorld { rank: it.stated_rank()?, world_size: it.size() },
            None => Self::InWorld { rank: 0, world_size: 1 },
        })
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
    pub fn seated(settings: &Settings, seat: RankSpec, comm: &dyn Comm) -> Result<Self> {
        let mut layout = comm::settle(comm, seat.layout(settings))?;
        comm::agree(comm, &[comm::SharedSetting::new("world_size", layout.replicas)])?;
        let replicas = comm::gather(comm, &layout.replica)?;
        let ranks = layout.replicas.saturating_mul(settings.ranks_per_replica() as u64);
        let is_seed_shared = settings.seed != Seed::Random || comm.size() as u64 >= ranks;
        comm::settle(comm, if is_seed_shared { Ok(()) } else { Err(unshared_seed(ranks)) })?;
        if comm.size() > 1 {
            check_even(&replicas, layout.replicas).map_err(Error::on_every_rank)?;
        }
        // In Megatron's order, the first rank of the last pipeline stage.
        let mates: Vec<_> = (0..comm.size()).filter(|&it| replicas[it] == layout.replica).collect();
        let speaker = mates[mates.len().saturating_sub(settings.ranks_per_stage())];
        layout.speaks_for_replica = speaker == comm.rank();
        Ok(layout)
    }
}

fn unshared_seed(ranks: u64) -> Error {
    Error::settings(format!(
        "--seed random needs a group of all {ranks} ranks to share the seed; give a number, or \
         give group=, or call torch.distributed.init_process_group first"
    ))
}

fn check_even(claimed: &[u64], replicas: u64) -> Result<()> {
    let mut claims = vec![0; replicas as usize];
    claimed.iter().for_each(|&replica| claims[replica as usize] += 1);
    let Some(odd) = claims.iter().position(|&count| count != claims[0]) else { return Ok(()) };
    Err(Error::settings(format!(
        "of the group's {} processes, {} have rank 0 and {} have rank {odd}; give each its \
         data-parallel rank, and a group that covers all {replicas} equally",
        claimed.len(),
        claims[0],
        claims[odd]
    )))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::comm::InProcess;

    fn seated(settings: &Settings, seats: &[RankSpec]) -> Vec<Result<(u64, bool)>> {
        InProcess::run(seats.len(), |comm| {
            let layout = Layout::seated(settings, seats[comm.rank()], comm)?;
            Ok((layout.replica, layout.speaks_for_replica))
        })
    }

    #[test]
    fn seats_in_the_world_are_those_of_a_comm() {
        let settings = Settings {
            tensor_model_parallel_size: 2,
            pipeline_model_parallel_size: 2,
            ..Settings::default()
        };
        let seats: Vec<_> =
            (0..12).map(|rank| RankSpec::InWorld { rank, world_size: 12 }).collect();
        let usual = (0..12).map(|rank| Layout::new(&settings, rank, 12).unwrap());
        let usual: Vec<_> = usual.map(|it| Ok((it.replica, it.speaks_for_replica))).collect();
        assert_eq!(seated(&settings, &seats), usual);
    }

    #[test]
    fn each_replica_has_one_speaker_in_any_order_and_none_may_be_missing() {
        let seats =
            |ranks: [usize; 4]| ranks.map(|rank| RankSpec::DataParallel { rank, world_size: 2 });
        let found = seated(&Settings::default(), &seats([1, 0, 0, 1]));
        assert_eq!(found, [Ok((1, false)), Ok((0, false)), Ok((0, true)), Ok((1, true))]);
        for refusal in seated(&Settings::default(), &seats([0, 0, 0, 1])) {
            assert!(refusal.unwrap_err().to_string().contains("3 have rank 0 and 1 have rank 1"));
        }
    }
}
