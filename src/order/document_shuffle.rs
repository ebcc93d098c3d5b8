//! A fresh order of documents for each pass, with no table.
//!
//! Reordering some documents keeps their token total, so the offsets already on disk can say where
//! any token of the new order lies, provided that the order is built from contiguous runs:
//!
//! 1. Shards are paired, one from each half of the list. Each half is rotated anew each pass.
//! 2. A pair's documents are cut into two or three **stripes**, each rotated anew each pass.
//! 3. A **block** takes the next run from every stripe, about 32 documents in all, shuffles each
//!    run, and interleaves them.
//!
//! So neighbours come from far apart, and change with the pass. A row touches one pair, or two at
//! a seam, and a few pages of each index: more stripes would mix little better, and each costs
//! another read from disk.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::key::Key;
use super::search::last_not_above;
use crate::base::{Error, Result};

const DOCUMENTS_PER_BLOCK: u64 = 32;
const MOST_STRIPES: u64 = 3;
/// Rounding can add a document to each run.
const LONGEST_BLOCK: usize = (DOCUMENTS_PER_BLOCK + MOST_STRIPES + 1) as usize;

/// The documents of a source, which has a part of each of its shards.
pub trait DocumentIndex {
    fn parts(&self) -> usize;

    /// The tokens in the parts before `part`, which may be `self.parts()`.
    fn tokens_before(&self, part: usize) -> u64;

    fn documents(&self, part: usize) -> Range<u64>;

    /// The token at which `document` begins, from one end of the part's documents to the other.
    fn start(&self, part: usize, document: u64) -> Result<u64>;

    /// The tokens of `document`. Unlike a start, which only guides a search, this must be checked.
    fn span(&self, part: usize, document: u64) -> Result<Range<u64>>;

    /// The error for starts that run backwards in `documents`.
    fn out_of_order(&self, part: usize, documents: Range<u64>) -> Error;
}

/// Tokens of one document.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placed {
    pub part: usize,
    pub document: u64,
    /// Counted within its shard.
    pub tokens: Range<u64>,
}

/// One pass's order.
pub struct DocumentShuffle<'a, I> {
    index: &'a I,
    key: Key,
}

/// One or two parts, cut into stripes.
struct Pair {
    key: Key,
    /// Where it lies in the pass.
    span: Range<u64>,
    stripes: ArrayVec<Stripe, { MOST_STRIPES as usize + 1 }>,
    blocks: u64,
}

struct Stripe {
    part: usize,
    documents: Range<u64>,
    tokens: u64,
    /// The document that comes first this pass.
    first_document: u64,
    /// The token at which that one begins.
    first_token: u64,
}

/// A place in a block. Sorting these gives the block's order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Slot {
    turn: u64,
    stripe: usize,
    document: u64,
}

impl<'a, I: DocumentIndex> DocumentShuffle<'a, I> {
    pub fn new(index: &'a I, key: Key) -> Self {
        Self { index, key }
    }

    /// Passes `each` the documents that make up `span` of the pass, cut to fit it.
    pub fn cover(&self, mut span: Range<u64>, mut each: impl FnMut(Placed)) -> Result<()> {
        let total = self.index.tokens_before(self.index.parts());
        while !span.is_empty() {
            let pair_start = |pair| Ok::<_, Error>(self.pair_start(pair));
            let (number, _) = last_not_above(span.start, 0..self.pairs(), 0..total, pair_start)?;
            let pair = self.pair(number)?;
            let block_start = |block| self.block_start(&pair, block);
            let (block, mut at) =
                last_not_above(span.start, 0..pair.blocks, pair.span.clone(), block_start)?;

            let before = span.start;
            self.walk_block(&pair, block, |mut placed| {
                let start = at;
                at += placed.tokens.end - placed.tokens.start;
                if at > span.start {
                    let within = |position: u64| placed.tokens.start + (position - start);
                    placed.tokens = within(span.start)..within(span.end.min(at));
                    span.start = span.end.min(at);
                    each(placed);
                }
                !span.is_empty()
            })?;
            // Only a file that is being rewritten gets here, and it must not loop for ever.
            if span.start == before {
                return Err(self.out_of_order(&pair.stripes[0]));
            }
        }
        Ok(())
    }

    /// Where `document` lies in the pass: the inverse of [`cover`](Self::cover).
    pub fn span_of(&self, part: usize, document: u64) -> Result<Range<u64>> {
        let (half, parts) = self.halves().find(|(_, parts)| parts.contains(&part)).expect("a part");
        let len = parts.len() as u64;
        let pair =
            self.pair(((part - parts.start) as u64 + len - self.rotation(half, len)) % len)?;
        let holds = |stripe: &&Stripe| stripe.part == part && stripe.documents.contains(&document);
        let stripe = pair.stripes.iter().find(holds).expect("stripes cover their part");
        let nth = (document + stripe.len() - stripe.first_document) % stripe.len();
        let block =
            (u128::from(nth + 1) * u128::from(pair.blocks)).div_ceil(stripe.len().into()) - 1;

        let start = self.block_start(&pair, block as u64)?;
        let mut span = start..start;
        self.walk_block(&pair, block as u64, |placed| {
            span = span.end..span.end + (placed.tokens.end - placed.tokens.start);
            (placed.part, placed.document) != (part, document)
        })?;
        Ok(span)
    }

    fn pairs(&self) -> u64 {
        self.index.parts().div_ceil(2) as u64
    }

    /// With an odd number of parts the second half is the shorter, and the last pair has one part.
    fn halves(&self) -> impl Iterator<Item = (u64, Range<usize>)> + use<I> {
        let middle = self.pairs() as usize;
        let end = self.index.parts();
        [(0, 0..middle), (1, middle..end)].into_iter().filter(|(_, parts)| !parts.is_empty())
    }

    /// How far a half is rotated this pass.
    fn rotation(&self, half: u64, len: u64) -> u64 {
        self.key.with(0).with(half).below(len)
    }

    fn pair_start(&self, pair: u64) -> u64 {
        let before = |part| self.index.tokens_before(part);
        let mut tokens = 0;
        for (half, parts) in self.halves() {
            let first = parts.start + self.rotation(half, parts.len() as u64) as usize;
            let end = first + parts.len().min(pair as usize);
            tokens += before(end.min(parts.end)) - before(first);
            if end > parts.end {
                tokens += before(end - parts.len()) - before(parts.start);
            }
        }
        tokens
    }

    fn pair(&self, number: u64) -> Result<Pair> {
        let parts = || {
            let halves = self.halves().filter(|(_, parts)| number < parts.len() as u64);
            halves.map(|(half, parts)| {
                let len = parts.len() as u64;
                let part = parts.start + ((self.rotation(half, len) + number) % len) as usize;
                (part, self.index.documents(part))
            })
        };
        let key = self.key.with(1).with(number);
        let total: u64 = parts().map(|(_, documents)| documents.end - documents.start).sum();
        let mut stripes = ArrayVec::new();
        for (part, documents) in parts() {
            // A part that outweighs its partner needs stripes of its own to mix with.
            let len = documents.end - documents.start;
            let count = (MOST_STRIPES * len / total).clamp(1, len);
            let edge = |stripe| documents.start + len * stripe / count;
            for stripe in 0..count {
                let key = key.with(0).with(stripes.len() as u64);
                stripes.push(self.stripe(part, edge(stripe)..edge(stripe + 1), key)?);
            }
        }
        let span = self.pair_start(number)..self.pair_start(number + 1);
        Ok(Pair { key, span, stripes, blocks: total.div_ceil(DOCUMENTS_PER_BLOCK) })
    }

    fn stripe(&self, part: usize, documents: Range<u64>, key: Key) -> Result<Stripe> {
        let start = |document| self.index.start(part, document);
        let first = documents.start + key.below(documents.end - documents.start);
        let tokens = start(documents.end)?.checked_sub(start(documents.start)?);
        let tokens = tokens.ok_or_else(|| self.index.out_of_order(part, documents.clone()))?;
        Ok(Stripe { part, documents, tokens, first_document: first, first_token: start(first)? })
    }

    fn block_start(&self, pair: &Pair, block: u64) -> Result<u64> {
        let mut start = pair.span.start;
        for stripe in &pair.stripes {
            let (document, has_wrapped) = stripe.nth(stripe.run_start(block, pair.blocks));
            let wrapped_tokens = u64::from(has_wrapped) * stripe.tokens;
            let end = self.index.start(stripe.part, document)? + wrapped_tokens;
            start +=
                end.checked_sub(stripe.first_token).ok_or_else(|| self.out_of_order(stripe))?;
        }
        Ok(start)
    }

    /// Passes `each` the block's documents in order, for as long as it gives true.
    fn walk_block(
        &self,
        pair: &Pair,
        block: u64,
        mut each: impl FnMut(Placed) -> bool,
    ) -> Result<()> {
        let mut order = ArrayVec::<_, LONGEST_BLOCK>::new();
        for (number, stripe) in pair.stripes.iter().enumerate() {
            let run =
                stripe.run_start(block, pair.blocks)..stripe.run_start(block + 1, pair.blocks);
            let key = pair.key.with(1).with(block).with(number as u64);
            let first = order.len();
            for (place, nth) in (0..).zip(run.clone()) {
                // Each run is spread evenly over the block, so that the stripes take turns.
                let turn = ((2 * place + 1) << 16) / (run.end - run.start);
                let (document, _) = stripe.nth(nth);
                order.push(Slot { turn, stripe: number, document });
                // Fisher–Yates, inside out, on the documents alone.
                let newest = order.len() - 1;
                let other = first + key.with(place).below(place + 1) as usize;
                order[newest].document = order[other].document;
                order[other].document = document;
            }
        }
        order.sort_unstable();

        for Slot { stripe, document, .. } in order {
            let part = pair.stripes[stripe].part;
            let tokens = self.index.span(part, document)?;
            if !each(Placed { part, document, tokens }) {
                break;
            }
        }
        Ok(())
    }

    fn out_of_order(&self, stripe: &Stripe) -> Error {
        self.index.out_of_order(stripe.part, stripe.documents.clone())
    }
}

impl Stripe {
    fn len(&self) -> u64 {
        self.documents.end - self.documents.start
    }

    /// How many of its documents come before `block`.
    fn run_start(&self, block: u64, blocks: u64) -> u64 {
        (u128::from(self.len()) * u128::from(block) / u128::from(blocks)) as u64
    }

    /// Its `nth` document this pass, and whether that is after wrapping round.
    fn nth(&self, nth: u64) -> (u64, bool) {
        let has_wrapped = self.first_document + nth >= self.documents.end;
        (self.first_document + nth - u64::from(has_wrapped) * self.len(), has_wrapped)
    }
}

#[cfg(test)]
mod tests;
