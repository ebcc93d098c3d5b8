//! What the rows of a loader's batches consist of.

use crate::base::tokens::{Dtype, TokenLimit};
use crate::base::{Error, Result};
use crate::loader::run_plan::RunPlan;
use crate::plan::Remainder;
use crate::settings::{OutputDtype, RowKind};

#[derive(Clone, Copy)]
pub struct BatchSpec {
    pub kind: RowKind,
    /// The columns of the batch's arrays. Records have none.
    pub seq_length: usize,
    /// The type of a raw batch's tokens.
    pub raw_dtype: Dtype,
    /// The type of a finished one's.
    pub output: Dtype,
    pub resets_positions: bool,
    pub masks_first_labels: bool,
    pub is_contiguous: bool,
}

impl BatchSpec {
    /// Raw batches are as narrow as the data, unless they stay on one thread and the batch can be a
    /// view of them. Then widening them at once saves a copy.
    pub fn new(run: &RunPlan, crosses_threads: bool) -> Self {
        let settings = &run.settings;
        let (stored, output) = stored_and_output(run);
        let stays_narrow = crosses_threads
            || settings.contiguous
            || run.has_uneven_targets()
            || output.width() <= stored.width();
        let kind = settings.row_kind();
        Self {
            kind,
            seq_length: match kind {
                RowKind::Tokens => settings.seq_length,
                RowKind::Records => 0,
            },
            raw_dtype: if stays_narrow { stored } else { output },
            output,
            resets_positions: settings.reset_position_ids,
            masks_first_labels: settings.eod_mask_loss,
            is_contiguous: settings.contiguous,
        }
    }

    pub fn is_document_aware(self) -> bool {
        self.resets_positions || self.masks_first_labels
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
