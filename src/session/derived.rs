//! Questions about an order or a shard, so that a caller need not know them one by one.

use crate::catalogue::ShardSummary;
use crate::format::Format;
use crate::settings::{Order, RowKind};

impl Order {
    /// Whether it shuffles a run's passes over a source together. Every step then depends on the
    /// length of the run, and a sample can come again before the others have all come once.
    pub fn mixes_passes(self) -> bool {
        self == Self::Megatron
    }
}

impl ShardSummary {
    /// What it gives. For records, [`tokens`](Self::tokens) counts bytes and
    /// [`documents`](Self::documents) counts records.
    pub fn row_kind(&self) -> RowKind {
        if self.format == Format::Nemo { RowKind::Records } else { RowKind::Tokens }
    }
}
