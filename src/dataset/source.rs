//! Parts of shards, read as one stream of tokens.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::Shard;

#[derive(Clone, Debug)]
pub struct Source {
    /// None is empty.
    parts: Vec<Piece>,
    /// The position in the stream at which each part ends.
    ends: Vec<u64>,
    pub identity: Identity,
}

/// A run of tokens within one shard.
#[derive(Clone, Debug)]
pub struct Piece {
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

impl Source {
    /// The tokens that `part` picks from each of `shards[chosen]`.
    pub fn new(
        shards: &[Shard],
        chosen: Range<usize>,
        part: impl Fn(&Shard) -> Range<u64>,
    ) -> Self {
        let (mut parts, mut ends, mut facts) = (Vec::new(), Vec::new(), Vec::new());
        let mut total = 0u64;
        for (index, shard) in chosen.clone().zip(&shards[chosen]) {
            let tokens = part(shard);
            if tokens.is_empty() {
                continue;
            }
            facts.extend(shard.dtype.to_string().bytes());
            let numbers = [shard.tokens, shard.sample_hash, tokens.start, tokens.end];
            facts.extend(numbers.into_iter().flat_map(u64::to_le_bytes));
            total = total.saturating_add(tokens.end - tokens.start);
            ends.push(total);
            parts.push(Piece { shard: index, tokens });
        }
        let fingerprint = format!("{:016x}", XxHash3_64::oneshot(&facts));
        let identity = Identity { tokens: total, shards: parts.len(), fingerprint };
        Self { parts, ends, identity }
    }

    pub fn tokens(&self) -> u64 {
        self.identity.tokens
    }

    /// Where the tokens of `span` lie: one piece, unless it crosses from shard to shard.
    pub fn pieces(&self, span: Range<u64>) -> impl Iterator<Item = Piece> {
        let first = self.ends.partition_point(|&end| end <= span.start);
        self.parts[first..].iter().zip(&self.ends[first..]).map_while(move |(part, &end)| {
            let start = end - (part.tokens.end - part.tokens.start);
            let within = |position: u64| part.tokens.start + (position.clamp(start, end) - start);
            let tokens = within(span.start)..within(span.end);
            (start < span.end).then_some(Piece { shard: part.shard, tokens })
        })
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tokens, shards, fingerprint } = self;
        write!(f, "{tokens} tokens in {shards} shard(s) with fingerprint {fingerprint}")
    }
}
