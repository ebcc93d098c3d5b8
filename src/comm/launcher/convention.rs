//! The variables by which each launcher tells a process its place.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Convention {
    pub name: &'static str,
    pub rank_variable: &'static str,
    pub size_variable: &'static str,
    /// One whose value differs from launch to launch.
    pub id_variable: Option<&'static str>,
}

impl Convention {
    const fn new(name: &'static str, rank: &'static str, size: &'static str) -> Self {
        Self { name, rank_variable: rank, size_variable: size, id_variable: None }
    }

    /// Those that tell one launch from another, if any can.
    pub fn identifying_variables(self) -> Option<[&'static str; 3]> {
        Some([self.id_variable?, self.rank_variable, self.size_variable])
    }
}

pub const TORCHRUN: Convention = Convention {
    id_variable: Some("TORCHELASTIC_ERROR_FILE"),
    ..Convention::new("torchrun", "RANK", "WORLD_SIZE")
};
pub const OPEN_MPI: Convention = Convention {
    id_variable: Some("PMIX_NAMESPACE"),
    ..Convention::new("Open MPI's mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
};
pub const PMI: Convention =
    Convention::new("MPICH's mpiexec or srun --mpi=pmi2", "PMI_RANK", "PMI_SIZE");
pub const SRUN: Convention = Convention::new("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS");

/// A launcher that runs inside another inherits its variables, which then count nodes, not ranks.
pub const INNERMOST_FIRST: [Convention; 7] = [
    TORCHRUN,
    OPEN_MPI,
    Convention::new("MVAPICH's mpirun_rsh", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    PMI,
    Convention::new("jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"),
    Convention::new("Flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    SRUN,
];

/// Set by launchers that give the size to the MPI library alone: Cray's PALS and ALPS, MPICH's
/// `mpiexec -pmi-port`, and any other that speaks PMIx.
pub const RANKS_WITH_NO_SIZE: [&str; 4] = ["PALS_RANKID", "ALPS_APP_PE", "PMI_ID", "PMIX_RANK"];
