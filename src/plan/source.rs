//! A named stream of tokens, and what it is recognised by.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::order::{Cut, TokenStream, Unit};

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
