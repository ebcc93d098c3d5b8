//! What follows from the settings.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Balance, Order, Packing, RowKind, Settings};
use crate::base::tokens::Separators;
use crate::base::{Error, Result};

/// What data is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Training,
    Validation,
}

impl Settings {
    /// [`timeout`](Self::timeout) as a duration, or an error unless it is above 0.
    pub fn checked_timeout(&self) -> Result<Duration> {
        const LONGEST: f64 = 1e9;
        if self.timeout > 0.0 {
            return Ok(Duration::from_secs_f64(self.timeout.min(LONGEST)));
        }
        Err(Error::settings(format!("--timeout is {}; give seconds above 0", self.timeout)))
    }

    /// [`cache_dir`](Self::cache_dir), or its default.
    pub(crate) fn cache_folder(&self) -> Result<PathBuf> {
        let folder =
            self.cache_dir.clone().or_else(|| Some(dirs::cache_dir()?.join("pretrain_loader")));
        folder.filter(|folder| !folder.as_os_str().is_empty()).ok_or_else(|| {
            Error::settings("this data needs a cache folder, but there is none; give --cache-dir")
        })
    }

    /// Whether validation data was asked for.
    #[doc(hidden)]
    pub fn has_validation(&self) -> bool {
        !self.valid_data_path.is_empty() || self.split.is_some_and(|split| split.has_validation())
    }

    /// Whether any data is named, for training or for validation.
    #[doc(hidden)]
    pub fn has_data(&self) -> bool {
        !(self.data_path.is_empty() && self.source.is_empty() && self.valid_data_path.is_empty())
    }

    /// Whether the run is one unbroken stream rather than epochs.
    pub(crate) fn is_stream(&self) -> bool {
        self.train_iters.or(self.train_samples).is_some()
    }

    /// Whether the rows are a tarred dataset's records rather than tokens.
    #[doc(hidden)]
    pub fn has_records(&self) -> bool {
        let in_tables = self.source.values().any(|source| !source.manifest.is_empty());
        in_tables || !self.manifest.is_empty() || !self.valid_manifest.is_empty()
    }

    /// What the rows hold: records if there is a manifest, and otherwise tokens.
    pub fn row_kind(&self) -> RowKind {
        if self.has_records() { RowKind::Records } else { RowKind::Tokens }
    }

    /// These settings as a plan reads them: a record is a document, and a row of one target.
    pub(crate) fn resolved(&self) -> Self {
        match self.has_records() && self.packing != Packing::ShuffledDocuments {
            true => Self { packing: Packing::Documents, seq_length: 1, ..self.clone() },
            false => self.clone(),
        }
    }

    /// The ranks of a replica that are in one pipeline stage. They are numbered consecutively.
    pub(crate) fn ranks_per_stage(&self) -> usize {
        self.tensor_model_parallel_size * self.context_parallel_size
    }

    pub(crate) fn ranks_per_replica(&self) -> usize {
        self.ranks_per_stage() * self.pipeline_model_parallel_size
    }

    pub(crate) fn separator_flags(&self) -> impl Iterator<Item = (&'static str, u32)> {
        let flags = [("--eod-token", self.eod_token), ("--bos-token", self.bos_token)];
        flags.into_iter().filter_map(|(flag, token)| Some((flag, token?)))
    }

    /// The tokens that mark document boundaries, if these are not to come from an index.
    pub(crate) fn separators(&self) -> Option<Separators> {
        let (eod, bos) = (self.eod_token, self.bos_token);
        eod.or(bos).map(|_| Separators { eod, bos })
    }

    /// The setting for whose sake the loader must know where each document begins, if any.
    pub(crate) fn needs_index(&self, phase: Phase) -> Option<&'static str> {
        let (for_boundaries, trains) = (self.separators().is_none(), phase == Phase::Training);
        let needs = [
            (self.order == Order::Megatron && trains, "--order megatron"),
            (self.packing == Packing::Documents, "--packing documents"),
            (self.packing == Packing::ShuffledDocuments && trains, "--packing shuffled-documents"),
            (self.balance == Some(Balance::Attention), "--balance attention"),
            (self.reset_position_ids && for_boundaries, "--reset-position-ids"),
            (self.eod_mask_loss && for_boundaries, "--eod-mask-loss"),
        ];
        needs.into_iter().find_map(|(is_set, setting)| is_set.then_some(setting))
    }
}
