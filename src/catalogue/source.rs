//! Parts of shards, read as one stream of tokens.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::Shard;
use super::shard::Cut;

#[derive(Debug)]
pub struct Source {
    pub name: String,
    /// As given, before any stage.
    pub weight: Option<f64>,
    /// Its shards' places in the catalogue, even of those that give it nothing.
    pub shards: Range<usize>,
    /// None is empty.
    pub parts: Vec<Part>,
    pub identity: Identity,
}

/// What a source takes from one shard.
#[derive(Debug)]
pub struct Part {
    pub shard: usize,
    pub tokens: Range<u64>,
    pub items: Range<u64>,
    /// How much of the source comes before it.
    pub before: Cut,
}

/// A run of tokens within one shard.
#[derive(Clone, Debug)]
pub struct TokenSpan {
    /// Its place in the catalogue.
    pub shard: usize,
    pub tokens: Range<u64>,
}

/// A source's size and sampled content. Paths and dates are no part of it, so data may be moved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Identity {
    pub tokens: u64,
    pub shards: usize,
    pub fingerprint: String,
}

/// A source as the settings name it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NamedSource {
    pub name: String,
    pub weight: Option<f64>,
    pub shards: Range<usize>,
}

impl Source {
    /// What `part` picks from each of its shards. If samples are made `of_items`, then where those
    /// begin is part of the source's identity.
    pub fn new(
        named: &NamedSource,
        all: &[Shard],
        of_items: bool,
        part: impl Fn(&Shard) -> Range<Cut>,
    ) -> Self {
        let NamedSource { name, weight, shards } = named.clone();
        let (mut parts, mut facts, mut total) = (Vec::new(), Vec::new(), Cut::default());
        for (number, shard) in shards.clone().zip(&all[shards.clone()]) {
            let Range { start, end } = part(shard);
            let (tokens, items) = (start.token..end.token, start.item..end.item);
            if tokens.is_empty() && (items.is_empty() || !of_items) {
                continue;
            }
            let mut numbers = vec![shard.tokens, shard.tokens_hash, tokens.start, tokens.end];
            if of_items {
                numbers.extend([shard.index_hash, items.start, items.end]);
            }
            facts.extend(shard.dtype.to_string().bytes());
            facts.extend(numbers.into_iter().flat_map(u64::to_le_bytes));
            parts.push(Part { shard: number, tokens, items, before: total });
            total.token = total.token.saturating_add(end.token - start.token);
            total.item += end.item - start.item;
        }
        let fingerprint = format!("{:016x}", XxHash3_64::oneshot(&facts));
        let identity = Identity { tokens: total.token, shards: parts.len(), fingerprint };
        Self { name, weight, shards, parts, identity }
    }

    pub fn tokens(&self) -> u64 {
        self.identity.tokens
    }

    pub fn items(&self) -> u64 {
        self.parts.last().map_or(0, |last| last.before.item + (last.items.end - last.items.start))
    }

    /// Where the tokens of `span` lie: one piece, unless it crosses from shard to shard.
    pub fn pieces(&self, span: Range<u64>) -> impl Iterator<Item = TokenSpan> {
        let first = self.parts.partition_point(|part| part.before.token <= span.start) - 1;
        let parts = self.parts[first..].iter().take_while(move |part| part.before.token < span.end);
        parts.map(move |part| {
            let within =
                |position: u64| part.tokens.start + position.saturating_sub(part.before.token);
            TokenSpan {
                shard: part.shard,
                tokens: within(span.start)..within(span.end).min(part.tokens.end),
            }
        })
    }

    /// The part that holds the source's `nth` item, and that item's number in its shard.
    pub fn item(&self, nth: u64) -> (&Part, u64) {
        let part = &self.parts[self.parts.partition_point(|part| part.before.item <= nth) - 1];
        (part, part.items.start + (nth - part.before.item))
    }
}

impl TokenSpan {
    pub fn len(&self) -> usize {
        (self.tokens.end - self.tokens.start) as usize
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tokens, shards, fingerprint } = self;
        write!(f, "{tokens} tokens in {shards} shard(s) with fingerprint {fingerprint}")
    }
}

#[cfg(test)]
impl Source {
    /// A source with no files, for plans that never read.
    pub fn imaginary(name: &str, tokens: u64) -> Self {
        let identity = Identity { tokens, shards: 0, fingerprint: String::new() };
        Self { name: name.to_owned(), weight: None, shards: 0..0, parts: Vec::new(), identity }
    }
}
