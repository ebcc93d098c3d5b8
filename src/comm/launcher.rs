//! What the launcher meant to start, as its environment variables tell it.

use std::env;

use crate::base::{Error, Result};

/// The variables by which a launcher tells each process its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Convention {
    name: &'static str,
    size_variable: &'static str,
    rank_variable: &'static str,
}

const OPEN_MPI: Convention = Convention {
    name: "Open MPI's mpirun",
    size_variable: "OMPI_COMM_WORLD_SIZE",
    rank_variable: "OMPI_COMM_WORLD_RANK",
};
const PMI: Convention = Convention {
    name: "MPICH's mpiexec or srun --mpi=pmi2",
    size_variable: "PMI_SIZE",
    rank_variable: "PMI_RANK",
};
const TORCHRUN: Convention =
    Convention { name: "torchrun", size_variable: "WORLD_SIZE", rank_variable: "RANK" };
const SRUN: Convention = Convention {
    name: "srun",
    size_variable: "SLURM_STEP_NUM_TASKS",
    rank_variable: "SLURM_PROCID",
};

/// `mpirun` and `torchrun` inherit Slurm's variables, which then count nodes, not ranks.
const INNERMOST_FIRST: [Convention; 4] = [OPEN_MPI, PMI, TORCHRUN, SRUN];

/// The program that started this process as one of several, such as `mpirun`, `srun` or `torchrun`.
///
/// It is known from environment variables alone, so it can be asked before MPI has started.
///
/// ```
/// # use pretrain_loader::comm::{Comm, Launcher, Solo};
/// if let Some(launcher) = Launcher::detect() {
///     launcher.check_world(Solo.size(), "start this program by itself")?;
/// }
/// # Ok::<(), pretrain_loader::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launcher {
    convention: Convention,
    size: usize,
    rank: Option<usize>,
}

impl Launcher {
    /// The launcher that the environment names, if any. Of several, it is the innermost.
    pub fn detect() -> Option<Self> {
        // Only the real torchrun sets this, and it may itself be a rank of any of the others.
        if env::var_os("TORCHELASTIC_RUN_ID").is_some()
            && let Some(torchrun) = Self::read(TORCHRUN)
        {
            return Some(torchrun);
        }
        let mut named = INNERMOST_FIRST.into_iter().filter_map(Self::read);
        named.find(|launcher| launcher.is_certain() || launcher.size > 1)
    }

    fn read(convention: Convention) -> Option<Self> {
        let number = |variable| env::var(variable).ok()?.parse().ok();
        let size = number(convention.size_variable)?;
        Some(Self { convention, size, rank: number(convention.rank_variable) })
    }

    /// False for `torchrun`, whose variables are also set by hand, and left behind in shells.
    pub fn is_certain(&self) -> bool {
        self.convention != TORCHRUN
    }

    /// The number of processes that it started.
    pub fn size(&self) -> usize {
        self.size
    }

    /// This process's number among them, or 0 if the launcher does not say.
    pub fn rank(&self) -> usize {
        self.rank.unwrap_or(0)
    }

    /// The same, for a process that has nothing else to go by, and so must not guess.
    pub(crate) fn stated_rank(&self) -> Result<usize> {
        let Convention { size_variable, rank_variable, .. } = self.convention;
        let size = self.size;
        self.rank.filter(|&rank| rank < size).ok_or_else(|| {
            Error::settings(format!(
                "{size_variable} is {size}, but {rank_variable} is not a number below that; set \
                 it, or give rank and world_size"
            ))
        })
    }

    /// Refuses a world that lacks some of the launcher's processes. Left alone, each part would
    /// load the same samples and the job would look like a success. `fix` says what to do.
    pub fn check_world(&self, world_size: usize, fix: &str) -> Result<()> {
        let Convention { name, size_variable, .. } = self.convention;
        let size = self.size;
        if world_size >= size {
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
        self.convention == SRUN && offers.iter().all(|variable| env::var_os(variable).is_none())
    }
}
