//! The orders that there are, and what each asks of the layers above.

use serde::{Deserialize, Serialize};

use super::packing::{Items, PackingRules};

/// The order of the samples in each pass over the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Order {
    /// A fresh permutation for each pass
    Shuffle,
    /// As stored
    Sequential,
    /// Exactly that of PyTorch's DistributedSampler
    Torch,
    /// Exactly that of Megatron's GPTDataset, BlendedDataset and sampler
    Megatron,
}

/// All that code outside the plan knows of an order.
#[derive(Clone, Copy)]
pub struct OrderRules {
    pub is_seeded: bool,
    pub rank_split: RankSplit,
    /// Those of a peer that cuts its samples itself, in place of `--packing`.
    pub own_packing: Option<PackingRules>,
    /// Whether each shard is a dataset, and so a source, of its own.
    pub has_source_per_shard: bool,
}

/// How the groups of a step go to the ranks.
#[derive(Clone, Copy, Debug)]
pub enum RankSplit {
    /// One run to each, since a stride could fall in step with a mixture's pattern.
    Contiguous,
    /// One group to each in turn.
    RoundRobin,
    /// One micro-batch to each in turn.
    MicroBatches,
}

impl Order {
    /// Whether it shuffles a run's passes over a source together. Every step then depends on the
    /// length of the run, and a sample can come again before the others have all come once.
    pub fn mixes_passes(self) -> bool {
        self == Self::Megatron
    }

    pub(crate) fn rules(self) -> OrderRules {
        let ours = OrderRules {
            is_seeded: true,
            rank_split: RankSplit::Contiguous,
            own_packing: None,
            has_source_per_shard: false,
        };
        match self {
            Self::Shuffle => ours,
            Self::Sequential => OrderRules { is_seeded: false, ..ours },
            Self::Torch => OrderRules { rank_split: RankSplit::RoundRobin, ..ours },
            Self::Megatron => OrderRules {
                is_seeded: true,
                rank_split: RankSplit::MicroBatches,
                own_packing: Some(PackingRules {
                    flag: "--order megatron",
                    items: Some(Items::StoredSequences),
                    is_seeded: true,
                    pads_rows: false,
                    has_row_per_document: false,
                    separates_documents: false,
                }),
                has_source_per_shard: true,
            },
        }
    }
}
