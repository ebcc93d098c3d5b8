//! What a format says of one file.

use serde::{Deserialize, Serialize};

use super::index::Index;
use super::kind::Format;
use super::remarks::Remarks;
use crate::base::tokens::Dtype;
use crate::storage::Blob;

/// Where a file's tokens lie: back to back from `offset`, unless the index gives their places.
pub struct Header {
    pub format: Format,
    pub dtype: Dtype,
    pub offset: u64,
    pub tokens: u64,
    pub index: Option<(Blob, Index)>,
    pub mask: Option<Mask>,
    pub remarks: Remarks,
}

/// An entry for each token, from `offset` to the end of the `file`.
pub struct Mask {
    pub file: Blob,
    pub offset: u64,
    pub entry: MaskEntry,
    /// As in [`Remarks`].
    pub correction: Option<String>,
}

/// How a mask says that a token is not to be trained on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MaskEntry {
    /// By a 0.
    Byte,
    /// By a negative `int32`.
    Label,
}

impl Header {
    /// Of a file that is nothing but tokens.
    pub(super) fn bare(format: Format, dtype: Dtype, tokens: u64) -> Self {
        let remarks = Remarks::default();
        Self { format, dtype, offset: 0, tokens, index: None, mask: None, remarks }
    }

    pub(super) fn with_index(self, file: Blob, index: Index) -> Self {
        Self { index: Some((file, index)), ..self }
    }
}

impl Mask {
    pub fn tokens(&self) -> u64 {
        (self.file.len() - self.offset) / self.entry.width()
    }
}

impl MaskEntry {
    pub fn width(self) -> u64 {
        match self {
            Self::Byte => 1,
            Self::Label => 4,
        }
    }

    /// Appends a byte to `mask` for each of the `stored` entries: 0 if its token is masked.
    pub fn decode(self, stored: &[u8], mask: &mut Vec<u8>) {
        match self {
            Self::Byte => mask.extend_from_slice(stored),
            Self::Label => {
                let labels = stored.as_chunks().0.iter().map(|&label| i32::from_le_bytes(label));
                mask.extend(labels.map(|label| u8::from(label >= 0)));
            }
        }
    }
}
