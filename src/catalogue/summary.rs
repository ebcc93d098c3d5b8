//! The catalogue, as users see it.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use super::prepared::look_beside;
use super::sources::{Catalogue, NamedSource};
use super::statistics::{Described, statistics_of};
use crate::base::Result;
use crate::base::progress::Heartbeat;
use crate::base::tokens::Dtype;
use crate::comm::Solo;
use crate::format::Format;
use crate::order::Unit;
use crate::plan::Source;
use crate::prepare::{Preparation, Statistics};
use crate::settings::{RowKind, Settings};

/// What the data paths hold, from headers and a bounded sample.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DataSummary {
    /// The shards of the training sources, in the order in which they are read.
    pub shards: Vec<ShardSummary>,
    /// The shards of [`Settings::valid_data_path`].
    pub valid_shards: Vec<ShardSummary>,
    /// Tokens to train on, after any split.
    pub training_tokens: u64,
    /// Tokens to validate on.
    pub validation_tokens: u64,
    /// The targets and lengths of [`shards`](Self::shards), if they hold tokens. Only
    /// [`read`](Self::read) looks these up.
    pub statistics: Option<Statistics>,
    /// The same for [`valid_shards`](Self::valid_shards).
    pub valid_statistics: Option<Statistics>,
}

/// One token file.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ShardSummary {
    /// The name of its source.
    pub source: String,
    /// The file that holds the tokens, or the `pipe:` command that gives it.
    pub path: PathBuf,
    /// Its format.
    pub format: Format,
    /// How its tokens are stored.
    pub dtype: Dtype,
    /// How many tokens it holds.
    pub tokens: u64,
    /// How many documents its index lists, if it has one.
    pub documents: Option<u64>,
    /// The tar member or MDS column that holds the tokens.
    pub field: Option<String>,
    /// Whether a loss mask lies beside it.
    pub has_mask: bool,
    /// Records that are left out: by its manifest, or as unusable.
    pub skipped_records: u64,
    /// How `prepare` made it, if it did. Only [`DataSummary::read`] looks this up.
    pub prepared: Option<Preparation>,
}

impl ShardSummary {
    /// What it gives. For records, [`tokens`](Self::tokens) counts bytes and
    /// [`documents`](Self::documents) counts records.
    pub fn row_kind(&self) -> RowKind {
        match self.format {
            Format::Nemo | Format::Records => RowKind::Records,
            _ => RowKind::Tokens,
        }
    }
}

impl DataSummary {
    /// Reads the headers of the data that `settings` names, on this process alone.
    pub fn read(settings: &Settings) -> Result<Self> {
        let settings = &settings.resolved()?;
        settings.check_ranges()?;
        settings.check_validation_source()?;
        let catalogue = Catalogue::share(settings, &Solo)?;
        let mut summary = Self::of(&catalogue);

        let sources = catalogue.named_sources.iter().chain(&catalogue.named_valid_sources);
        let shards: Vec<_> = sources.flat_map(|source| catalogue.shards_of(source)).collect();
        let paths: Vec<_> = shards.iter().map(|shard| shard.file.path.clone()).collect();
        let preparations = settings
            .deadline()?
            .watch(move |heartbeat| look_beside(&paths, Preparation::of, heartbeat))?;
        if settings.row_kind() == RowKind::Tokens {
            let mut training: Vec<_> =
                shards.into_iter().cloned().zip(preparations.clone()).collect();
            let validation = training.split_off(summary.shards.len());
            let measure = move |heartbeat: &Heartbeat| {
                Ok([training, validation].map(|shards| statistics_if_any(&shards, heartbeat)))
            };
            [summary.statistics, summary.valid_statistics] = settings.deadline()?.watch(measure)?;
        }
        let shards = summary.shards.iter_mut().chain(&mut summary.valid_shards);
        for (shard, preparation) in shards.zip(preparations) {
            shard.prepared = preparation;
        }
        Ok(summary)
    }

    pub(crate) fn of(catalogue: &Catalogue) -> Self {
        let shards_of = |named: &NamedSource| {
            let source = named.name.clone();
            catalogue.shards_of(named).iter().map(move |shard| ShardSummary {
                source: source.clone(),
                path: shard.name.clone(),
                format: shard.format,
                dtype: shard.dtype,
                tokens: shard.tokens,
                documents: shard.count(Unit::Document),
                field: shard.field.clone(),
                has_mask: shard.mask.is_some(),
                skipped_records: shard.skipped,
                prepared: None,
            })
        };
        let tokens = |sources: &[Arc<Source>]| {
            sources.iter().map(|source| source.tokens()).fold(0, u64::saturating_add)
        };
        Self {
            shards: catalogue.named_sources.iter().flat_map(shards_of).collect(),
            valid_shards: catalogue.named_valid_sources.iter().flat_map(shards_of).collect(),
            training_tokens: tokens(&catalogue.training),
            validation_tokens: tokens(&catalogue.validation),
            statistics: None,
            valid_statistics: None,
        }
    }

    /// Tokens that the split gives to neither training nor validation.
    pub fn held_out_tokens(&self) -> u64 {
        let all = self.shards.iter().chain(&self.valid_shards).map(|shard| shard.tokens);
        all.sum::<u64>() - self.training_tokens - self.validation_tokens
    }
}

/// An index that is damaged further in does not keep the headers from being told.
fn statistics_if_any(shards: &[Described], heartbeat: &Heartbeat) -> Option<Statistics> {
    if shards.is_empty() {
        return None;
    }
    let statistics = statistics_of(shards, heartbeat);
    statistics.inspect_err(|error| log::warn!("the lengths are not known: {error}")).ok()
}
