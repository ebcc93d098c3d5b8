//! The loader: the run's plan, the layout and the threads, put together for one rank.

use std::ops::Range;
use std::sync::Arc;

use super::batch::{Batch, spec};
use super::loss::LossSum;
use super::plan_view::PlanView;
use super::prefetch::batch_reader::BatchReader;
use super::prefetch::memory::Memory;
use super::prefetch::prefetcher::Prefetcher;
use super::prefetch::worker_pool::{self, WorkerPool};
use super::prefetch::workers::Task;
use super::rank_spec::RankSpec;
use super::run_plan::RunPlan;
use super::shared_settings;
use super::steps::{Step, Steps, Targets, Validation};
use crate::base::Result;
use crate::catalogue::DataSummary;
use crate::comm::{self, Comm};
use crate::layout::{BatchSchedule, Layout};
use crate::plan::{Outline, Plan, State};
use crate::read::StallWatch;
use crate::settings::{Settings, StepSet};

/// One rank's view of a training run. See the [crate's front page](crate) for an example.
///
/// Dropping it, and any [`Validation`] made from it, stops its threads.
pub struct Loader {
    schedule: RunPlan,
    layout: Layout,
    targets: Targets,
    /// Made by `start`, for as many steps as the schedule has ready.
    training: Option<Steps>,
    /// Where `training` begins.
    start: u64,
    /// The step before which the ranks last confirmed that they agree.
    agreed_at: Option<u64>,
    pool: Option<Arc<WorkerPool<Task>>>,
    memory: Memory,
}

impl Loader {
    /// Every rank must call this. Checks the settings, reads the shards' headers, takes rank 0's
    /// seed, and confirms that all ranks have the same plan and data.
    ///
    /// Its time and memory do not depend on the number of tokens or steps, unless documents have to
    /// be found in files with no index. A fault in the settings or the files, on any rank, is an
    /// error on every rank.
    pub fn new(settings: &Settings, comm: &dyn Comm) -> Result<Self> {
        let layout = |it: &_| comm::settle(comm, Layout::new(it, comm.rank(), comm.size()));
        Self::open(settings, layout, comm)
    }

    /// The same, for a rank whose `comm` may hold it alone, or number the ranks in another way.
    #[doc(hidden)]
    pub fn seated(settings: &Settings, seat: RankSpec, comm: &dyn Comm) -> Result<Self> {
        Self::open(settings, |settings| Layout::seated(settings, seat, comm), comm)
    }

    fn open(
        settings: &Settings,
        layout: impl FnOnce(&Settings) -> Result<Layout>,
        comm: &dyn Comm,
    ) -> Result<Self> {
        let settings = &settings.resolved();
        comm::settle(comm, settings.check())?;
        comm::agree(comm, &shared_settings::of_settings(settings))?;
        let layout = layout(settings)?;
        // Even a rank that was given a number has to join in.
        let share_of_cores = worker_pool::default_threads(comm)?;
        let threads = settings.threads.unwrap_or(share_of_cores);
        let schedule = RunPlan::new(settings, threads, |phase| settings.needs_index(phase), comm)?;

        let assemble = || {
            spec::check_vocabulary_fits(&schedule)?;
            // Stages that a checkpoint may lie beyond are checked once the start is known.
            if settings.stage.is_empty() {
                layout.check_fits(settings.global_batch_size, settings)?;
            }
            let largest =
                schedule.training.stages.all().iter().map(|it| it.global_batch_size).max();
            let per_step =
                layout.micro_batches(largest.unwrap_or(0).max(settings.global_batch_size));
            let targets = match schedule.has_uneven_targets() {
                false => Targets::Planned,
                true if comm.size() as u64 >= layout.replicas => Targets::Counted,
                true => Targets::Unknown,
            };
            let (shards, counts_ahead) = (schedule.reader.shards(), targets == Targets::Counted);
            let memory = Memory::new(settings, shards, threads, per_step, counts_ahead)?;
            let pool = (threads > 0)
                .then(|| WorkerPool::new(threads, memory.depth, Task::run))
                .transpose()?;
            Ok(Self {
                layout,
                targets,
                training: None,
                start: schedule.steps.start,
                agreed_at: None,
                pool: pool.map(Arc::new),
                memory,
                schedule,
            })
        };
        comm::settle(comm, assemble())
    }

    /// Every rank must call this. Gives the next step, or `None` at the end of the plan or at
    /// `stop_step`. Micro-batches that were not taken from the step before are passed over.
    ///
    /// Before the first step and at the end of each epoch it confirms that the ranks agree, and
    /// under a peer's order it has tables built. Where targets depend on the data it starts an
    /// all-reduce, which is read a step later. Otherwise it does not communicate.
    pub fn next_step(&mut self, comm: &dyn Comm) -> Result<Option<Step<'_>>> {
        let mut next = self.training.as_mut().map_or(Ok(None), Steps::finish_step)?;
        if next.is_none() {
            self.start(comm)?;
            next = self.training.as_mut().map_or(Ok(None), Steps::finish_step)?;
        }
        let (number, epoch) = (next.unwrap_or(self.schedule.steps.end), self.steps_per_epoch());
        let agreed_at = self.agreed_at.expect("`start` has agreed");
        let is_new_epoch = epoch.is_some_and(|steps| number / steps > agreed_at / steps);
        if is_new_epoch || next.is_none() && agreed_at != number {
            self.schedule.confirm_agreement(number, comm)?;
            self.check_data(comm)?;
            self.agreed_at = Some(number);
        }
        self.training
            .as_mut()
            .filter(|_| next.is_some())
            .map(|steps| steps.begin_step(comm))
            .transpose()
    }

    /// Every rank must call this, or none: the first [`next_step`](Self::next_step) does if need
    /// be. Confirms that the ranks agree and that the steps to come fit them, and builds any
    /// tables.
    #[doc(hidden)]
    pub fn start(&mut self, comm: &dyn Comm) -> Result<()> {
        let (position, end) = (self.position(), self.schedule.steps.end);
        if self.agreed_at.is_none() {
            self.schedule.confirm_agreement(position, comm)?;
            comm::settle(comm, self.schedule.check_launch(&self.layout))?;
            self.agreed_at = Some(position);
        }
        let first = self.schedule.skip_steps.gaps_in(position..end).next().map(|taken| taken.start);
        (self.training, self.start) = (None, first.map_or(end, |_| position));
        if let Some(first) = first {
            self.schedule.prepare(first, comm)?;
            let RunPlan { training, skip_steps, .. } = &self.schedule;
            self.training =
                Some(self.steps(training, first..end.min(training.ready_steps().end), skip_steps));
        }
        Ok(())
    }

    /// Starts a pass over the validation data, if there is any. It leaves the training position
    /// alone. Add each row to a [`loss_sum`](Self::loss_sum).
    pub fn validation(&self) -> Option<Validation> {
        let plan = self.schedule.validation.as_ref()?;
        Some(Validation(self.steps(plan, 0..plan.steps, &StepSet::default())))
    }

    /// An empty sum for the losses of one [`validation`](Self::validation).
    pub fn loss_sum(&self) -> LossSum {
        LossSum::new(self.schedule.validation.as_deref(), self.speaks_for_replica())
    }

    /// What resumes the run after the last step whose micro-batches were all taken. Prefetched
    /// ones do not count. It is the same on every rank.
    pub fn state(&self) -> State {
        self.schedule.state(self.position())
    }

    /// Carries on from `state`, in constant time, whatever ranks and micro-batch size saved it. It
    /// overrides `start_step` and a random seed, and adds its skips. A state whose past differs
    /// from this plan's is refused, and leaves the loader as it was.
    pub fn resume(&mut self, state: &State) -> Result<()> {
        self.schedule = self.schedule.resumed(state)?;
        (self.training, self.start, self.agreed_at) = (None, state.step(), None);
        Ok(())
    }

    /// Every rank must call this. Checks that no shard has shrunk, changed or been replaced since
    /// start-up. Call it before saving a state; [`Checkpoints`](crate::Checkpoints) does.
    pub fn check_data(&self, comm: &dyn Comm) -> Result<()> {
        self.schedule.reader.check_unchanged(comm)
    }

    /// Makes any token outside `0..vocab_size` an error from the current step on, for callers who
    /// learn the size from the [`data`](Self::data) or from a checkpoint. Every rank must call this
    /// at the same step.
    #[doc(hidden)]
    pub fn set_vocab_size(&mut self, vocab_size: u64) -> Result<()> {
        let settings = Settings { vocab_size: Some(vocab_size), ..self.schedule.settings.clone() };
        settings.check_ranges()?;
        (self.schedule.settings, self.start, self.training) = (settings, self.position(), None);
        Ok(())
    }

    /// The number of the step under way, or else the one after the last that was taken.
    pub fn position(&self) -> u64 {
        self.training.as_ref().and_then(Steps::position).unwrap_or(self.start)
    }

    /// The number of steps in the whole plan, whatever is skipped and wherever this launch stops.
    pub fn total_steps(&self) -> u64 {
        self.schedule.training.steps
    }

    /// The number of steps in an epoch, or `None` under `train_iters`.
    pub fn steps_per_epoch(&self) -> Option<u64> {
        self.schedule.training.steps_per_epoch()
    }

    /// The seed that all ranks use.
    pub fn seed(&self) -> u64 {
        self.schedule.training.seed
    }

    /// The names of the training sources, in natural order.
    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.schedule.training.source_names()
    }

    /// The names of the validation sources, in natural order.
    pub fn validation_sources(&self) -> impl Iterator<Item = &str> {
        self.schedule.validation.iter().flat_map(|plan| plan.source_names())
    }

    /// What the whole plan takes from each source. Every rank of `comm` must call this, since a
    /// Megatron blend needs its tables for it.
    #[doc(hidden)]
    pub fn outline(&mut self, comm: &dyn Comm) -> Result<Outline> {
        self.schedule.outline(comm)
    }

    /// What the data paths hold.
    pub fn data(&self) -> DataSummary {
        DataSummary::of(&self.schedule.reader.catalogue)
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
        StallWatch::new(&self.schedule.reader)
    }

    /// The step that was handed out last, for a caller that cannot hold on to a borrow.
    #[doc(hidden)]
    pub fn current_step(&mut self) -> Option<Step<'_>> {
        self.training.as_mut()?.current_step()
    }

    /// Its course, until it is next resumed.
    #[doc(hidden)]
    pub fn course(&self) -> PlanView {
        PlanView { schedule: self.schedule.clone(), layout: self.layout }
    }

    fn steps(&self, plan: &Arc<Plan>, steps: Range<u64>, skipped: &StepSet) -> Steps {
        let batch_schedule = BatchSchedule::new(plan, steps, skipped, &self.layout);
        let filler =
            BatchReader::new(&self.schedule, plan, batch_schedule, self.layout, &self.memory);
        Steps::new(Prefetcher::new(filler, self.pool.as_ref(), self.memory.depth), self.targets)
    }
}

/// The whole of `step` as one batch, as a preview shows it.
pub(crate) fn whole_step(schedule: &RunPlan, step: u64) -> Result<Batch> {
    let (mut schedule, plan) = (schedule.clone(), &schedule.training);
    schedule.settings.balance = None;
    let layout = Layout::whole_step(&schedule.settings, plan.stages.at(step).global_batch_size);
    let batch_schedule = BatchSchedule::new(plan, step..step + 1, &StepSet::default(), &layout);
    let filler = BatchReader::new(&schedule, plan, batch_schedule, layout, &Memory::unrecycled());
    filler.announce(0..1);
    let draft = filler.read(0)?;
    let targets = draft.targets();
    Ok(filler.finish(draft, filler.schedule.locate(0), targets))
}
