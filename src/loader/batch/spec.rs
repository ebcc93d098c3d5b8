//! What the rows of a loader's batches consist of.

use crate::base::tokens::{Dtype, TokenLimit};
use crate::base::{Error, Result};
use crate::loader::run_plan::RunPlan;
use crate::plan::Remainder;
use crate::settings::OutputDtype;

#[derive(Clone, Copy)]
pub struct BatchSpec {
    /// 0 for records.
    pub seq_length: usize,
    /// The type of a draft's tokens.
    pub drafted: Dtype,
    /// The type of a batch's.
    pub output: Dtype,
    pub resets_positions: bool,
    pub masks_first_labels: bool,
    pub is_contiguous: bool,
}

impl BatchSpec {
    /// Drafts are as narrow as the data, unless they stay on one thread and the batch can be a view
    /// of them. Then widening them at once saves a copy.
    pub fn new(schedule: &RunPlan, crosses_threads: bool) -> Self {
        let settings = &schedule.settings;
        let (has_tokens, (stored, output)) = (!settings.has_records(), stored_and_output(schedule));
        let stays_narrow = crosses_threads
            || settings.contiguous
            || schedule.has_uneven_targets()
            || output.width() <= stored.width();
        Self {
            seq_length: if has_tokens { settings.seq_length } else { 0 },
            drafted: if stays_narrow { stored } else { output },
            output,
            resets_positions: has_tokens && settings.reset_position_ids,
            masks_first_labels: has_tokens && settings.eod_mask_loss,
            is_contiguous: settings.contiguous,
        }
    }

    pub fn holds_record(self) -> bool {
        self.seq_length == 0
    }

    pub fn is_document_aware(self) -> bool {
        self.resets_positions || self.masks_first_labels
    }
}

fn stored_and_output(schedule: &RunPlan) -> (Dtype, Dtype) {
    let stored = Dtype::holding(schedule.reader.shards().iter().map(|shard| shard.dtype));
    match schedule.settings.output_dtype {
        OutputDtype::Int64 => (stored, Dtype::Int64),
        OutputDtype::Int32 => (stored, Dtype::Int32),
        OutputDtype::Stored => (stored, stored),
    }
}

/// Training has the same as validation, so that a clash comes to light early.
pub fn output_ceiling(schedule: &RunPlan) -> Option<TokenLimit> {
    let RunPlan { settings, reader, training, validation, .. } = schedule;
    let pads =
        settings.allow_padding || training.remainder() == Remainder::Pad || validation.is_some();
    let stored = reader.shards().iter().map(|shard| shard.dtype);
    let (_, output) = stored_and_output(schedule);
    TokenLimit::of_output(output, stored, pads || schedule.has_uneven_targets())
}

/// Refuses a vocabulary with tokens that the batches could not hold.
pub fn check_vocabulary_fits(schedule: &RunPlan) -> Result<()> {
    match (schedule.settings.vocab_size, output_ceiling(schedule)) {
        (Some(size), Some(ceiling)) if size > ceiling.end => {
            Err(Error::settings(format!("--vocab-size {size} has tokens {ceiling}")))
        }
        _ => Ok(()),
    }
}
