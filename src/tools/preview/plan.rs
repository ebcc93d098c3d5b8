//! The preview itself, and what it says of the plan as a whole.

use std::fmt;

use crate::base::{Error, Result};
use crate::comm::Solo;
use crate::layout::Layout;
use crate::loader::run_plan::RunPlan;
use crate::order::Unit;
use crate::plan::{Outline, Source, State};
use crate::settings::{Phase, Settings};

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
}

impl Preview {
    /// Reads the shards' headers.
    pub fn new(settings: &Settings) -> Result<Self> {
        Self::open(settings, |_| None)
    }

    /// The same, but training shards with no index are read through to number their documents, by
    /// `eod_token` or `bos_token`.
    pub fn with_documents(settings: &Settings) -> Result<Self> {
        Self::open(settings, |phase| (phase == Phase::Training).then_some("numbering documents"))
    }

    fn open(
        settings: &Settings,
        wants_index: impl Fn(Phase) -> Option<&'static str>,
    ) -> Result<Self> {
        let settings = &settings.resolved()?;
        settings.check()?;
        let needs_index = |phase| settings.needs_index(phase).or(wants_index(phase));
        Ok(Self { run: RunPlan::new(settings, 0, needs_index, &Solo)? })
    }

    /// Takes the seed and the skips of a run's `state`, and refuses it as a loader would.
    pub fn resume(&mut self, state: &State) -> Result<()> {
        self.run = self.run.resumed(state)?;
        Ok(())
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

    /// The number, within `source`, of each of its shards' first documents, and then their total.
    /// The list ends at a shard whose documents are not known.
    pub(super) fn first_documents(&self, source: &Source) -> Vec<u64> {
        let shards = &self.run.reader.shards()[source.shards.clone()];
        let ends = shards.iter().scan(0, |sum, shard| {
            *sum += shard.count(Unit::Document)?;
            Some(*sum)
        });
        [0].into_iter().chain(ends).collect()
    }
}

impl fmt::Debug for Preview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Preview").field("settings", &self.run.settings).finish_non_exhaustive()
    }
}
