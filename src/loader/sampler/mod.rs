//! The loader's order for a dataset that it does not read: the same plan and layout, over a source
//! whose documents are the dataset's items.

mod batches;
mod check;

use std::ops::Range;
use std::sync::Arc;

pub use self::batches::{IndexBatch, IndexBatches};
use self::check::check;
use super::rank_spec::RankSpec;
use super::shared_settings;
use crate::base::{Error, Result};
use crate::comm::{self, Comm, SharedSetting};
use crate::layout::{BatchSchedule, Layout};
use crate::order::Cut;
use crate::plan::{Identity, Plan, Source, State};
use crate::settings::{Packing, Seed, Settings, StepSet};

/// Gives one rank the indices of its micro-batches.
#[derive(Clone)]
pub struct BatchSampler {
    settings: Settings,
    source: Arc<Source>,
    is_validation: bool,
    layout: Layout,
    plan: Arc<Plan>,
    skip_steps: StepSet,
    start: u64,
}

impl BatchSampler {
    /// Every rank must call this, with settings that name no data. A validation takes each of the
    /// `len` items once.
    pub fn new(
        len: u64,
        is_validation: bool,
        settings: &Settings,
        seat: RankSpec,
        comm: &dyn Comm,
    ) -> Result<Self> {
        let settings = Settings {
            data_path: vec!["dataset".into()],
            valid_data_path: Vec::from_iter(is_validation.then(|| "dataset".into())),
            packing: Packing::Documents,
            allow_padding: settings.allow_padding || is_validation,
            ..settings.clone()
        };
        comm::settle(comm, check(len, is_validation, &settings))?;
        let own = [
            SharedSetting::new("the dataset's length", len),
            SharedSetting::new("validation", is_validation),
        ];
        comm::agree(comm, &[shared_settings::of_settings(&settings), own.into()].concat())?;
        let layout = Layout::seated(&settings, seat, comm)?;
        let seed = comm::from_rank_0(comm, || Ok(settings.seed.draw()))?;

        let source = Arc::new(source_of(len));
        let plan = comm::settle(comm, plan(&settings, seed, &source, is_validation))?;
        let (skip_steps, start) = (settings.skip_steps.clone(), settings.start_step);
        let sampler = Self { settings, source, is_validation, layout, plan, skip_steps, start };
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
        let plan = plan(&self.settings, seed, &self.source, false)?;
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
        let (Self { plan, layout, skip_steps, .. }, all) = (self, self.steps());
        let within = match epoch.filter(|_| !self.is_validation) {
            Some(epoch) => self.steps_of(epoch)?,
            None => 0..u64::MAX,
        };
        let steps = all.start.max(within.start)..all.end.min(within.end);
        Ok(IndexBatches::new(plan, *layout, BatchSchedule::new(plan, steps, skip_steps, layout)))
    }

    /// The first step.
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

    /// The items that stay together.
    pub fn group_size(&self) -> u64 {
        self.plan.group_size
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
        let problem = "a validation sampler has no state; save and load the training one's";
        if self.is_validation { Err(Error::settings(problem)) } else { Ok(()) }
    }
}

/// It has the name of a loader's only source, and so the same order. Its tokens are not known.
fn source_of(len: u64) -> Source {
    let identity = Identity { tokens: u64::MAX, shards: 0, fingerprint: format!("{len} items") };
    Source::without_files("0", Cut { token: 0, item: len }, identity)
}

fn plan(
    settings: &Settings,
    seed: u64,
    source: &Arc<Source>,
    validates: bool,
) -> Result<Arc<Plan>> {
    let sources = std::slice::from_ref(source);
    Ok(Arc::new(match validates {
        true => Plan::validation(settings, seed, sources)?,
        false => Plan::training(settings, seed, sources, None)?,
    }))
}
