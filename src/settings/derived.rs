//! What follows from the settings.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Balance, DataPath, Packing, RowKind, Settings, Split, SplitBy, TextUnit, TooLong};
use crate::base::progress::Deadline;
use crate::base::tokens::Separators;
use crate::base::{Error, Result};
use crate::order::packing::PackingRules;
use crate::order::peers::DEFAULT_SURPLUS;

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

    /// How long a file may keep a rank waiting. It is shorter than the ranks' `timeout`, so that the
    /// rank that knows the file reports it before the others report that rank.
    pub(crate) fn deadline(&self) -> Result<Deadline> {
        Ok(Deadline(self.checked_timeout()?.mul_f64(0.8)))
    }

    /// [`cache_dir`](Self::cache_dir), or its default.
    pub(crate) fn cache_folder(&self) -> Result<PathBuf> {
        let folder =
            self.cache_dir.clone().or_else(|| Some(dirs::cache_dir()?.join("pretrain_loader")));
        folder.filter(|folder| !folder.as_os_str().is_empty()).ok_or_else(|| {
            Error::settings("this data needs a cache folder, but there is none; give --cache-dir")
        })
    }

    /// Whether validation data was asked for, by a split or by `valid_data_path`.
    pub fn has_validation(&self) -> bool {
        !self.valid_data_path.is_empty() || self.split.is_some_and(|split| split.has_validation())
    }

    /// Whether any data is named, for training or for validation. A manifest counts.
    pub fn has_data(&self) -> bool {
        !self.flags_naming_training_data().is_empty()
            || !self.valid_data_path.is_empty()
            || self.has_manifest()
    }

    /// All that names data in these settings, once they are resolved. Weights are among it.
    pub(crate) fn data_names(&self) -> impl Iterator<Item = &DataPath> {
        let lists = [&self.data_path, &self.valid_data_path, &self.manifest, &self.valid_manifest];
        let in_tables = self.source.values().flat_map(|source| [&source.path, &source.manifest]);
        lists.into_iter().chain(in_tables).flatten()
    }

    pub(super) fn flags_naming_training_data(&self) -> Vec<&'static str> {
        let ways = [
            ("--data-path", !self.data_path.is_empty()),
            ("[source.NAME] tables", !self.source.is_empty()),
            ("--train-data-path", !self.train_data_path.is_empty()),
            ("--data-args-path", self.data_args_path.is_some()),
            ("--per-split-data-args-path", self.per_split_data_args_path.is_some()),
        ];
        ways.into_iter().filter_map(|(flag, is_set)| is_set.then_some(flag)).collect()
    }

    /// Whether the run is one unbroken stream rather than epochs.
    pub(crate) fn is_stream(&self) -> bool {
        self.train_iters.or(self.train_samples).is_some()
    }

    /// What the rows hold: records if there is a manifest or `as_records`, and otherwise tokens.
    pub fn row_kind(&self) -> RowKind {
        if self.as_records || self.has_manifest() { RowKind::Records } else { RowKind::Tokens }
    }

    pub(crate) fn has_manifest(&self) -> bool {
        let in_tables = self.source.values().any(|source| !source.manifest.is_empty());
        in_tables || !self.manifest.is_empty() || !self.valid_manifest.is_empty()
    }

    /// These settings as a plan reads them: a record is a document, and a row of one target. A
    /// packing that records cannot have is left for the check to refuse.
    pub(crate) fn with_rows_resolved(self) -> Self {
        match (self.row_kind(), self.packing) {
            (RowKind::Records, Packing::Windows | Packing::Documents) => {
                Self { packing: Packing::Documents, seq_length: 1, ..self }
            }
            _ => self,
        }
    }

    /// Whether a setting that changes the samples is one that version 1 of the state does not know.
    pub(crate) fn uses_version_2_features(&self) -> bool {
        let features = [
            self.megatron_surplus().is_some(),
            self.skip_missing_manifest_entries,
            self.min_duration.is_some(),
            self.max_duration.is_some(),
            self.text_unit.is_some_and(|unit| unit != TextUnit::Line),
            self.max_bad_records > 0,
            self.chat_template.is_some(),
            self.train_on.is_some(),
            self.keys.is_some(),
            self.as_records,
            self.packing == Packing::BestFit,
            self.too_long != TooLong::Truncate,
            self.random_split().is_some(),
            self.is_steered(),
        ];
        features.contains(&true)
    }

    /// Whether positions restart at each document, by its flag or because the packing needs that.
    pub(crate) fn resets_positions(&self) -> bool {
        self.reset_position_ids || self.packing.rules().separates_documents
    }

    /// Whether the label that begins a document is masked, for either of those reasons.
    pub(crate) fn masks_first_labels(&self) -> bool {
        self.eod_mask_loss || self.packing.rules().separates_documents
    }

    /// The separators, if they show where a row's documents begin. A piece of a document that was
    /// cut begins at none.
    pub(crate) fn separators_within_rows(&self) -> Option<Separators> {
        self.separators().filter(|_| !self.packing.rules().separates_documents)
    }

    /// Whether a row needs to know where its documents begin, and only the index can say.
    pub(crate) fn finds_starts_in_index(&self) -> bool {
        self.row_kind() == RowKind::Tokens
            && (self.resets_positions() || self.masks_first_labels())
            && self.separators_within_rows().is_none()
    }

    /// The split, if it cuts each shard in place.
    pub(crate) fn split_by_position(&self) -> Option<Split> {
        self.split.filter(|_| self.split_by == SplitBy::Position)
    }

    /// The split, if it takes a random share of each source.
    pub(crate) fn random_split(&self) -> Option<Split> {
        self.split.filter(|_| self.split_by == SplitBy::Random)
    }

    /// `mid_level_dataset_surplus`, unless it is Megatron's default.
    pub(crate) fn megatron_surplus(&self) -> Option<f64> {
        self.mid_level_dataset_surplus.filter(|&surplus| surplus != DEFAULT_SURPLUS)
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
        let separators = Separators { eod: self.eod_token, bos: self.bos_token };
        separators.eod.or(separators.bos).map(|_| separators)
    }

    /// The rules of the packing, or of the peer's order, by which `phase` cuts its samples.
    pub(crate) fn packing_rules(&self, phase: Phase) -> PackingRules {
        match phase {
            Phase::Training => self.order.rules().own_packing.unwrap_or(self.packing.rules()),
            Phase::Validation => self.packing.for_validation().rules(),
        }
    }

    /// The setting for whose sake the loader must know where each document begins, if any.
    pub(crate) fn needs_index(&self, phase: Phase) -> Option<&'static str> {
        let packing = self.packing_rules(phase);
        let has_no_separators = self.separators().is_none();
        let needs = [
            (packing.items.is_some(), packing.flag),
            (self.balance == Some(Balance::Attention), "--balance attention"),
            (self.reset_position_ids && has_no_separators, "--reset-position-ids"),
            (self.exclude.is_some() && phase == Phase::Training, "--exclude"),
            (self.eod_mask_loss && has_no_separators, "--eod-mask-loss"),
        ];
        needs.into_iter().find_map(|(is_set, setting)| is_set.then_some(setting))
    }
}
