//! What the rows of a loader's batches consist of.

use crate::dataset::Shard;
use crate::{Dtype, OutputDtype, Settings};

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
