//! Parts of shards, read as one stream of tokens.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::selection::Selection;

/// A run of tokens within one shard.
#[derive(Clone, Debug)]
pub struct TokenSpan {
    /// Its place in the catalogue.
    pub shard: usize,
    pub tokens: Range<u64>,
}

impl TokenSpan {
    pub fn len(&self) -> usize {
        (self.tokens.end - self.tokens.start) as usize
    }
}

/// The two things that an index lists. Whichever a plan cuts a shard into are its **items**.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    /// A document or, in some of Megatron's files, a sentence of one.
    Sequence,
    Document,
}

/// A place between two items.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Cut {
    pub token: u64,
    pub item: u64,
}

/// What a stream takes from one shard.
#[derive(Debug)]
pub struct Part {
    pub shard: usize,
    pub unit: Unit,
    pub tokens: Range<u64>,
    pub items: Range<u64>,
    /// How much of the stream comes before it.
    pub before: Cut,
}

impl Part {
    /// Where this `token` of its shard lies in the stream.
    pub fn in_stream(&self, token: u64) -> u64 {
        self.before.token + (token - self.tokens.start)
    }
}

#[derive(Debug, Default)]
pub struct TokenStream {
    parts: Vec<Part>,
    end: Cut,
    /// Which of the parts' items it has, if not all. Its tokens are still all of theirs, so only a
    /// packing that goes by items can use such a stream.
    selection: Option<Selection>,
}

impl TokenStream {
    /// Appends what lies between the `cuts` of a shard, which must not be nothing.
    pub fn push(&mut self, shard: usize, unit: Unit, cuts: Range<Cut>) {
        let Range { start, end } = cuts;
        let tokens = start.token..end.token;
        let items = start.item..end.item;
        self.parts.push(Part { shard, unit, tokens, items, before: self.end });
        self.end.token = self.end.token.saturating_add(end.token - start.token);
        self.end.item += end.item - start.item;
    }

    /// Keeps only the items of `selection`, which must have been made for so many as it has.
    pub fn select(&mut self, selection: Selection) {
        self.selection = Some(selection);
    }

    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    pub fn tokens(&self) -> u64 {
        self.end.token
    }

    pub fn items(&self) -> u64 {
        self.selection.as_ref().map_or(self.end.item, Selection::len)
    }

    /// The place of the part that holds this `token` of the stream.
    pub fn part_holding(&self, token: u64) -> usize {
        self.parts.partition_point(|part| part.before.token <= token) - 1
    }

    /// Where these `tokens` of the stream lie: in one span, unless they cross from shard to shard.
    pub fn spans(&self, tokens: Range<u64>) -> impl Iterator<Item = TokenSpan> {
        let Range { start, end } = tokens;
        let first = self.part_holding(start);
        let parts = self.parts[first..].iter().take_while(move |part| part.before.token < end);
        parts.map(move |part| {
            let in_shard = |token: u64| part.tokens.start + token.saturating_sub(part.before.token);
            let tokens = in_shard(start)..in_shard(end).min(part.tokens.end);
            TokenSpan { shard: part.shard, tokens }
        })
    }

    /// The part that holds the stream's `nth` item, and that item's number in its shard.
    pub fn item(&self, nth: u64) -> (&Part, u64) {
        let nth = self.selection.as_ref().map_or(nth, |selection| selection.item(nth));
        let part = &self.parts[self.parts.partition_point(|part| part.before.item <= nth) - 1];
        (part, part.items.start + (nth - part.before.item))
    }

    /// The inverse of [`item`](Self::item), if the stream has that item.
    pub fn place_of(&self, part: usize, item: u64) -> Option<u64> {
        let Part { items, before, .. } = &self.parts[part];
        let among_all = items.contains(&item).then(|| before.item + (item - items.start))?;
        self.selection.as_ref().map_or(Some(among_all), |selection| selection.place_of(among_all))
    }
}
