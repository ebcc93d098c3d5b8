//! What the launcher meant to start, as its environment variables tell it.

use std::env;

use crate::base::{Error, Result};

/// Each launcher's name and its variables for the size and the rank. The innermost launcher comes
/// first: `mpirun` and `torchrun` inherit Slurm's variables, which then count nodes, not ranks.
const LAUNCHERS: [(&str, &str, &str); 4] = [
    ("Open MPI's mpirun", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("MPICH's mpiexec or srun --mpi=pmi2", "PMI_SIZE", "PMI_RANK"),
    TORCHRUN,
    ("srun", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
];
const TORCHRUN: (&str, &str, &str) = ("torchrun", "WORLD_SIZE", "RANK");

/// The program that started this process as one of several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launcher {
    name: &'static str,
    size_variable: &'static str,
    rank_variable: &'static str,
    size: usize,
    rank: Option<usize>,
}

impl Launcher {
    /// The launcher that the environment names, if any.
    pub fn detect() -> Option<Self> {
        let number = |variable| env::var(variable).ok()?.parse().ok();
        let read = |(name, size_variable, rank_variable)| {
            let (size, rank) = (number(size_variable)?, number(rank_variable));
            Some(Self { name, size_variable, rank_variable, size, rank })
        };
        // Only the real torchrun sets this, and it may itself be a rank of any of the others.
        let torchrun = env::var_os("TORCHELASTIC_RUN_ID").and_then(|_| read(TORCHRUN));
        let mut named = LAUNCHERS.into_iter().filter_map(read);
        torchrun.or_else(|| named.find(|launcher| launcher.is_certain() || launcher.size > 1))
    }

    /// False for `torchrun`, whose variables are also set by hand, and left behind in shells.
    pub fn is_certain(&self) -> bool {
        self.name != "torchrun"
    }

    /// The number of processes that it started.
    pub fn size(&self) -> usize {
        self.size
    }

    /// This process's number among them.
    pub fn rank(&self) -> usize {
        self.rank.unwrap_or(0)
    }

    /// The same, for a process that has nothing else to go by, and so must not guess.
    pub(crate) fn stated_rank(&self) -> Result<usize> {
        let Self { size_variable, rank_variable, size, .. } = self;
        self.rank.filter(|rank| rank < size).ok_or_else(|| {
            Error::settings(format!(
                "{size_variable} is {size}, but {rank_variable} is not a number below that; set \
                 it, or give rank and world_size"
            ))
        })
    }

    /// Refuses a world that lacks some of the launcher's processes. Left alone, each part would
    /// load the same samples and the job would look like a success. `fix` says what to do.
    pub fn check_world(&self, world_size: usize, fix: &str) -> Result<()> {
        let Self { name, size_variable, size, .. } = self;
        if world_size >= *size {
            return Ok(());
        }
        Err(Error::settings(format!(
            "wrong launcher: {name} started {size} processes ({size_variable}={size}), but this \
             one is in a world of size {world_size}, so they would all load the same data; {fix}"
        )))
    }

    /// Whether this is `srun` with neither PMIx nor PMI, through which MPI finds the other ranks.
    #[cfg(feature = "mpi")]
    pub(super) fn is_plain_srun(&self) -> bool {
        let offers = ["PMIX_RANK", "PMI_RANK", "PMI_FD", "PALS_RANKID"];
        self.name == "srun" && offers.iter().all(|variable| env::var_os(variable).is_none())
    }
}
