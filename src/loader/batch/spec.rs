//! What the rows of a loader's batches consist of.

use crate::base::tokens::{Dtype, TokenLimit};
use crate::base::{Error, Result};
use crate::layout::Layout;
use crate::loader::run_plan::RunPlan;
use crate::plan::Remainder;
use crate::settings::{Budget, OutputDtype, RowKind};

#[derive(Clone, Copy)]
pub struct BatchSpec {
    pub kind: RowKind,
    /// The inputs of a row, with its padding. Records have none.
    pub seq_length: usize,
    /// Under a token budget, the rows are joined into one with no padding between them. Its length
    /// is then padded to a multiple of this.
    pub joined_to_multiple_of: Option<usize>,
    /// As [`BatchInfo::is_packed`](super::BatchInfo::is_packed).
    pub is_packed: bool,
    /// The narrowest type that holds the data's tokens.
    pub stored: Dtype,
    /// The type of a finished batch's.
    pub output: Dtype,
    pub resets_positions: bool,
    pub masks_first_labels: bool,
    pub is_contiguous: bool,
    pub has_uneven_targets: bool,
}

impl BatchSpec {
    pub fn new(run: &RunPlan, layout: &Layout) -> Self {
        let settings = &run.settings;
        let (stored, output) = stored_and_output(run);
        let kind = settings.row_kind();
        let joined_to_multiple_of = match layout.budget() {
            Some(Budget::Tokens { multiple, .. }) => Some(multiple as usize),
            _ => None,
        };
        let separates_documents = settings.packing.rules().separates_documents;
        Self {
            kind,
            joined_to_multiple_of,
            is_packed: separates_documents || joined_to_multiple_of.is_some(),
            seq_length: match kind {
                RowKind::Tokens => settings.seq_length,
                RowKind::Records => 0,
            },
            stored,
            output,
            resets_positions: settings.resets_positions(),
            masks_first_labels: settings.masks_first_labels(),
            is_contiguous: settings.contiguous,
            has_uneven_targets: run.has_uneven_targets(),
        }
    }

    /// The type of a raw batch that stays on its thread. Where the batch can be a view of it,
    /// widening it at once saves a copy. One that crosses threads is as narrow as the data.
    pub fn raw_dtype_on_one_thread(self) -> Dtype {
        let stays_narrow = self.is_contiguous
            || self.has_uneven_targets
            || self.output.width() <= self.stored.width();
        if stays_narrow { self.stored } else { self.output }
    }

    /// This spec, for a stage whose rows of tokens have this length.
    pub fn with_seq_length(self, seq_length: usize) -> Self {
        if self.kind == RowKind::Records { self } else { Self { seq_length, ..self } }
    }

    pub fn joins_rows(self) -> bool {
        self.joined_to_multiple_of.is_some()
    }

    /// Those of a row with `len` real tokens.
    pub fn inputs_of(self, len: usize) -> usize {
        if self.joins_rows() { len.min(self.seq_length) } else { self.seq_length }
    }

    /// Whether it matters where documents begin within a row.
    pub fn looks_within_rows(self) -> bool {
        self.resets_positions || self.masks_first_labels
    }

    /// Whether a batch is rows of tokens and no more: no masks, documents or records.
    pub fn is_plain(self) -> bool {
        self.kind == RowKind::Tokens && !self.has_uneven_targets && !self.is_document_aware()
    }

    /// Whether a batch has positions and segments.
    pub fn is_document_aware(self) -> bool {
        self.looks_within_rows() || self.joins_rows()
    }
}

fn stored_and_output(run: &RunPlan) -> (Dtype, Dtype) {
    let stored = Dtype::holding(run.reader.shards().iter().map(|shard| shard.dtype));
    match run.settings.output_dtype {
        OutputDtype::Int64 => (stored, Dtype::Int64),
        OutputDtype::Int32 => (stored, Dtype::Int32),
        OutputDtype::Stored => (stored, stored),
    }
}

/// Training has the same as validation, so that a clash comes to light early.
pub fn output_limit(run: &RunPlan) -> Option<TokenLimit> {
    let pads = run.settings.allow_padding
        || run.training.remainder() == Remainder::Pad
        || run.validation.is_some();
    let stored = run.reader.shards().iter().map(|shard| shard.dtype);
    let (_, output) = stored_and_output(run);
    TokenLimit::of_output(output, stored, pads || run.has_uneven_targets())
}

/// Refuses a vocabulary with tokens that the batches could not hold.
pub fn check_vocabulary_fits(run: &RunPlan) -> Result<()> {
    match (run.settings.vocab_size, output_limit(run)) {
        (Some(size), Some(limit)) if size > limit.end => {
            Err(Error::settings(format!("--vocab-size {size} has tokens {limit}")))
        }
        _ => Ok(()),
    }
}
