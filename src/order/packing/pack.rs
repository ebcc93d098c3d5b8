//! What every packing does.

use std::ops::Range;

use crate::base::Result;
use crate::order::shard_index::ShardIndex;
use crate::order::stream::{Part, TokenSpan, TokenStream, Unit};

/// Cuts one source into samples.
pub trait Pack {
    /// How many a pass has, without any short one at the end.
    fn samples(&self) -> u64;

    /// The labels after the last of those. They make a short sample, whose number is the next.
    fn tail(&self) -> u64;

    /// Appends the spans of `sample`, none of them empty. Gives the tokens that were cut off it.
    fn spans(
        &self,
        pass: Pass<'_, impl ShardIndex>,
        sample: u64,
        spans: &mut Vec<TokenSpan>,
    ) -> Result<u64>;

    /// The samples that hold any of `document`, in any order. They may include the short one.
    fn samples_holding(
        &self,
        pass: Pass<'_, impl ShardIndex>,
        document: &DocumentInPart,
    ) -> Result<Vec<u64>>;

    /// Whether each of a sample's spans lies within one document.
    fn has_span_per_document(&self) -> bool {
        true
    }
}

/// One pass over a source.
pub struct Pass<'a, I> {
    pub stream: &'a TokenStream,
    pub number: u64,
    pub index: &'a I,
}

/// What one part of a stream has of a document.
pub struct DocumentInPart {
    /// The part's place in the stream.
    pub part: usize,
    /// The document's number in its shard.
    pub number: u64,
    /// Counted in the shard.
    pub tokens: Range<u64>,
    /// The part's items that have any of those tokens, in order.
    pub items: Vec<u64>,
}

impl<I: ShardIndex> Pass<'_, I> {
    pub fn part(&self, part: usize) -> &Part {
        &self.stream.parts()[part]
    }

    /// What `part` has of the document with this `number` in its shard.
    pub fn document(&self, part: usize, number: u64) -> Result<DocumentInPart> {
        let Part { shard, unit, ref tokens, ref items, .. } = *self.part(part);
        let whole = self.index.tokens_of(shard, Unit::Document, number)?;
        let clamp = |token: u64| token.clamp(tokens.start, tokens.end);
        let span = TokenSpan { shard, tokens: clamp(whole.start)..clamp(whole.end) };

        let mut found = Vec::new();
        self.index.for_each_in(&span, unit, |item, _| {
            if items.contains(&item) {
                found.push(item);
            }
            Ok(())
        })?;
        Ok(DocumentInPart { part, number, tokens: span.tokens, items: found })
    }
}
