//! The loader's order for a dataset that it does not read: the same plan and layout, over a source
//! whose documents are the dataset's items.

use std::ops::Range;
use std::sync::Arc;

use crate::comm::{self, Built, Comm, NodeTable, Solo, Term};
use crate::dataset::{Identity, Part, Source};
use crate::layout::{Itinerary, Layout, Seat};
use crate::plan::Plan;
use crate::{Error, Order, Packing, Result, Seed, Settings, State, StepSet, terms};

/// Gives one rank the indices of its micro-batches.
#[derive(Clone)]
pub struct IndexSampler {
    settings: Settings,
    source: Arc<Source>,
    is_validation: bool,
    layout: Layout,
    plan: Arc<Plan>,
    skip_steps: StepSet,
    start: u64,
}

/// One micro-batch.
pub struct IndexBatch {
    /// Each row's item, or `None` for padding.
    pub items: Vec<Option<u64>>,
    /// The step that it belongs to.
    pub step: u64,
    /// Whether it is the last of that step.
    pub ends_step: bool,
    /// The items of the whole step.
    pub global_samples: u64,
}

impl IndexSampler {
    /// Every rank must call this, with settings that name no data. A validation takes each of the
    /// `len` items once.
    pub fn new(
        len: u64,
        is_validation: bool,
        settings: &Settings,
        seat: Seat,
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
        let own = [Term::new("the dataset's length", len), Term::new("validation", is_validation)];
        comm::agree(comm, &[terms::of_settings(&settings), own.into()].concat())?;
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
        let itinerary = Itinerary::new(plan, steps, skip_steps, layout);
        let left = 0..itinerary.len();
        Ok(IndexBatches { plan: Arc::clone(plan), layout: *layout, itinerary, left })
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
    let part = Part { shard: 0, tokens: 0..0, items: 0..len, before: Default::default() };
    let identity = Identity { tokens: u64::MAX, shards: 0, fingerprint: format!("{len} items") };
    Source { name: "0".to_owned(), weight: None, shards: 0..0, parts: vec![part], identity }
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

/// The plan would refuse some of these too, but in terms of tokens and files.
fn check(len: u64, is_validation: bool, settings: &Settings) -> Result<()> {
    let Settings { group_size, global_batch_size, start_step, stop_step, .. } = *settings;
    if settings.order == Order::Megatron {
        return Err(Error::settings("--order megatron cuts tokens; use --order shuffle or torch"));
    }
    settings.check()?;
    let drops = !(is_validation || settings.is_stream() || settings.no_drop_last);
    let has_course = settings.is_stream()
        || settings.epochs.is_some()
        || settings.skip_steps != StepSet::default()
        || (start_step, stop_step) != (0, None);
    Err(Error::settings(if len == 0 || !len.is_multiple_of(group_size) {
        format!(
            "the dataset has {len} items; it needs a multiple of --group-size {group_size}, above 0"
        )
    } else if drops && len < global_batch_size {
        format!(
            "the dataset has {len} items, and a step takes {global_batch_size}; lower \
             --global-batch-size, or pad the step with --no-drop-last"
        )
    } else if is_validation && has_course {
        "a validation is one whole pass; drop --epochs, --train-iters, --start-step, --stop-step \
         and --skip-steps"
            .to_owned()
    } else {
        return Ok(());
    }))
}

/// An iterator over micro-batches. Under torch's order it builds each epoch's table as it gets there.
pub struct IndexBatches {
    plan: Arc<Plan>,
    layout: Layout,
    itinerary: Itinerary,
    left: Range<u64>,
}

impl IndexBatches {
    /// How many there were at first.
    pub fn total(&self) -> u64 {
        self.itinerary.len()
    }

    fn batch(&mut self, number: u64) -> Result<IndexBatch> {
        let (stop, rows) = (self.itinerary.locate(number), self.layout.micro_batch_size);
        if !self.plan.ready.contains(&stop.step) {
            let tables = self.plan.tables_from(stop.step);
            let build = || Built::new(tables.bytes(), |it| tables.fill(it, |_| Ok(Vec::new())));
            self.plan = Arc::new(tables.attach(NodeTable::share(&Solo, build)?.sections()));
        }
        let step = self.plan.step(stop.step);
        let hand = self.layout.hand(step.len);
        let item = |row| self.layout.slot(&hand, row).map(|slot| step.sample(slot).number);
        Ok(IndexBatch {
            items: (stop.place * rows..(stop.place + 1) * rows).map(item).collect(),
            step: stop.step,
            ends_step: stop.place + 1 == stop.micro_batches,
            global_samples: step.len,
        })
    }
}

impl Iterator for IndexBatches {
    type Item = Result<IndexBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.left.next().map(|number| self.batch(number))
    }
}
