//! Stopping all ranks after the same step.

use super::collectives::{Comm, Pending, Reduce};
use crate::base::Result;

/// Lets any one rank stop all of them after the same step, without making them meet at each step.
///
/// Each call starts an all-reduce and reads the one from the call before, so a wish to stop takes
/// effect one call later. It installs no signal handler: the wish is the caller's.
///
/// ```
/// # use pretrain_loader::comm::{Solo, StopVote};
/// let mut vote = StopVote::new();
/// assert!(!vote.should_stop(true, &Solo)?);
/// assert!(vote.should_stop(false, &Solo)?);
/// vote.finish(&Solo)?;
/// # Ok::<(), pretrain_loader::Error>(())
/// ```
#[derive(Debug, Default)]
#[must_use = "the last vote must be finished"]
pub struct StopVote {
    pending: Option<Pending>,
    stopped: bool,
}

impl StopVote {
    /// One in which no rank has wished to stop.
    pub fn new() -> Self {
        Self::default()
    }

    /// Every rank must call this, once a step and always with the same `comm`. It turns true in the
    /// same call on all of them, and stays so.
    pub fn should_stop(&mut self, wish: bool, comm: &dyn Comm) -> Result<bool> {
        if !self.count(comm)? {
            self.pending = Some(comm.start_all_reduce(vec![wish.into()], Reduce::Max));
        }
        Ok(self.stopped)
    }

    /// Every rank must call this, before MPI ends. Waits for the last vote, and says whether any
    /// rank wished to stop.
    pub fn finish(mut self, comm: &dyn Comm) -> Result<bool> {
        self.count(comm)
    }

    fn count(&mut self, comm: &dyn Comm) -> Result<bool> {
        if let Some(pending) = self.pending.take() {
            self.stopped = comm.finish_all_reduce(pending)?[0] != 0;
        }
        Ok(self.stopped)
    }
}
