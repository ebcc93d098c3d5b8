use super::{Comm, Pending, Reduce};
use crate::Result;

/// Lets any one rank stop all of them after the same step, without making them meet at each step.
///
/// Each call starts an all-reduce and reads the one from the call before, so a wish to stop takes
/// effect one call later. It installs no signal handler: the wish is the caller's.
///
/// ```
/// # use pretrain_loader::comm::{Solo, StopVote};
/// let mut vote = StopVote::new(&Solo);
/// assert!(!vote.should_stop(true)?);
/// assert!(vote.should_stop(false)?);
/// vote.finish()?;
/// # Ok::<(), pretrain_loader::Error>(())
/// ```
#[must_use = "the last vote must be finished"]
pub struct StopVote<'a> {
    comm: &'a dyn Comm,
    ballots: Ballots,
}

impl<'a> StopVote<'a> {
    /// A vote among the ranks of `comm`.
    pub fn new(comm: &'a dyn Comm) -> Self {
        Self { comm, ballots: Ballots::default() }
    }

    /// Every rank must call this, once a step. It turns true in the same call on all of them, and
    /// stays so.
    pub fn should_stop(&mut self, wish: bool) -> Result<bool> {
        self.ballots.cast(wish, self.comm)
    }

    /// Every rank must call this, before MPI ends. Waits for the last vote, and says whether any
    /// rank wished to stop.
    pub fn finish(mut self) -> Result<bool> {
        self.ballots.count(self.comm)
    }
}

/// A [`StopVote`] that borrows nothing, for the Python binding.
#[derive(Default)]
pub struct Ballots {
    pending: Option<Pending>,
    stopped: bool,
}

impl Ballots {
    /// Every rank must call this, as [`StopVote::should_stop`].
    pub fn cast(&mut self, wish: bool, comm: &dyn Comm) -> Result<bool> {
        if !self.count(comm)? {
            self.pending = Some(comm.start_all_reduce(vec![wish.into()], Reduce::Max));
        }
        Ok(self.stopped)
    }

    fn count(&mut self, comm: &dyn Comm) -> Result<bool> {
        if let Some(pending) = self.pending.take() {
            self.stopped = comm.finish_all_reduce(pending)?[0] != 0;
        }
        Ok(self.stopped)
    }
}
