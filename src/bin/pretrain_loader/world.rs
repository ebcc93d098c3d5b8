//! The ranks of the job: MPI's, or this process alone if nothing launched it or the build has no MPI.

use std::env;
use std::time::Duration;

use pretrain_loader::Result;
use pretrain_loader::comm::{self, Comm};

/// What launchers give their processes, besides a variable with `RANK` in its name: PMIx, PMI,
/// PALS, ALPS, `srun`, IBM's POE and HPE's MPT. A batch script or a login shell has none of these.
const LAUNCH_VARIABLES: [&str; 12] = [
    "PMIX_NAMESPACE",
    "PMI_FD",
    "PMI_ID",
    "PMI_JOBID",
    "PMI_PORT",
    "PMI_SIZE",
    "PALS_APID",
    "ALPS_APP_PE",
    "SLURM_STEP_ID",
    "SLURM_STEPID",
    "MP_CHILD",
    "MPI_ENVIRONMENT",
];

/// Whether any launcher, even one that we cannot name, may have started this process. It errs
/// towards yes: that costs MPI's start-up, while a wrong no has every process load the same data.
pub fn may_be_launched() -> bool {
    let is_from_launcher = |name: &str| name.contains("RANK") || LAUNCH_VARIABLES.contains(&name);
    comm::Launcher::detect().is_some()
        || env::vars_os().any(|(name, _)| is_from_launcher(&name.to_string_lossy()))
}

/// Gives `work` the ranks. An error in it is reported once, and ends the whole job.
#[cfg(feature = "mpi")]
pub fn with_ranks<T>(timeout: Duration, work: impl FnOnce(&dyn Comm) -> Result<T>) -> Result<T> {
    // Starting MPI takes a third of a second, and a process that is alone has no use for it.
    if !may_be_launched() || comm::Launcher::is_left_over() {
        return work(&comm::Solo).map_err(as_mpi_reports_it);
    }
    let mpi = comm::Mpi::init(timeout)?;
    match work(&mpi) {
        Ok(outcome) => {
            mpi.finish();
            Ok(outcome)
        }
        Err(error) => mpi.fail(&error),
    }
}

/// So that an error reads the same on one process, with a launcher or without.
#[cfg(feature = "mpi")]
fn as_mpi_reports_it(error: pretrain_loader::Error) -> pretrain_loader::Error {
    if error.is_on_every_rank() {
        return error;
    }
    let message = format!("{error} (reported by rank 0 on {})", comm::host());
    pretrain_loader::Error::new(error.kind(), message)
}

/// Gives `work` the one rank.
#[cfg(not(feature = "mpi"))]
pub fn with_ranks<T>(_: Duration, work: impl FnOnce(&dyn Comm) -> Result<T>) -> Result<T> {
    comm::Launcher::check_alone(
        "this program was built without MPI, so start one process, or build it with the default \
         features",
    )?;
    work(&comm::Solo)
}
