//! A run's plans and data, and which of its steps are taken: what a loader and a preview share.

use std::ops::Range;
use std::sync::Arc;

use super::masks::Exclusions;
use super::shared_settings;
use crate::base::progress::{Deadline, Heartbeat};
use crate::base::{Error, Result};
use crate::catalogue::Catalogue;
use crate::comm::{self, Comm, SharedSetting};
use crate::layout::{Layout, rank_counts_that_fit};
use crate::order::Part;
use crate::plan::{Masking, Outline, Plan, State, warn_of_surprises};
use crate::read::Reader;
use crate::settings::{Phase, RowKind, Settings, StepSet};

#[derive(Clone)]
pub struct RunPlan {
    pub settings: Settings,
    pub reader: Arc<Reader>,
    pub training: Arc<Plan>,
    pub validation: Option<Arc<Plan>>,
    /// Those of the settings, and of the state that was resumed.
    pub skip_steps: StepSet,
    /// The steps of this launch, skipped ones included.
    pub steps: Range<u64>,
    pub exclusions: Option<Arc<Exclusions>>,
    /// That of the state that was resumed, and then this launch's.
    pub masking: Masking,
}

impl RunPlan {
    /// Every rank must call this, with settings that are checked and agreed. `needs_index` is as in
    /// [`Catalogue::find_documents`].
    pub fn new(
        settings: &Settings,
        threads: usize,
        needs_index: impl Fn(Phase) -> Option<&'static str>,
        comm: &dyn Comm,
    ) -> Result<Self> {
        settings.check_budget_holds_any_group().map_err(Error::on_every_rank)?;
        let seed = comm::from_rank_0(comm, || Ok(settings.seed.draw()))?;
        let mut catalogue = Catalogue::share(settings, comm)?;
        comm::agree(comm, &shared_settings::of_data(&catalogue))?;
        catalogue.copy_objects(settings, comm)?;
        catalogue.find_documents(settings, needs_index, comm)?;
        let reader = Reader::open(catalogue, settings, threads, comm)?;

        let exclusions =
            settings.exclude.as_ref().map(|path| Exclusions::load(path, &reader, comm));
        let exclusions = exclusions.transpose()?.map(Arc::new);
        let run = comm::settle(comm, Self::over(reader, exclusions, settings, seed))?;
        if comm.rank() == 0 {
            warn_of_surprises(settings, &run.training, run.validation.as_deref());
            run.reader.catalogue.warn_of_masked_windows(settings);
        }
        Ok(run)
    }

    fn over(
        reader: Arc<Reader>,
        exclusions: Option<Arc<Exclusions>>,
        settings: &Settings,
        seed: u64,
    ) -> Result<Self> {
        let training = Arc::new(Plan::training(settings, seed, &reader.catalogue.training, None)?);
        let start = match settings.consumed_samples {
            Some(samples) => training.step_after_consuming(samples).unwrap_or(u64::MAX),
            None => settings.start_step,
        };
        Ok(Self {
            settings: settings.clone(),
            validation: validation_plan(settings, seed, &reader.catalogue)?,
            skip_steps: settings.skip_steps.clone(),
            steps: training.steps_from(start, settings),
            masking: Masking {
                exclusions: exclusions.iter().map(|list| list.summary()).collect(),
                repeats_from_step: settings.mask_repeats.then_some(0),
            },
            exclusions,
            training,
            reader,
        })
    }

    /// The run that carries on from `state`, if it has the same past.
    pub fn resumed(&self, state: &State) -> Result<Self> {
        let settings = &self.settings;
        let training = self.training.resumed(state, settings)?;
        if let Some(saved) = state.masking.before(state.step()).exclusions.last() {
            Exclusions::check_holds(self.exclusions.as_deref(), saved, state.step())?;
        }
        let resumed = Self {
            masking: state.masking.followed_by(&self.masking, state.step()),
            validation: validation_plan(settings, training.seed, &self.reader.catalogue)?,
            skip_steps: settings.skip_steps.union(&state.skip_steps),
            steps: training.steps_from(state.step(), settings),
            training,
            ..self.clone()
        };
        resumed.training.check_start("the saved step", state.step())?;
        let ahead = |skips: &StepSet| skips.count_in(state.step()..u64::MAX);
        if ahead(&resumed.skip_steps) > ahead(&settings.skip_steps) {
            log::info!("keeping the saved skips, though they were not given: {}", state.skip_steps);
        }
        Ok(resumed)
    }

    /// Refuses a launch that begins past the end, or has a step that does not fit `layout`.
    pub fn check_launch(&self, layout: &Layout) -> Result<()> {
        let is_consumed = self.settings.consumed_samples.is_some();
        let name = if is_consumed { "the step of --consumed-samples" } else { "--start-step" };
        self.training.check_start(name, self.steps.start)?;
        layout.check_steps_fit(&self.training, self.steps.clone(), &self.settings)
    }

    /// The run must have that `phase`.
    pub fn plan_of(&self, phase: Phase) -> &Arc<Plan> {
        match phase {
            Phase::Training => &self.training,
            Phase::Validation => self.validation.as_ref().expect("there is validation data"),
        }
    }

    /// In samples, of training or of validation.
    pub fn largest_step(&self) -> u64 {
        let sizes = self.training.stages.all().iter().map(|stage| stage.global_batch_size);
        sizes.fold(self.settings.global_batch_size, u64::max)
    }

    /// Whether the number of targets in a step depends on the data.
    pub fn has_uneven_targets(&self) -> bool {
        match self.settings.row_kind() {
            RowKind::Records => false,
            RowKind::Tokens => {
                self.settings.eod_mask_loss
                    || self.settings.setting_that_masks().is_some()
                    || self.settings.packing.pads_rows()
                    || self.reader.shards().iter().any(|shard| shard.mask.is_some())
            }
        }
    }

    pub fn state(&self, step: u64) -> State {
        State::new(step, &self.settings, &self.training, &self.skip_steps)
            .with_masking(&self.masking)
    }

    /// Every rank must call this. Makes sure that `step` is ready. Under a peer's order that can
    /// mean building tables, once on each host; under ours it does nothing.
    pub fn prepare(&mut self, step: u64, comm: &dyn Comm) -> Result<()> {
        if self.training.ready_steps().contains(&step) || step >= self.training.steps {
            return Ok(());
        }
        let reader = Arc::clone(&self.reader);
        let lengths_of = move |part: &Part, heartbeat: &Heartbeat| reader.lengths(part, heartbeat);
        self.training = with_tables(&self.training, step, lengths_of, self.reader.deadline, comm)?;
        Ok(())
    }

    /// Every rank must call this. Makes sure that each source's draws can be counted.
    pub fn prepare_blend(&mut self, comm: &dyn Comm) -> Result<()> {
        if self.training.has_listed_blend() { self.prepare(0, comm) } else { Ok(()) }
    }

    /// Every rank must call this.
    pub fn outline(&mut self, comm: &dyn Comm) -> Result<Outline> {
        self.prepare_blend(comm)?;
        let stages = self.training.stages.over(0..self.training.steps.max(1));
        let sizes = stages.map(|(_, stage)| stage.global_batch_size);
        let world_sizes = rank_counts_that_fit(sizes, &self.settings);
        Ok(Outline::new(&self.training, self.validation.as_deref(), &self.skip_steps, world_sizes))
    }

    /// Every rank must call this. Confirms that all have the same run, and are at `step` of it.
    pub fn confirm_agreement(&self, step: u64, comm: &dyn Comm) -> Result<()> {
        let mut shared = vec![
            SharedSetting::new("the current step", step),
            SharedSetting::new("the number of steps", self.training.steps),
            SharedSetting::new("--seed", self.training.seed),
            SharedSetting::new("the skipped steps", &self.skip_steps),
        ];
        shared.extend(shared_settings::of_settings(&self.settings));
        comm::agree(comm, &shared)
    }
}

/// Every rank must call this. Gives `plan` the tables of its peer's order from `step` on, built
/// once on each host. `lengths_of` gives those of a part's sequences.
pub fn with_tables(
    plan: &Arc<Plan>,
    step: u64,
    lengths_of: impl Fn(&Part, &Heartbeat) -> Result<Vec<u32>> + Send + Sync + 'static,
    deadline: Deadline,
    comm: &dyn Comm,
) -> Result<Arc<Plan>> {
    let tables = plan.tables_from(step);
    let to_build = tables.clone();
    let table = comm::share_table(comm, deadline, move |heartbeat| {
        let fill =
            |bytes: &mut _| to_build.fill(bytes, |part| lengths_of(part, heartbeat), heartbeat);
        comm::build_table(to_build.bytes(), fill)
    })?;
    Ok(Arc::new(tables.attach(table)))
}

fn validation_plan(
    settings: &Settings,
    seed: u64,
    catalogue: &Catalogue,
) -> Result<Option<Arc<Plan>>> {
    if !settings.has_validation() {
        return Ok(None);
    }
    Ok(Some(Arc::new(Plan::validation(settings, seed, &catalogue.validation)?)))
}
