//! The ranks of the job: MPI's, or this process alone in a build without MPI.

use std::time::Duration;

use pretrain_loader::Result;
use pretrain_loader::comm::{self, Comm};

/// Whether a launcher that we know of, or any that speaks PMIx, started this process.
pub fn is_launched() -> bool {
    comm::Launcher::detect().is_some() || std::env::var_os("PMIX_RANK").is_some()
}

/// Gives `work` the ranks. An error in it is reported once, and ends the whole job.
#[cfg(feature = "mpi")]
pub fn with_ranks<T>(timeout: Duration, work: impl FnOnce(&dyn Comm) -> Result<T>) -> Result<T> {
    let mpi = comm::Mpi::init(timeout)?;
    match work(&mpi) {
        Ok(outcome) => {
            mpi.finish();
            Ok(outcome)
        }
        Err(error) => mpi.fail(&error),
    }
}

/// Gives `work` the one rank.
#[cfg(not(feature = "mpi"))]
pub fn with_ranks<T>(_: Duration, work: impl FnOnce(&dyn Comm) -> Result<T>) -> Result<T> {
    if let Some(launcher) = comm::Launcher::detect() {
        let fix = "this program was built without MPI, so start one process, or build it with the \
                   default features";
        launcher.check_world(1, fix)?;
    }
    work(&comm::Solo)
}
