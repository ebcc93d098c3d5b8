//! The `documents` packing: sample n is document n, cut off if it is too long.

use super::pack::{DocumentInPart, Pack, Pass};
use super::rules::{Items, PackingRules};
use crate::base::Result;
use crate::order::shard_index::ShardIndex;
use crate::order::stream::{TokenSpan, Unit};

pub const RULES: PackingRules = PackingRules {
    flag: "--packing documents",
    items: Some(Items::Documents),
    is_seeded: false,
    pads_rows: true,
    has_row_per_document: true,
    separates_documents: false,
};

#[derive(Clone, Debug)]
pub struct Documents {
    pub count: u64,
    /// The most tokens of one that are kept.
    pub longest: u64,
}

impl Pack for Documents {
    fn samples(&self) -> u64 {
        self.count
    }

    fn tail(&self) -> u64 {
        0
    }

    fn spans(
        &self,
        pass: Pass<'_, impl ShardIndex>,
        sample: u64,
        spans: &mut Vec<TokenSpan>,
    ) -> Result<u64> {
        let (part, document) = pass.stream.item(sample);
        let whole = pass.index.tokens_of(part.shard, Unit::Document, document)?;
        let end = whole.end.min(whole.start.saturating_add(self.longest));
        if !whole.is_empty() {
            spans.push(TokenSpan { shard: part.shard, tokens: whole.start..end });
        }
        Ok(whole.end - end)
    }

    fn samples_holding(
        &self,
        pass: Pass<'_, impl ShardIndex>,
        document: &DocumentInPart,
    ) -> Result<Vec<u64>> {
        Ok(Vec::from_iter(pass.stream.place_of(document.part, document.number)))
    }
}
