//! The session: a loader, its place in the current step, and the vote to stop.

use std::fmt;

use serde::de::DeserializeOwned;

use super::cursor::{Cursor, StepInfo, StepSource};
use super::validation::ValidationPass;
use crate::base::Result;
use crate::comm::{Comm, StopVote};
use crate::loader::{Batch, Checkpoints, Loader, PlanView, RankSpec, Step, needs_group};
use crate::plan::{Outline, State};
use crate::settings::Settings;

/// What a binding chooses, rather than its user. Nothing here changes what a step holds.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// This rank's place. By default it is that in the `Comm`, as for [`Loader::new`].
    ///
    /// If it is given, the `Comm` holds equally many ranks of every replica, in any order, or else
    /// this rank alone. A rank that is alone gets the same batches and states. But nothing checks
    /// that the ranks agree, and whatever needs the others is an error: a random seed, a number of
    /// targets that depends on the data, the validation loss and the vote to stop.
    pub rank: Option<RankSpec>,
    /// Whether a batch's tokens, and its labels, are each an array of their own with no gaps.
    /// Otherwise they are usually two views of the same rows, which saves a copy.
    pub contiguous: bool,
}

/// One rank's view of a training run, for a caller that holds no borrow between calls. See the
/// [module](crate::session) for an example.
///
/// A wait that was [interrupted](crate::session::interruptible) leaves it failed. To take that step
/// again, [`resume`](Self::resume) from the loader's own [`state`](Loader::state).
pub struct Session {
    cursor: Cursor<Loader>,
    vote: StopVote,
    /// In all replicas, whether or not the `Comm` holds them.
    ranks: u64,
}

impl StepSource for Loader {
    fn next_step(&mut self, comm: &dyn Comm) -> Result<Option<Step<'_>>> {
        Loader::next_step(self, comm)
    }

    fn current_step(&mut self) -> Option<Step<'_>> {
        Loader::current_step(self)
    }
}

impl Session {
    /// Every rank must call this. It does all that [`Loader::new`] does.
    pub fn new(settings: &Settings, options: &Options, comm: &dyn Comm) -> Result<Self> {
        let settings = Settings { contiguous: options.contiguous, ..settings.clone() };
        let loader = match options.rank {
            Some(rank) => Loader::with_rank(&settings, rank, comm)?,
            None => Loader::new(&settings, comm)?,
        };
        Ok(Self {
            ranks: loader.plan_view().ranks(),
            cursor: Cursor::new(loader),
            vote: StopVote::new(),
        })
    }

    /// The loader, for its position, state, sources and data.
    pub fn loader(&self) -> &Loader {
        &self.cursor.source
    }

    /// The plan, as it stands until the next resume.
    pub fn plan_view(&self) -> PlanView {
        self.loader().plan_view()
    }

    /// Every rank of `comm` must call this. Gives what the whole plan takes from each source. Its
    /// stages do not list their own sources, which a [`Preview`](crate::Preview) does.
    ///
    /// Only a Megatron blend communicates, to build its tables. So after [`start`](Self::start),
    /// one rank can ask alone, with [`Solo`](crate::comm::Solo).
    pub fn outline(&mut self, comm: &dyn Comm) -> Result<Outline> {
        self.cursor.source.outline(comm)
    }

    /// Carries on from `state`, as [`Loader::resume`] does.
    pub fn resume(&mut self, state: &State) -> Result<()> {
        self.cursor.source.resume(state)?;
        self.cursor.leave_step();
        Ok(())
    }

    /// Every rank must call this. Carries on from a folder, as [`Checkpoints::resume`] does. To
    /// save there, give [`Checkpoints::save`] the [`loader`](Self::loader).
    pub fn resume_from<T: DeserializeOwned>(
        &mut self,
        checkpoints: &Checkpoints,
        comm: &dyn Comm,
    ) -> Result<Option<T>> {
        let saved = checkpoints.resume(&mut self.cursor.source, comm);
        // After an error this rank may have resumed, though another could not.
        if !matches!(saved, Ok(None)) {
            self.cursor.leave_step();
        }
        saved
    }

    /// Makes any token outside `0..vocab_size` an error from now on. It is for a caller that learns
    /// the size from the data or from a checkpoint. It does not communicate, so give every rank the
    /// same size between the same two steps.
    pub fn set_vocab_size(&mut self, vocab_size: u64) -> Result<()> {
        self.cursor.source.set_vocab_size(vocab_size)?;
        self.cursor.leave_step();
        Ok(())
    }

    /// Every rank must call this, or none. Does now what the first step would have to: confirms
    /// that the ranks agree and that the steps to come fit them, and builds any tables. A step that
    /// is under way begins again.
    pub fn start(&mut self, comm: &dyn Comm) -> Result<()> {
        self.cursor.leave_step();
        self.cursor.source.start(comm)
    }

    /// Every rank must call this. Begins the next step, as [`Loader::next_step`] does, and so
    /// passes over the micro-batches that were not taken from the step before.
    pub fn next_step(&mut self, comm: &dyn Comm) -> Result<Option<StepInfo>> {
        self.cursor.next_step(comm)
    }

    /// Every rank must call this. Gives the step under way if any of it is left, or else begins the
    /// next. A new loop starts with this, so that it loses nothing that an earlier one left.
    pub fn current_or_next_step(&mut self, comm: &dyn Comm) -> Result<Option<StepInfo>> {
        self.cursor.current_or_next_step(comm)
    }

    /// The next micro-batch of `step`, or `None` after its last. It is an error if the session has
    /// left that step.
    pub fn next_batch_of(&mut self, step: &StepInfo) -> Result<Option<Batch>> {
        self.cursor.next_batch_of(step)
    }

    /// Every rank must call this. Gives the next micro-batch of the step under way, or else the
    /// first of the next step, or `None` at the end.
    pub fn next_batch(&mut self, comm: &dyn Comm) -> Result<Option<Batch>> {
        self.cursor.next_batch(comm)
    }

    /// Starts a pass over the validation data, if there is any. It leaves the training position
    /// alone.
    pub fn validation(&self) -> Option<ValidationPass> {
        let loader = self.loader();
        Some(ValidationPass::new(loader.validation()?, loader.loss_sum(), &self.plan_view()))
    }

    /// Every rank must call this, once a step. It turns true on all ranks in the call after the one
    /// in which any wished it, and stays so. The ranks do not wait for each other.
    pub fn should_stop(&mut self, wish: bool, comm: &dyn Comm) -> Result<bool> {
        if comm.size() == 1 && self.ranks > 1 {
            return Err(needs_group("should_stop"));
        }
        self.vote.should_stop(wish, comm)
    }

    /// Every rank must call this, or none. Waits for the last vote of
    /// [`should_stop`](Self::should_stop), and stops the threads. Dropping the session does only
    /// the latter.
    pub fn finish(self, comm: &dyn Comm) -> Result<()> {
        self.vote.finish(comm).map(drop)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let position = self.loader().position();
        f.debug_struct("Session").field("position", &position).finish_non_exhaustive()
    }
}
