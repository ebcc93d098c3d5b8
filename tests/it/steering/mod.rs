//! Changing a run's course: lengths, weights, caps, shares, exclusions and the search for them.

mod exclusions;
mod lengths;
mod repeats;
mod search;
mod shown;
mod weights;

use pretrain_loader::comm::InProcess;
use pretrain_loader::{Loader, Outline, Preview, Result, Row, SampleId, Settings, State};
use serde::Deserialize;
use serde_json::Value;

use crate::support::*;

/// A real row.
#[derive(Clone, Debug, PartialEq)]
struct Seen {
    id: SampleId,
    tokens: Vec<i64>,
    labels: Vec<i64>,
}

impl Seen {
    fn of(row: Row<'_>) -> Option<Self> {
        Some(Self { id: row.sample?, tokens: row.tokens.to_vec(), labels: row.labels.to_vec() })
    }

    fn targets(&self) -> impl Iterator<Item = i64> {
        self.labels.iter().copied().filter(|&label| label != -100)
    }
}

struct Launch {
    /// Each with its rows in the order of their slots.
    steps: Vec<Vec<Seen>>,
    state: State,
}

impl Launch {
    fn rows(&self) -> impl Iterator<Item = &Seen> {
        self.steps.iter().flatten()
    }

    fn sorted_targets(&self) -> Vec<i64> {
        let mut targets: Vec<_> = self.rows().flat_map(Seen::targets).collect();
        targets.sort_unstable();
        targets
    }
}

/// From the keys of a plan file.
fn plan(folder: &Folder, keys: Value) -> Settings {
    let mut settings = Settings::deserialize(keys).unwrap();
    settings.start_paths_from(folder.root());
    settings.cache_dir = Some(folder.path(".cache"));
    settings
}

/// On the way it checks the targets that each step announces.
fn launch(settings: &Settings, ranks: usize, state: Option<&State>) -> Result<Launch> {
    let by_rank = InProcess::run(ranks, |comm| {
        let mut loader = Loader::new(settings, comm)?;
        state.map(|state| loader.resume(state)).transpose()?;
        Ok((training_batches(&mut loader, comm)?, loader.state()))
    });
    let (batches, mut states): (Vec<_>, Vec<_>) = by_rank.into_iter().collect::<Result<_>>()?;
    let mut batches: Vec<_> = batches.iter().flatten().collect();
    batches.sort_by_key(|batch| batch.step());

    let mut steps = Vec::new();
    for step in batches.chunk_by(|a, b| a.step() == b.step()) {
        let mut rows: Vec<_> =
            step.iter().flat_map(|batch| batch.rows()).filter_map(Seen::of).collect();
        rows.sort_by_key(|row| row.id.slot);
        let targets = rows.iter().flat_map(Seen::targets).count() as u64;
        assert!(step.iter().all(|batch| batch.global_targets() == targets));
        steps.push(rows);
    }
    Ok(Launch { steps, state: states.remove(0) })
}

fn whole(settings: &Settings) -> Launch {
    launch(settings, 1, None).unwrap()
}

fn state_at(step: u64, settings: &Settings) -> State {
    let mut settings = settings.clone();
    settings.stop_step = Some(step);
    let saved = serde_json::to_string(&whole(&settings).state).unwrap();
    serde_json::from_str(&saved).unwrap()
}

fn outline(settings: &Settings) -> Outline {
    Preview::new(settings).unwrap().outline().unwrap()
}

#[track_caller]
fn assert_refused(settings: &Settings, state: Option<&State>, parts: &[&str]) {
    assert_mentions(launch(settings, 1, state).err().expect("it was accepted"), parts);
}
