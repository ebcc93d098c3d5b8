//! What a run would ask of object stores, from a sample of its rows.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use super::plan::Preview;
use crate::base::Result;
use crate::base::progress::Traffic;
use crate::catalogue::Shard;
use crate::comm::Solo;
use crate::loader::Pace;
use crate::read::Requests;
use crate::settings::Fetch;
use crate::storage::{CACHED_INDEX_BYTES, LONGEST_PIECE};

const ROWS_SAMPLED: u64 = 512;

/// What the training steps ask of object stores, over all data-parallel ranks. Under `ranges` it is
/// an estimate from some rows, spread over the run.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct FetchCost {
    /// In the whole run. Under `whole` these two are the copies, once for each cache folder.
    pub requests: u64,
    /// What they bring.
    pub bytes: u64,
    /// In a mean step.
    pub requests_per_step: f64,
    /// What they bring.
    pub bytes_per_step: f64,
    /// The indexes, if they are small enough to be kept. Then they are not counted above, and each
    /// rank fetches at most this much of them, once.
    pub kept_index_bytes: u64,
    /// The folder that gets the most of a step's requests.
    pub busiest_prefix: Option<PathBuf>,
    /// How many that is.
    pub busiest_prefix_requests_per_step: f64,
}

impl Preview {
    /// `None` if none of the data is at a URL.
    pub fn fetch_cost(&mut self) -> Result<Option<FetchCost>> {
        let Some(pace) = Pace::of(&self.run).filter(|_| self.run.reader.has_objects) else {
            return Ok(None);
        };
        if self.fetch == Fetch::Whole {
            return Ok(Some(self.cost_of_copies()));
        }
        let outline = self.run.outline(&Solo)?;
        if outline.steps == 0 {
            return Ok(Some(FetchCost::default()));
        }
        self.run.prepare(0, &Solo)?;
        let before = Traffic::so_far();
        let (rows, by_prefix) = self.sample_requests(pace.rows_per_group)?;
        let after = Traffic::so_far();

        let mut requests: u64 = by_prefix.values().map(|sum| sum.requests).sum();
        let mut bytes: u64 = by_prefix.values().map(|sum| sum.bytes).sum();
        let busiest = by_prefix.into_iter().max_by_key(|(_, sum)| sum.requests);
        let share_of_busiest =
            busiest.as_ref().map_or(0.0, |(_, sum)| sum.requests as f64 / requests as f64);
        let index_bytes =
            if pace.reads_remote_index { self.run.reader.remote_index_bytes() } else { 0 };
        let keeps_indexes = index_bytes <= CACHED_INDEX_BYTES;
        if !keeps_indexes {
            requests += after.requests - before.requests;
            bytes += after.fetched_bytes - before.fetched_bytes;
        }

        let all_rows: f64 =
            outline.sources.values().map(|source| source.taken.samples as f64).sum();
        let in_run = |sampled: u64| sampled as f64 * all_rows / rows.max(1) as f64;
        let per_step = |sampled| in_run(sampled) / outline.steps as f64;
        Ok(Some(FetchCost {
            requests: in_run(requests).round() as u64,
            bytes: in_run(bytes).round() as u64,
            requests_per_step: per_step(requests),
            bytes_per_step: per_step(bytes),
            kept_index_bytes: if keeps_indexes { index_bytes } else { 0 },
            busiest_prefix: busiest.map(|(prefix, _)| prefix),
            busiest_prefix_requests_per_step: share_of_busiest * per_step(requests),
        }))
    }

    fn cost_of_copies(&self) -> FetchCost {
        let files = self.run.reader.shards().iter().flat_map(Shard::files);
        let objects: BTreeMap<_, _> =
            files.filter(|file| file.is_remote()).map(|file| (&file.path, file.len)).collect();
        FetchCost {
            requests: objects.values().map(|len| len.div_ceil(LONGEST_PIECE)).sum(),
            bytes: objects.values().sum(),
            ..FetchCost::default()
        }
    }

    /// Gives the number of rows, and what their tokens and masks take. Any index is really read.
    fn sample_requests(&self, rows_per_group: u64) -> Result<(u64, BTreeMap<PathBuf, Sum>)> {
        let plan = &self.run.training;
        let steps = plan.steps.min(plan.ready_steps().end);
        let groups: Vec<_> = (0..ROWS_SAMPLED / rows_per_group).collect();
        let found = self.run.reader.read_each(&groups, |&nth, guard| {
            let step =
                plan.step((u128::from(nth) * u128::from(steps) / groups.len() as u128) as u64);
            let first = nth % step.len.div_ceil(rows_per_group).max(1) * rows_per_group;
            let slots = first..step.len.min(first + rows_per_group);
            let mut requests = Requests::default();
            for sample in slots.clone().map(|slot| step.sample(slot)) {
                let mut spans = Vec::new();
                plan.spans(sample, guard, &mut spans)?;
                requests.add_row(&spans, guard)?;
                if self.run.settings.finds_starts_in_index() {
                    plan.document_starts(sample.source, &spans, guard, &mut Vec::new())?;
                }
            }
            let remote = requests.sizes(guard).filter(|(file, _)| file.is_remote());
            let sizes = remote.map(|(file, len)| (file.path.with_file_name(""), len));
            Ok((slots.end - slots.start, sizes.collect::<Vec<_>>()))
        })?;

        let mut by_prefix = BTreeMap::<_, Sum>::new();
        for (prefix, len) in found.iter().flat_map(|(_, sizes)| sizes) {
            let sum = by_prefix.entry(prefix.clone()).or_default();
            sum.requests += 1;
            sum.bytes += len;
        }
        Ok((found.iter().map(|(rows, _)| rows).sum(), by_prefix))
    }
}

#[derive(Default)]
struct Sum {
    requests: u64,
    bytes: u64,
}
