//! The preview itself, and what it says of the plan as a whole.

use std::fmt;

use serde::Serialize;

use crate::base::{Error, Result};
use crate::comm::{self, Comm, Solo};
use crate::layout::Layout;
use crate::loader::run_plan::RunPlan;
use crate::plan::{Outline, State};
use crate::settings::{Fetch, Phase, Settings};

/// A plan, for looking at: what it takes from each source, what any step holds, and which steps
/// hold a document. Its answers are those of a [`Loader`](crate::Loader) with the same settings.
///
/// ```
/// let mut settings = pretrain_loader::Settings::default();
/// settings.train_iters = Some(100_000);
/// settings.use_generated_corpus()?;
/// let mut preview = pretrain_loader::Preview::new(&settings)?;
/// assert_eq!(preview.outline()?.sources["0"].first_repeat_step, Some(30));
/// assert_eq!(preview.show(41_200)?.batch.rows().len(), 64);
/// # Ok::<(), pretrain_loader::Error>(())
/// ```
pub struct Preview {
    pub(super) run: RunPlan,
    /// What a loader would do. A preview reads too little to be worth a copy.
    pub(super) fetch: Fetch,
}

/// Something that a plan does after a saved step, which the run was not doing as it stopped.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// The first step that has it.
    pub from_step: u64,
    /// What it is, as a clause.
    pub what: String,
}

impl Preview {
    /// Reads the shards' headers.
    pub fn new(settings: &Settings) -> Result<Self> {
        Self::open(settings, |_| None, &Solo)
    }

    /// The same, but training shards with no index are read through to number their documents, by
    /// `eod_token` or `bos_token`.
    pub fn with_documents(settings: &Settings) -> Result<Self> {
        Self::on_ranks(settings, &Solo)
    }

    /// Every rank must call this. As [`with_documents`](Self::with_documents), for ranks that are
    /// to share a [`search`](Self::search).
    pub fn on_ranks(settings: &Settings, comm: &dyn Comm) -> Result<Self> {
        let wants_index = |phase| (phase == Phase::Training).then_some("numbering documents");
        Self::open(settings, wants_index, comm)
    }

    fn open(
        settings: &Settings,
        wants_index: impl Fn(Phase) -> Option<&'static str>,
        comm: &dyn Comm,
    ) -> Result<Self> {
        let mut settings = comm::settle(comm, settings.resolved_and_checked())?;
        let fetch = std::mem::replace(&mut settings.fetch, Fetch::Ranges);
        let needs_index = |phase| settings.needs_index(phase).or(wants_index(phase));
        Ok(Self { run: RunPlan::new(&settings, 0, needs_index, comm)?, fetch })
    }

    /// Takes the seed and the skips of a run's `state`, and refuses it as a loader would.
    pub fn resume(&mut self, state: &State) -> Result<()> {
        self.run = self.run.resumed(state)?;
        if let [first, .., latest] = &self.run.masking.exclusions[..] {
            log::info!(
                "the list of --exclude has grown, and a state does not say what it held before; so \
                 steps {} to {} are described as if nothing was excluded",
                first.from_step,
                latest.from_step - 1
            );
        }
        Ok(())
    }

    /// What differs from the saved step on, for a `state` that it has [resumed](Self::resume).
    pub fn changes_after(&self, state: &State) -> Vec<Change> {
        let plan = &self.run.training;
        let changes = state.changes_to_come(&self.run.state(plan.steps), plan);
        changes.into_iter().map(|(from_step, what)| Change { from_step, what }).collect()
    }

    /// The names of the training sources, in natural order.
    pub fn sources(&self) -> impl ExactSizeIterator<Item = &str> {
        self.run.training.source_names()
    }

    /// What the whole plan takes from each source.
    pub fn outline(&mut self) -> Result<Outline> {
        let mut outline = self.run.outline(&Solo)?;
        outline.list_sources_of_stages(&self.run.training);
        Ok(outline)
    }

    /// Gives the error with which a launch on `world_size` ranks would be refused, if any.
    pub fn check_launch(&self, world_size: usize) -> Result<()> {
        self.run.check_launch(&self.layout(world_size)?)
    }

    pub(super) fn layout(&self, world_size: usize) -> Result<Layout> {
        if !(1..=Layout::MOST_RANKS).contains(&world_size) {
            let problem = format!(
                "--world-size is {world_size}; it must be from 1 to {}",
                Layout::MOST_RANKS
            );
            return Err(Error::settings(problem));
        }
        Layout::new(&self.run.settings, 0, world_size)
    }
}

impl fmt::Debug for Preview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Preview").field("settings", &self.run.settings).finish_non_exhaustive()
    }
}
