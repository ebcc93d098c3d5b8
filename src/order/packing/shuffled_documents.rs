//! The `shuffled-documents` packing: windows over documents that are reshuffled for each pass.

use std::ops::Range;

use super::pack::{DocumentInPart, Pack, Pass};
use super::rules::{Items, PackingRules};
use super::windows::Windows;
use crate::base::{Error, Result};
use crate::order::document_shuffle::{DocumentIndex, DocumentShuffle};
use crate::order::key::Key;
use crate::order::shard_index::ShardIndex;
use crate::order::stream::TokenSpan;

pub const RULES: PackingRules = PackingRules {
    flag: "--packing shuffled-documents",
    items: Some(Items::DocumentsAsSequences),
    is_seeded: true,
    pads_rows: false,
    has_row_per_document: false,
    separates_documents: false,
};

#[derive(Clone, Debug)]
pub struct ShuffledDocuments {
    pub windows: Windows,
    pub key: Key,
}

impl Pack for ShuffledDocuments {
    fn samples(&self) -> u64 {
        self.windows.samples()
    }

    fn tail(&self) -> u64 {
        self.windows.tail()
    }

    fn spans(
        &self,
        pass: Pass<'_, impl ShardIndex>,
        sample: u64,
        spans: &mut Vec<TokenSpan>,
    ) -> Result<u64> {
        let shuffle = DocumentShuffle::new(&pass, self.key.with(pass.number));
        shuffle.cover(self.windows.window(sample), |placed| {
            spans.push(TokenSpan { shard: pass.part(placed.part).shard, tokens: placed.tokens });
        })?;
        Ok(0)
    }

    fn samples_holding(
        &self,
        pass: Pass<'_, impl ShardIndex>,
        document: &DocumentInPart,
    ) -> Result<Vec<u64>> {
        let shuffle = DocumentShuffle::new(&pass, self.key.with(pass.number));
        let mut samples = Vec::new();
        for &item in &document.items {
            samples.extend(self.windows.touching(shuffle.span_of(document.part, item)?));
        }
        Ok(samples)
    }
}

impl<I: ShardIndex> DocumentIndex for Pass<'_, I> {
    fn parts(&self) -> usize {
        self.stream.parts().len()
    }

    fn tokens_before(&self, part: usize) -> u64 {
        self.stream.parts().get(part).map_or(self.stream.tokens(), |part| part.before.token)
    }

    fn documents(&self, part: usize) -> Range<u64> {
        self.part(part).items.clone()
    }

    fn start(&self, part: usize, document: u64) -> Result<u64> {
        let part = self.part(part);
        if document == part.items.start {
            Ok(part.tokens.start)
        } else if document == part.items.end {
            Ok(part.tokens.end)
        } else {
            self.index.start(part.shard, part.unit, document)
        }
    }

    fn span(&self, part: usize, document: u64) -> Result<Range<u64>> {
        let part = self.part(part);
        self.index.tokens_of(part.shard, part.unit, document)
    }

    fn out_of_order(&self, part: usize, documents: Range<u64>) -> Error {
        self.index.out_of_order(self.part(part).shard, documents)
    }
}
