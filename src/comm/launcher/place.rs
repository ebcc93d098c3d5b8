//! The launcher of this process, as programs see it.

use super::convention::TORCHRUN;
use super::detect::{Claim, Launchers};
use crate::base::Result;

/// The program that started this process as one of several, such as `mpirun`, `srun` or `torchrun`.
///
/// It is known from the environment, so it can be asked before MPI has started. Variables that are
/// left over from another launch, as in the shell of `srun --pty`, do not count.
///
/// ```
/// # use pretrain_loader::comm::{Comm, Launcher, Solo};
/// if let Some(launcher) = Launcher::detect() {
///     launcher.check_world(Solo.size(), "start this program by itself")?;
/// }
/// # Ok::<(), pretrain_loader::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launcher(Claim);

impl Launcher {
    /// The launcher that the environment names, if any, for a process that will get its rank from
    /// MPI or the like. Of several, it is the likeliest to be the innermost.
    pub fn detect() -> Option<Self> {
        Launchers::of_this_process().likeliest().map(Self)
    }

    /// The same, for a process that will take its rank from the launcher, and so must not guess. It
    /// logs the place, with the variables that gave it.
    ///
    /// It is an error if launchers disagree, or if one gives only a rank or only a size.
    pub fn place() -> Result<Option<Self>> {
        let launchers = Launchers::of_this_process();
        let Some(claim) = launchers.beyond_doubt()? else {
            if let Some(reason) = launchers.leftover {
                log_leftover(reason);
            }
            return Ok(None);
        };
        let launcher = Self(claim);
        log::info!("this process is rank {} of {}, by {claim}", launcher.rank(), launcher.size());
        Ok(Some(launcher))
    }

    /// Refuses a process that is one of several, even under a launcher that gives no size. It is
    /// for a program that cannot reach the others. `fix` says what to do.
    pub fn check_alone(fix: &str) -> Result<()> {
        Launchers::of_this_process().check_world(1, fix)
    }

    /// Whether this process is alone, though it holds the variables of a Slurm step. If so it logs
    /// why. MPI would take those variables at their word, so such a process should not start it.
    pub fn is_left_over() -> bool {
        let launchers = Launchers::of_this_process();
        let reason = launchers.leftover.filter(|_| !launchers.names_any());
        reason.inspect(|reason| log_leftover(reason)).is_some()
    }

    /// False for `torchrun`, whose variables are also set by hand, and left behind in shells.
    pub fn is_certain(&self) -> bool {
        self.0.convention != TORCHRUN
    }

    /// The number of processes that it started.
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// This process's number among them, or 0 if the launcher does not say.
    pub fn rank(&self) -> usize {
        self.0.rank.unwrap_or(0)
    }

    /// Refuses a world that lacks some of the launcher's processes. Left alone, each part would
    /// load the same samples and the job would look like a success. `fix` says what to do.
    pub fn check_world(&self, world_size: usize, fix: &str) -> Result<()> {
        self.0.check_world(world_size, fix)
    }
}

fn log_leftover(reason: &str) {
    log::info!("this process is alone, whatever SLURM_STEP_NUM_TASKS says: {reason}");
}
