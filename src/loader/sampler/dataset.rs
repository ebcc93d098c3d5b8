//! All that a sampler knows of its dataset.

use std::sync::Arc;

use twox_hash::XxHash3_64;

use crate::layout::Cost;
use crate::settings::Balance;

/// A map-style dataset, which is made from its length or from those of its items.
#[derive(Clone, Debug)]
pub struct Dataset {
    pub(super) len: u64,
    pub(super) lengths: Option<Arc<[u64]>>,
}

impl Dataset {
    /// One whose items have these `lengths` in tokens, as `balance` and a token budget need.
    pub fn with_lengths(lengths: impl Into<Arc<[u64]>>) -> Self {
        let lengths = lengths.into();
        Self { len: lengths.len() as u64, lengths: Some(lengths) }
    }

    pub(super) fn hash_of_lengths(&self) -> Option<u64> {
        self.lengths.as_deref().map(|lengths| XxHash3_64::oneshot(bytemuck::cast_slice(lengths)))
    }

    /// It must have its lengths.
    pub(super) fn cost_of(&self, item: u64, balance: Option<Balance>) -> Cost {
        let size = self.lengths.as_ref().expect("that was checked")[item as usize];
        let work =
            if balance == Some(Balance::Attention) { size.saturating_mul(size) } else { size };
        Cost { size, work }
    }
}

impl From<u64> for Dataset {
    fn from(len: u64) -> Self {
        Self { len, lengths: None }
    }
}
