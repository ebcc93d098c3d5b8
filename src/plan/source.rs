//! A named stream of tokens, and what it is recognised by.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::order::{Cut, Selection, TokenStream, Unit};
use crate::settings::{Phase, Split};

#[derive(Debug)]
pub struct Source {
    pub name: String,
    /// As given, before any stage.
    pub weight: Option<f64>,
    /// Its shards' places in the catalogue, even of those that give it nothing.
    pub shards: Range<usize>,
    pub stream: TokenStream,
    pub identity: Identity,
    /// A hash of where its documents begin, if separators say so and samples are made of them.
    pub scanned_documents: Option<String>,
    /// The ways in which an earlier release misread these same files, each as a clause. A state
    /// that was saved then no longer fits, and its user is to be told why.
    pub corrections: Vec<String>,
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
    /// One that has no files, but only so many tokens and documents.
    pub fn without_files(name: &str, end: Cut, identity: Identity) -> Self {
        let mut stream = TokenStream::default();
        stream.push(0, Unit::Document, Cut::default()..end);
        Self {
            name: name.to_owned(),
            weight: None,
            shards: 0..0,
            stream,
            identity,
            scanned_documents: None,
            corrections: Vec::new(),
        }
    }

    /// Keeps a random share of its groups: that which `split` gives to `phase`. Counting their
    /// tokens would take a pass over the index, so those are estimated.
    pub fn select_randomly(&mut self, split: Split, phase: Phase, group_size: u64) {
        let part_of = |count| {
            let [first, second] = split.edges(count);
            if phase == Phase::Training { 0..first } else { first..second }
        };
        let groups = self.stream.items() / group_size;
        let positions = part_of(groups);
        let tokens = part_of(self.identity.tokens);
        self.identity.tokens = tokens.end - tokens.start;
        self.identity.fingerprint += &format!(", random groups {positions:?}");
        self.stream.select(Selection::new(groups, positions, group_size));
    }

    pub fn tokens(&self) -> u64 {
        self.identity.tokens
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tokens, shards, fingerprint } = self;
        write!(f, "{tokens} tokens in {shards} shard(s) with fingerprint {fingerprint}")
    }
}
