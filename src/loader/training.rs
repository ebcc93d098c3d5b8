//! The loader: the run's plan, the layout and the threads, put together for one rank.

use std::ops::Range;
use std::sync::Arc;

use super::batch::spec;
use super::loss::LossSum;
use super::notices::Notices;
use super::plan_view::PlanView;
use super::prefetch::batch_reader::BatchReader;
use super::prefetch::lookahead::Pace;
use super::prefetch::memory::Memory;
use super::prefetch::prefetcher::Prefetcher;
use super::prefetch::task::Task;
use super::prefetch::worker_pool::{self, WorkerPool};
use super::rank_spec::RankSpec;
use super::run_plan::RunPlan;
use super::shared_settings;
use super::steps::{Step, Steps, Targets, Validation};
use crate::base::Result;
use crate::catalogue::DataSummary;
use crate::comm::{self, Comm};
use crate::layout::{BatchSchedule, Layout};
use crate::plan::{Outline, State};
use crate::read::StallWatch;
use crate::settings::{Phase, Settings, StepSet};

/// One rank's view of a training run. See the [crate's front page](crate) for an example.
///
/// Dropping it, and any [`Validation`] made from it, stops its threads.
pub struct Loader {
    run: RunPlan,
    layout: Layout,
    targets: Targets,
    /// Made by `start`, for as many steps as the plan has ready.
    training: Option<Steps>,
    /// Where `training` begins.
    start: u64,
    /// The step before which the ranks last confirmed that they agree.
    agreed_at: Option<u64>,
    pool: Option<Arc<WorkerPool<Task>>>,
    memory: Memory,
    notices: Arc<Notices>,
}

impl Loader {
    /// Every rank must call this. Checks the settings, reads the shards' headers, takes rank 0's
    /// seed, and confirms that all ranks have the same plan and data.
    ///
    /// Its time and memory do not depend on the number of tokens or steps, unless documents have to
    /// be found in files with no index. A fault in the settings or the files, on any rank, is an
    /// error on every rank.
    pub fn new(settings: &Settings, comm: &dyn Comm) -> Result<Self> {
        let layout =
            |settings: &_| comm::settle(comm, Layout::new(settings, comm.rank(), comm.size()));
        Self::open(settings, layout, comm)
    }

    /// The same, for a rank whose `comm` may hold it alone, or number the ranks in another way.
    pub(crate) fn with_rank(settings: &Settings, rank: RankSpec, comm: &dyn Comm) -> Result<Self> {
        Self::open(settings, |settings| Layout::of_rank(settings, rank, comm), comm)
    }

    fn open(
        settings: &Settings,
        layout_for: impl FnOnce(&Settings) -> Result<Layout>,
        comm: &dyn Comm,
    ) -> Result<Self> {
        let settings = &comm::settle(comm, settings.resolved_and_checked())?;
        comm::agree(comm, &shared_settings::of_settings(settings))?;
        let layout = layout_for(settings)?;
        // Even a rank that was given a number has to join in.
        let default_threads = worker_pool::default_threads(comm)?;
        let threads = settings.threads.unwrap_or(default_threads);
        let run = RunPlan::new(settings, threads, |phase| settings.needs_index(phase), comm)?;
        comm::settle(comm, Self::over(run, layout, threads, comm.size()))
    }

    /// `ranks_in_reach` are those of the `Comm`.
    fn over(run: RunPlan, layout: Layout, threads: usize, ranks_in_reach: usize) -> Result<Self> {
        let settings = &run.settings;
        spec::check_vocabulary_fits(&run)?;
        // Stages that a checkpoint may lie beyond are checked once the start is known.
        if settings.stage.is_empty() {
            layout.check_fits(settings.global_batch_size, settings)?;
        }
        let targets = if !run.has_uneven_targets() {
            Targets::Planned
        } else if ranks_in_reach as u64 >= layout.replicas {
            Targets::Counted
        } else {
            Targets::Unknown
        };

        let largest = run.largest_step();
        let step = [layout.loads(largest), layout.rows_per_load(largest)];
        let counts_ahead = targets == Targets::Counted;
        let memory = Memory::new(settings, run.reader.shards(), threads, step, counts_ahead)?;
        let pool = match threads {
            0 => None,
            _ => Some(Arc::new(WorkerPool::new(threads, memory.depth, Task::run)?)),
        };
        Ok(Self {
            layout,
            targets,
            training: None,
            start: run.steps.start,
            agreed_at: None,
            pool,
            memory,
            notices: Arc::new(Notices::new()),
            run,
        })
    }

    /// Every rank must call this. Gives the next step, or `None` at the end of the plan or at
    /// `stop_step`. Micro-batches that were not taken from the step before are passed over.
    ///
    /// Before the first step and at the end of each epoch it confirms that the ranks agree, and
    /// under a peer's order it has tables built. Where targets depend on the data it starts an
    /// all-reduce, which is read a step later. Otherwise it does not communicate.
    pub fn next_step(&mut self, comm: &dyn Comm) -> Result<Option<Step<'_>>> {
        let mut next = self.finish_step()?;
        if next.is_none() {
            self.start(comm)?;
            next = self.finish_step()?;
        }

        let number = next.unwrap_or(self.run.steps.end);
        let agreed_at = self.agreed_at.expect("`start` has agreed");
        let is_new_epoch =
            self.steps_per_epoch().is_some_and(|steps| number / steps > agreed_at / steps);
        let has_just_ended = next.is_none() && agreed_at != number;
        if is_new_epoch || has_just_ended {
            self.run.confirm_agreement(number, comm)?;
            self.check_data(comm)?;
            self.agreed_at = Some(number);
        }
        match &mut self.training {
            Some(steps) if next.is_some() => steps.begin_step(comm).map(Some),
            _ => Ok(None),
        }
    }

    /// Gives the next of the steps that are ready, if any.
    fn finish_step(&mut self) -> Result<Option<u64>> {
        self.training.as_mut().map_or(Ok(None), Steps::finish_step)
    }

    /// Every rank must call this, or none: the first [`next_step`](Self::next_step) does if need
    /// be. Confirms that the ranks agree and that the steps to come fit them, and builds any
    /// tables.
    pub(crate) fn start(&mut self, comm: &dyn Comm) -> Result<()> {
        let position = self.position();
        let end = self.run.steps.end;
        if self.agreed_at.is_none() {
            self.run.confirm_agreement(position, comm)?;
            comm::settle(comm, self.run.check_launch(&self.layout))?;
            self.agreed_at = Some(position);
        }
        let first = self.run.skip_steps.gaps_in(position..end).next().map(|taken| taken.start);
        self.training = None;
        self.start = if first.is_some() { position } else { end };
        if let Some(first) = first {
            self.run.prepare(first, comm)?;
            let RunPlan { training, skip_steps, .. } = &self.run;
            self.training = Some(self.steps(
                Phase::Training,
                first..end.min(training.ready_steps().end),
                skip_steps,
            ));
        }
        Ok(())
    }

    /// Starts a pass over the validation data, if there is any. It leaves the training position
    /// alone. Add each row to a [`loss_sum`](Self::loss_sum).
    pub fn validation(&self) -> Option<Validation> {
        let plan = self.run.validation.as_ref()?;
        Some(Validation(self.steps(Phase::Validation, 0..plan.steps, &StepSet::default())))
    }

    /// An empty sum for the losses of one [`validation`](Self::validation).
    pub fn loss_sum(&self) -> LossSum {
        LossSum::new(self.run.validation.as_deref(), self.speaks_for_replica())
    }

    /// What resumes the run after the last step whose micro-batches were all taken. Prefetched
    /// ones do not count. It is the same on every rank.
    pub fn state(&self) -> State {
        self.run.state(self.position())
    }

    /// Carries on from `state`, in constant time, whatever ranks and micro-batch size saved it. It
    /// overrides `start_step` and a random seed, and adds its skips. A state whose past differs
    /// from this plan's is refused, and leaves the loader as it was.
    pub fn resume(&mut self, state: &State) -> Result<()> {
        self.run = self.run.resumed(state)?;
        self.training = None;
        self.start = state.step();
        self.agreed_at = None;
        Ok(())
    }

    /// Every rank must call this. Checks that no shard has shrunk, changed or been replaced since
    /// start-up. Call it before saving a state; [`Checkpoints`](crate::Checkpoints) does.
    pub fn check_data(&self, comm: &dyn Comm) -> Result<()> {
        self.run.reader.check_unchanged(comm)
    }

    /// Makes any token outside `0..vocab_size` an error from the current step on, for callers who
    /// learn the size from the [`data`](Self::data) or from a checkpoint. Every rank must call this
    /// at the same step.
    pub(crate) fn set_vocab_size(&mut self, vocab_size: u64) -> Result<()> {
        let settings = Settings { vocab_size: Some(vocab_size), ..self.run.settings.clone() };
        settings.check_ranges()?;
        self.run.settings = settings;
        self.start = self.position();
        self.training = None;
        Ok(())
    }

    /// The number of the step under way, or else the one after the last that was taken.
    pub fn position(&self) -> u64 {
        self.training.as_ref().and_then(Steps::position).unwrap_or(self.start)
    }

    /// The number of steps in the whole plan, whatever is skipped and wherever this launch stops.
    pub fn total_steps(&self) -> u64 {
        self.run.training.steps
    }

    /// The number of steps in an epoch, or `None` under `train_iters`.
    pub fn steps_per_epoch(&self) -> Option<u64> {
        self.run.training.steps_per_epoch()
    }

    /// How many times the steps before the [`position`](Self::position) go through each of the
    /// [`sources`](Self::sources), over all ranks. Skipped steps count. A Megatron blend gives 0
    /// until its first step has been taken.
    pub fn passes(&self) -> Vec<f64> {
        self.run.training.passes_before(self.position())
    }

    /// The seed that all ranks use.
    pub fn seed(&self) -> u64 {
        self.run.training.seed
    }

    /// The names of the training sources, in natural order.
    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.run.training.source_names()
    }

    /// The names of the validation sources, in natural order.
    pub fn validation_sources(&self) -> impl Iterator<Item = &str> {
        self.run.validation.iter().flat_map(|plan| plan.source_names())
    }

    /// What the whole plan takes from each source. Every rank of `comm` must call this, since a
    /// Megatron blend needs its tables for it.
    pub(crate) fn outline(&mut self, comm: &dyn Comm) -> Result<Outline> {
        self.run.outline(comm)
    }

    /// What the data paths hold.
    pub fn data(&self) -> DataSummary {
        DataSummary::of(&self.run.reader.catalogue)
    }

    /// The number of threads that fill this rank's batches.
    pub fn threads(&self) -> usize {
        self.pool.as_ref().map_or(0, |pool| pool.size())
    }

    /// True on one rank of each model replica, in its last pipeline stage; so on every rank if
    /// there is no model parallelism. Sums over these ranks count each sample once.
    pub fn speaks_for_replica(&self) -> bool {
        self.layout.speaks_for_replica
    }

    /// A way for another thread to learn that a read has stalled.
    pub fn stall_watch(&self) -> StallWatch {
        StallWatch::new(&self.run.reader)
    }

    /// The step that was handed out last, for a caller that cannot hold on to a borrow.
    pub(crate) fn current_step(&mut self) -> Option<Step<'_>> {
        self.training.as_mut()?.current_step()
    }

    /// Its plan, until it is next resumed.
    pub(crate) fn plan_view(&self) -> PlanView {
        PlanView { run: self.run.clone(), layout: self.layout }
    }

    fn steps(&self, phase: Phase, steps: Range<u64>, skipped: &StepSet) -> Steps {
        let batch_schedule =
            BatchSchedule::new(self.run.plan_of(phase), steps, skipped, &self.layout);
        let batch_reader =
            BatchReader::new(&self.run, phase, batch_schedule, self.layout, &self.memory);
        Steps::new(
            Prefetcher::new(
                batch_reader,
                Pace::of(&self.run),
                self.pool.as_ref(),
                self.memory.depth,
            ),
            self.targets,
            Arc::clone(&self.notices),
        )
    }
}
