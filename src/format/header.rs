//! What a format says of one file.

use super::index::Index;
use super::kind::Format;
use crate::base::tokens::Dtype;
use crate::storage::Blob;

/// Where a file's tokens lie: back to back from `offset`, unless the index gives their places.
pub struct Header {
    pub format: Format,
    pub dtype: Dtype,
    pub offset: u64,
    pub tokens: u64,
    pub index: Option<(Blob, Index)>,
    /// A byte for each token: 0 if it is not to be trained on.
    pub mask: Option<Blob>,
}

impl Header {
    /// Of a file that is nothing but tokens.
    pub(super) fn bare(format: Format, dtype: Dtype, tokens: u64) -> Self {
        Self { format, dtype, offset: 0, tokens, index: None, mask: None }
    }

    pub(super) fn with_index(self, file: Blob, index: Index) -> Self {
        Self { index: Some((file, index)), ..self }
    }
}
