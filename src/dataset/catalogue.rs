//! The list of a job's shards, read from their headers.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Shard, Source, paths};
use crate::comm::{self, Comm};
use crate::deadline::Deadline;
use crate::error::first_few;
use crate::{DataPath, Dtype, Result, Settings, Split};

#[derive(Debug, Serialize, Deserialize)]
pub struct Catalogue {
    /// Those of `--data-path`, then those of `--valid-data-path`.
    pub shards: Vec<Shard>,
    first_valid_shard: usize,
    /// Whether this rank read the headers, rather than being sent them.
    #[serde(skip)]
    pub read_here: bool,
}

impl Catalogue {
    /// Every rank must call this. Rank 0 reads the headers and sends the list to the others. Only
    /// a rank that was given other paths, such as those of a local copy, reads its own.
    pub fn share(settings: &Settings, comm: &dyn Comm) -> Result<Self> {
        let Settings { data_path, valid_data_path, dtype, split, .. } = settings;
        let request = format!("{data_path:?} {valid_data_path:?} {dtype:?} {split:?}");
        let (answered, shared) =
            comm::from_rank_0(comm, || Ok((request.clone(), Self::read(settings)?)))?;
        comm::settle(comm, if answered == request { Ok(shared) } else { Self::read(settings) })
    }

    pub fn read(settings: &Settings) -> Result<Self> {
        let mut shards = describe_all(&settings.data_path, settings, settings.split)?;
        let first_valid_shard = shards.len();
        shards.extend(describe_all(&settings.valid_data_path, settings, None)?);
        Ok(Self { shards, first_valid_shard, read_here: true })
    }

    pub fn training(&self) -> Source {
        Source::new(&self.shards, 0..self.first_valid_shard, |shard| 0..shard.split_edges[0])
    }

    pub fn validation(&self) -> Source {
        match self.first_valid_shard..self.shards.len() {
            own if own.is_empty() => Source::new(&self.shards, 0..own.start, |shard| {
                shard.split_edges[0]..shard.split_edges[1]
            }),
            own => Source::new(&self.shards, own, |shard| 0..shard.tokens),
        }
    }

    pub fn summary(&self) -> DataSummary {
        let summarise = |shard: &Shard| ShardSummary {
            path: shard.path.clone(),
            format: shard.format.clone(),
            dtype: shard.dtype,
            tokens: shard.tokens,
            documents: shard.documents,
        };
        let (data, valid) = self.shards.split_at(self.first_valid_shard);
        DataSummary {
            shards: data.iter().map(summarise).collect(),
            valid_shards: valid.iter().map(summarise).collect(),
            training_tokens: self.training().tokens(),
            validation_tokens: self.validation().tokens(),
        }
    }
}

fn describe_all(
    names: &[DataPath],
    settings: &Settings,
    split: Option<Split>,
) -> Result<Vec<Shard>> {
    let (deadline, dtype) = (Deadline::within(settings.deadline()?), settings.dtype);
    let shards = for_each_file(names, deadline, move |path| Shard::describe(path, dtype, split))?;
    let empty = shards.iter().filter(|shard| shard.tokens == 0).map(|shard| shard.path.display());
    match first_few(empty) {
        empty if empty.is_empty() => {}
        empty => log::warn!("shards with no tokens: {empty}"),
    }
    Ok(shards)
}

/// Does `work` on each token file that `names` stand for, several at a time.
pub fn for_each_file<T: Send + 'static>(
    names: &[DataPath],
    deadline: Deadline,
    work: impl Fn(&Path) -> Result<T> + Send + Sync + 'static,
) -> Result<Vec<T>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let owned = names.to_vec();
    let files = Arc::new(deadline.run(first_few(names), move || paths::token_files(&owned))?);
    let shared = Arc::clone(&files);
    let name = |index: usize| files[index].display().to_string();
    deadline.map(files.len(), name, move |index| work(&shared[index]))
}

/// What the data paths hold, from headers alone.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DataSummary {
    /// The shards of [`Settings::data_path`], in the order in which they are read.
    pub shards: Vec<ShardSummary>,
    /// The shards of [`Settings::valid_data_path`].
    pub valid_shards: Vec<ShardSummary>,
    /// Tokens to train on, after any split.
    pub training_tokens: u64,
    /// Tokens to validate on.
    pub validation_tokens: u64,
}

/// One token file.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ShardSummary {
    /// The file that holds the tokens.
    pub path: PathBuf,
    /// `megatron` or `raw`.
    pub format: String,
    /// How its tokens are stored.
    pub dtype: Dtype,
    /// How many it holds.
    pub tokens: u64,
    /// How many documents its index lists, if it has one.
    pub documents: Option<u64>,
}

impl DataSummary {
    /// Reads the headers of the data that `settings` names, on this process alone.
    pub fn read(settings: &Settings) -> Result<Self> {
        Ok(Catalogue::read(settings)?.summary())
    }

    /// Tokens that the split gives to neither training nor validation.
    pub fn held_out_tokens(&self) -> u64 {
        let all = self.shards.iter().chain(&self.valid_shards).map(|shard| shard.tokens);
        all.sum::<u64>() - self.training_tokens - self.validation_tokens
    }
}
