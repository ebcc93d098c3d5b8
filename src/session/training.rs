//! The session: a loader, its place in the current step, and the vote to stop.

use std::fmt;

use serde::de::DeserializeOwned;

use super::cursor::{Cursor, StepInfo, StepSource};
use super::validation::ValidationPass;
use crate::base::{Error, Result};
use crate::comm::{Comm, Solo, StopVote};
use crate::loader::run_plan::RunPlan;
use crate::loader::{self, Batch, Checkpoints, Loader, PlanView, RankSpec, Step, needs_group};
use crate::plan::{Outline, State};
use crate::settings::Settings;

/// As for a micro-batch: `cu_seqlens` must fit in 32 bits, and the rows in memory.
const MOST_TOKENS_IN_A_BATCH: u64 = 1 << 28;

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
    /// The plan of `batch_at`, which is kept for the sake of any tables that it has built.
    random_access: Option<RunPlan>,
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
            Some(rank) => Loader::seated(&settings, rank, comm)?,
            None => Loader::new(&settings, comm)?,
        };
        Ok(Self {
            ranks: loader.course().ranks(),
            cursor: Cursor::new(loader),
            vote: StopVote::new(),
            random_access: None,
        })
    }

    /// The loader, for its position, state, sources and data.
    pub fn loader(&self) -> &Loader {
        &self.cursor.source
    }

    /// The plan, as it stands until the next resume.
    pub fn plan_view(&self) -> PlanView {
        self.loader().course()
    }

    /// Every rank of `comm` must call this. Gives what the whole plan takes from each source.
    ///
    /// Only a Megatron blend communicates, to build its tables. So after [`start`](Self::start),
    /// one rank can ask alone, with [`Solo`].
    pub fn outline(&mut self, comm: &dyn Comm) -> Result<Outline> {
        self.cursor.source.outline(comm)
    }

    /// Carries on from `state`, as [`Loader::resume`] does.
    pub fn resume(&mut self, state: &State) -> Result<()> {
        self.cursor.source.resume(state)?;
        self.note_restart();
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
            self.note_restart();
        }
        saved
    }

    /// Every rank must call this, between the same two steps. Makes any token outside
    /// `0..vocab_size` an error from now on. It is for a caller that learns the size from the data
    /// or from a checkpoint.
    pub fn set_vocab_size(&mut self, vocab_size: u64) -> Result<()> {
        self.cursor.source.set_vocab_size(vocab_size)?;
        self.note_restart();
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

    /// The whole of any training step as one batch, in the order of its slots. It is the same on
    /// every rank, needs no other rank, and leaves the position alone.
    pub fn batch_at(&mut self, step: u64) -> Result<Batch> {
        let loader = &self.cursor.source;
        let run_plan = self.random_access.get_or_insert_with(|| loader.course().schedule);
        check_can_be_one_batch(run_plan, step)?;
        run_plan.prepare(step, &Solo)?;
        loader::whole_step(run_plan, step)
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

    fn note_restart(&mut self) {
        self.cursor.leave_step();
        self.random_access = None;
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let position = self.loader().position();
        f.debug_struct("Session").field("position", &position).finish_non_exhaustive()
    }
}

fn check_can_be_one_batch(run_plan: &RunPlan, step: u64) -> Result<()> {
    let plan = &run_plan.training;
    if step >= plan.steps {
        return Err(Error::settings(format!(
            "--step {step} is past the end of the plan, which has {} steps, counted from 0; give \
             the run's own --epochs or --train-iters",
            plan.steps
        )));
    }
    let rows = plan.stages.at(step).global_batch_size;
    if rows * (plan.seq_length as u64).max(256) > MOST_TOKENS_IN_A_BATCH {
        return Err(Error::settings(format!(
            "step {step} has {rows} rows of {} tokens; at most 2^20 rows and 2^28 tokens can be \
             shown",
            plan.seq_length
        )));
    }
    Ok(())
}
