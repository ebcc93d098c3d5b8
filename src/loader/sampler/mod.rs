//! The loader's order for a dataset that it does not read: the same plan and layout, over a source
//! whose documents are the dataset's items.

mod batches;
mod check;
mod dataset;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub use self::batches::{IndexBatch, IndexBatches};
use self::check::check;
pub use self::dataset::Dataset;
use super::rank_spec::RankSpec;
use super::shared_settings;
use crate::base::{Error, Result};
use crate::comm::{self, Comm, SharedSetting};
use crate::layout::{BatchSchedule, Layout};
use crate::order::Cut;
use crate::plan::{Identity, Plan, Source, State};
use crate::settings::{Packing, Phase, Seed, Settings, StepSet};

/// The loader's order for a dataset that it does not read: it gives one rank the indices of its
/// micro-batches. It has no position of its own, and communicates only when it is made.
///
/// ```
/// use pretrain_loader::session::{BatchSampler, RankSpec};
/// use pretrain_loader::{Settings, comm::Solo};
///
/// let mut settings = Settings::default();
/// settings.global_batch_size = 8;
/// settings.micro_batch_size = 2;
/// let rank = RankSpec::DataParallel { rank: 1, world_size: 2 };
/// let sampler = BatchSampler::training(100, &settings, rank, &Solo)?;
/// assert_eq!(sampler.total_steps(), 12);
/// for batch in sampler.batches(None)? {
///     assert_eq!(batch?.items.len(), 2); // fetch these from the dataset
/// }
/// # Ok::<(), pretrain_loader::Error>(())
/// ```
#[derive(Clone)]
pub struct BatchSampler {
    settings: Settings,
    dataset: Dataset,
    source: Arc<Source>,
    phase: Phase,
    layout: Layout,
    plan: Arc<Plan>,
    skip_steps: StepSet,
    start: u64,
}

impl BatchSampler {
    /// Every rank must call this, with settings that name no data. Makes the sampler that trains on
    /// `dataset`, which may be only its length. `comm` is as for [`Options::rank`](crate::session::Options::rank).
    pub fn training(
        dataset: impl Into<Dataset>,
        settings: &Settings,
        rank: RankSpec,
        comm: &dyn Comm,
    ) -> Result<Self> {
        Self::new(dataset.into(), Phase::Training, settings, rank, comm)
    }

    /// Every rank must call this. The same, but it gives each item once, in stored order, and pads
    /// the last step.
    pub fn validation(
        dataset: impl Into<Dataset>,
        settings: &Settings,
        rank: RankSpec,
        comm: &dyn Comm,
    ) -> Result<Self> {
        Self::new(dataset.into(), Phase::Validation, settings, rank, comm)
    }

    fn new(
        dataset: Dataset,
        phase: Phase,
        settings: &Settings,
        rank: RankSpec,
        comm: &dyn Comm,
    ) -> Result<Self> {
        let is_validation = phase == Phase::Validation;
        let settings = Settings {
            data_path: vec!["dataset".into()],
            valid_data_path: if is_validation { vec!["dataset".into()] } else { Vec::new() },
            packing: Packing::Documents,
            allow_padding: settings.allow_padding || is_validation,
            ..settings.clone()
        };
        let len = dataset.len;
        comm::settle(comm, check(&dataset, phase, &settings))?;
        let mut shared = shared_settings::of_settings(&settings);
        shared.push(SharedSetting::new("the dataset's length", len));
        shared.push(SharedSetting::optional("the hash of its lengths", dataset.hash_of_lengths()));
        shared.push(SharedSetting::new("validation", is_validation));
        comm::agree(comm, &shared)?;
        let layout = Layout::of_rank(&settings, rank, comm)?;
        let seed = comm::from_rank_0(comm, || Ok(settings.seed.draw()))?;

        let source = Arc::new(source_of(len));
        let plan = comm::settle(comm, plan(&settings, seed, &source, phase))?;
        let sampler = Self {
            skip_steps: settings.skip_steps.clone(),
            start: settings.start_step,
            settings,
            dataset,
            source,
            phase,
            layout,
            plan,
        };
        comm::settle(comm, sampler.checked("--start-step"))
    }

    /// The sampler that carries on from `state`, if it has the same past.
    pub fn resumed(&self, state: &State) -> Result<Self> {
        self.check_has_state()?;
        let ours = &self.source.identity;
        if let Some(saved) = state.identities().find(|&saved| saved != ours) {
            return Err(Error::settings(format!(
                "cannot resume, since the dataset was {} and is now {}; use the saved dataset, or \
                 start afresh",
                saved.fingerprint, ours.fingerprint
            )));
        }
        let seed = if self.settings.seed == Seed::Random { state.seed() } else { self.plan.seed };
        let plan = plan(&self.settings, seed, &self.source, Phase::Training)?;
        state.check_same_past(&self.settings, &plan)?;
        let skip_steps = self.settings.skip_steps.union(&state.skip_steps);
        Self { plan, skip_steps, start: state.step(), ..self.clone() }.checked("the saved step")
    }

    /// What resumes at `step`.
    pub fn state(&self, step: u64) -> Result<State> {
        self.check_has_state()?;
        self.plan.check_start("the step", step)?;
        Ok(State::new(step, &self.settings, &self.plan, &self.skip_steps))
    }

    /// The micro-batches from the start on: all of them, or those of one epoch.
    pub fn batches(&self, epoch: Option<u64>) -> Result<IndexBatches> {
        let mut steps = self.steps();
        if let Some(epoch) = epoch
            && self.phase == Phase::Training
        {
            let in_epoch = self.steps_of(epoch)?;
            steps = steps.start.max(in_epoch.start)..steps.end.min(in_epoch.end);
        }
        let Self { plan, layout, skip_steps, .. } = self;
        let schedule = BatchSchedule::new(plan, steps, skip_steps, layout);
        Ok(IndexBatches::new(plan, *layout, schedule, self.dataset.clone()))
    }

    /// The first step: `start_step`, or that of the state that was resumed.
    pub fn start(&self) -> u64 {
        self.start
    }

    /// The steps in the whole plan.
    pub fn total_steps(&self) -> u64 {
        self.plan.steps
    }

    /// The steps in an epoch, or `None` under `train_iters`.
    pub fn steps_per_epoch(&self) -> Option<u64> {
        self.plan.steps_per_epoch()
    }

    /// The items that the ends of epochs drop.
    pub fn leftover_samples(&self) -> u64 {
        self.plan.leftover_samples(self.plan.steps)
    }

    /// The number of items that stay together.
    pub fn group_size(&self) -> u64 {
        self.plan.group_size
    }

    /// The number of data-parallel ranks.
    pub fn replicas(&self) -> u64 {
        self.layout.replicas
    }

    fn steps(&self) -> Range<u64> {
        self.plan.steps_from(self.start, &self.settings)
    }

    fn steps_of(&self, epoch: u64) -> Result<Range<u64>> {
        match self.plan.steps_per_epoch() {
            Some(steps) if epoch < self.plan.steps / steps => {
                Ok(epoch * steps..(epoch + 1) * steps)
            }
            Some(steps) => Err(Error::settings(format!(
                "there is no epoch {epoch}, as the plan has {}, counted from 0; raise --epochs",
                self.plan.steps / steps
            ))),
            None => Err(Error::settings("--train-iters makes no epochs; give --epochs instead")),
        }
    }

    fn checked(self, name_of_start: &str) -> Result<Self> {
        self.plan.check_start(name_of_start, self.start)?;
        self.layout.check_steps_fit(&self.plan, self.steps(), &self.settings)?;
        Ok(self)
    }

    fn check_has_state(&self) -> Result<()> {
        match self.phase {
            Phase::Training => Ok(()),
            Phase::Validation => Err(Error::settings(
                "a validation sampler has no state; save and load the training one's",
            )),
        }
    }
}

impl fmt::Debug for BatchSampler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchSampler").field("settings", &self.settings).finish_non_exhaustive()
    }
}

/// It has the name of a loader's only source, and so the same order. Its tokens are not known.
fn source_of(len: u64) -> Source {
    let identity = Identity { tokens: u64::MAX, shards: 0, fingerprint: format!("{len} items") };
    Source::without_files("0", Cut { token: 0, item: len }, identity)
}

fn plan(settings: &Settings, seed: u64, source: &Arc<Source>, phase: Phase) -> Result<Arc<Plan>> {
    let sources = std::slice::from_ref(source);
    Ok(Arc::new(match phase {
        Phase::Validation => Plan::validation(settings, seed, sources)?,
        Phase::Training => Plan::training(settings, seed, sources, None)?,
    }))
}
