//! A run's plans and data, and which of its steps are taken: what a loader and a preview share.

mod warnings;

use std::ops::Range;
use std::sync::Arc;

use super::shared_settings;
use crate::base::Result;
use crate::catalogue::{Catalogue, Part, Source};
use crate::comm::{self, Built, Comm, NodeTable, SharedSetting};
use crate::layout::Layout;
use crate::plan::{Plan, State};
use crate::read::Reader;
use crate::settings::{Packing, Phase, Seed, Settings, StepSet};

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
        let seed = comm::from_rank_0(comm, || Ok(settings.seed.draw()))?;
        let mut catalogue = Catalogue::share(settings, comm)?;
        comm::agree(comm, &shared_settings::of_data(&catalogue))?;
        catalogue.find_documents(settings, needs_index, comm)?;
        let reader = Reader::open(catalogue, settings, threads, comm)?;

        let assemble = || {
            let training =
                Arc::new(Plan::training(settings, seed, &reader.catalogue.training, None)?);
            let start = settings.consumed_samples.map_or(settings.start_step, |it| {
                training.step_after_consuming(it).unwrap_or(u64::MAX)
            });
            Ok(Self {
                settings: settings.clone(),
                validation: validation_plan(settings, seed, &reader.catalogue.validation)?,
                skip_steps: settings.skip_steps.clone(),
                steps: training.steps_from(start, settings),
                training,
                reader,
            })
        };
        let schedule = comm::settle(comm, assemble())?;
        if comm.rank() == 0 {
            warnings::log(&schedule);
        }
        Ok(schedule)
    }

    /// The schedule that carries on from `state`, if it has the same past.
    pub fn resumed(&self, state: &State) -> Result<Self> {
        let (settings, catalogue) = (&self.settings, &self.reader.catalogue);
        let seed = if settings.seed == Seed::Random { state.seed() } else { self.training.seed };
        let shift = state.megatron.filter(|_| state.step() > 0).map(|run| run.shift);
        let ours = self.training.megatron.map(|run| run.shift);
        let training = match seed == self.training.seed && shift.or(ours) == ours {
            // It may have tables by now.
            true => Arc::clone(&self.training),
            false => Arc::new(Plan::training(settings, seed, &catalogue.training, shift)?),
        };
        state.check_same_past(settings, &training)?;
        let resumed = Self {
            validation: validation_plan(settings, seed, &catalogue.validation)?,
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

    /// Whether the number of targets in a step depends on the data.
    pub fn has_uneven_targets(&self) -> bool {
        let Settings { eod_mask_loss, packing, .. } = self.settings;
        let has_masks = self.reader.shards().iter().any(|shard| shard.mask.is_some());
        (eod_mask_loss || has_masks || packing == Packing::Documents)
            && !self.settings.has_records()
    }

    pub fn state(&self, step: u64) -> State {
        State::new(step, &self.settings, &self.training, &self.skip_steps)
    }

    /// Every rank must call this. Makes sure that `step` is ready. Under a peer's order that can
    /// mean building tables, once on each host; under ours it does nothing.
    pub fn prepare(&mut self, step: u64, comm: &dyn Comm) -> Result<()> {
        if self.training.ready.contains(&step) || step >= self.training.steps {
            return Ok(());
        }
        self.training = with_tables(&self.training, step, |part| self.reader.lengths(part), comm)?;
        Ok(())
    }

    /// Every rank must call this. Makes sure that each source's draws can be counted.
    pub fn prepare_blend(&mut self, comm: &dyn Comm) -> Result<()> {
        if self.training.has_tabled_blend() { self.prepare(0, comm) } else { Ok(()) }
    }

    /// What the ranks must agree on, besides the settings, at `step`.
    pub fn terms(&self, step: u64) -> [SharedSetting; 4] {
        [
            SharedSetting::new("the current step", step),
            SharedSetting::new("the number of steps", self.training.steps),
            SharedSetting::new("--seed", self.training.seed),
            SharedSetting::new("the skipped steps", &self.skip_steps),
        ]
    }
}

/// Every rank must call this. Gives `plan` the tables of its peer's order from `step` on, built
/// once on each host. `lengths` gives those of a part's sequences.
pub fn with_tables(
    plan: &Plan,
    step: u64,
    lengths: impl Fn(&Part) -> Result<Vec<u32>>,
    comm: &dyn Comm,
) -> Result<Arc<Plan>> {
    let tables = plan.tables_from(step);
    let build = || Built::new(tables.bytes(), |bytes| tables.fill(bytes, &lengths));
    Ok(Arc::new(tables.attach(NodeTable::share(comm, build)?.sections())))
}

fn validation_plan(
    settings: &Settings,
    seed: u64,
    sources: &[Arc<Source>],
) -> Result<Option<Arc<Plan>>> {
    settings
        .has_validation()
        .then(|| Plan::validation(settings, seed, sources).map(Arc::new))
        .transpose()
}
