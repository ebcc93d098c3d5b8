//! The `windows` packing: sample k is the L + 1 tokens from k·L. Neighbours share one token, so
//! every token but the first is a label exactly once.

use std::ops::Range;

use super::pack::{DocumentInPart, Pack, Pass};
use super::rules::PackingRules;
use crate::base::Result;
use crate::order::shard_index::ShardIndex;
use crate::order::stream::TokenSpan;

pub const RULES: PackingRules = PackingRules {
    flag: "--packing windows",
    items: None,
    is_seeded: false,
    pads_rows: false,
    has_row_per_document: false,
    separates_documents: false,
};

#[derive(Clone, Copy, Debug)]
pub struct Windows {
    tokens: u64,
    seq_length: u64,
}

impl Windows {
    pub fn new(tokens: u64, seq_length: u64) -> Self {
        Self { tokens, seq_length }
    }

    /// The tokens of `sample`, counted through the stream.
    pub fn window(self, sample: u64) -> Range<u64> {
        let start = sample * self.seq_length;
        start..self.tokens.min(start + self.seq_length + 1)
    }

    /// The samples that hold any of these `tokens` of the stream.
    pub fn touching(self, tokens: Range<u64>) -> Range<u64> {
        if tokens.is_empty() {
            return 0..0;
        }
        tokens.start.saturating_sub(1) / self.seq_length..tokens.end.div_ceil(self.seq_length)
    }
}

impl Pack for Windows {
    fn samples(&self) -> u64 {
        self.tokens.saturating_sub(1) / self.seq_length
    }

    fn tail(&self) -> u64 {
        self.tokens.saturating_sub(1) % self.seq_length
    }

    fn spans(
        &self,
        pass: Pass<'_, impl ShardIndex>,
        sample: u64,
        spans: &mut Vec<TokenSpan>,
    ) -> Result<u64> {
        spans.extend(pass.stream.spans(self.window(sample)));
        Ok(0)
    }

    fn samples_holding(
        &self,
        pass: Pass<'_, impl ShardIndex>,
        document: &DocumentInPart,
    ) -> Result<Vec<u64>> {
        let part = pass.part(document.part);
        let tokens = part.in_stream(document.tokens.start)..part.in_stream(document.tokens.end);
        Ok(self.touching(tokens).collect())
    }

    fn has_span_per_document(&self) -> bool {
        false
    }
}
