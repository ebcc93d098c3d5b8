//! What the rows of a loader's batches consist of.

use crate::dataset::{Ceiling, Shard};
use crate::plan::Remainder;
use crate::schedule::Schedule;
use crate::{Dtype, Error, OutputDtype, Result, Settings};

#[derive(Clone, Copy)]
pub struct RowForm {
    /// 0 for records.
    pub seq_length: usize,
    /// The type of a draft's tokens.
    pub stored: Dtype,
    /// The type of a batch's.
    pub output: Dtype,
    pub resets_positions: bool,
    pub masks_first_labels: bool,
    pub is_contiguous: bool,
}

impl RowForm {
    pub fn new(settings: &Settings, shards: &[Shard]) -> Self {
        let has_tokens = !settings.has_records();
        let stored = Dtype::holding(shards.iter().map(|shard| shard.dtype));
        Self {
            seq_length: if has_tokens { settings.seq_length } else { 0 },
            stored,
            output: match settings.output_dtype {
                OutputDtype::Int64 => Dtype::Int64,
                OutputDtype::Int32 => Dtype::Int32,
                OutputDtype::Stored => stored,
            },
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

/// Training has the same as validation, so that a clash comes to light early.
pub fn output_ceiling(schedule: &Schedule) -> Option<Ceiling> {
    let Schedule { settings, reader, training, validation, .. } = schedule;
    let pads =
        settings.allow_padding || training.remainder() == Remainder::Pad || validation.is_some();
    let stored = reader.shards().iter().map(|shard| shard.dtype);
    let output = RowForm::new(settings, reader.shards()).output;
    Ceiling::of_output(output, stored, pads || schedule.has_uneven_targets())
}

/// Refuses a vocabulary with tokens that the batches could not hold.
pub fn check_vocabulary_fits(schedule: &Schedule) -> Result<()> {
    match (schedule.settings.vocab_size, output_ceiling(schedule)) {
        (Some(size), Some(ceiling)) if size > ceiling.end => {
            Err(Error::settings(format!("--vocab-size {size} has tokens {ceiling}")))
        }
        _ => Ok(()),
    }
}
