//! The packings: from a sample's number to the spans of shards that it is made of, and back.
//!
//! Each is one file, with its [`PackingRules`] and a type that implements [`Pack`]. This file is
//! the only one that lists them.

mod best_fit;
mod cut_rows;
mod documents;
mod listed;
mod pack;
mod row_filler;
mod rules;
mod shuffled_documents;
mod windows;

use serde::{Deserialize, Serialize};

use self::best_fit::BestFit;
use self::cut_rows::CutRows;
use self::documents::Documents;
pub use self::listed::ListedWindows;
use self::pack::DocumentInPart;
pub use self::pack::{Pack, Pass};
pub use self::row_filler::LONGEST_BEST_FIT_ROW;
pub use self::rules::{Items, PackingRules};
use self::shuffled_documents::ShuffledDocuments;
use self::windows::Windows;
use super::key::Key;
use super::shard_index::ShardIndex;
use super::stream::{TokenSpan, TokenStream};
use crate::base::Result;

/// How tokens are cut into samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Packing {
    /// Sample k is the L + 1 tokens from k·L
    Windows,
    /// The same, over documents that are reshuffled for each pass
    ShuffledDocuments,
    /// One document a row, padded or truncated
    Documents,
    /// Rows of whole documents, which do not attend to each other
    BestFit,
}

impl Packing {
    /// Whether a row may hold fewer than L tokens, and so be padded.
    pub fn pads_rows(self) -> bool {
        self.rules().pads_rows
    }

    pub(crate) fn rules(self) -> PackingRules {
        match self {
            Self::Windows => windows::RULES,
            Self::ShuffledDocuments => shuffled_documents::RULES,
            Self::Documents => documents::RULES,
            Self::BestFit => best_fit::RULES,
        }
    }

    /// The packing of the validation data, which is not shuffled.
    pub(crate) fn for_validation(self) -> Self {
        match self {
            Self::Windows | Self::ShuffledDocuments => Self::Windows,
            Self::Documents | Self::BestFit => self,
        }
    }
}

/// A packing, applied to one source.
#[derive(Clone, Debug)]
pub enum Packer {
    Windows(Windows),
    ShuffledDocuments(ShuffledDocuments),
    Documents(Documents),
    BestFit(BestFit),
    CutRows(CutRows),
    Listed(ListedWindows),
}

impl Packer {
    /// `key` selects any order of its own that the packing gives the documents.
    pub fn new(packing: Packing, stream: &TokenStream, seq_length: u64, key: Key) -> Self {
        let windows = Windows::new(stream.tokens(), seq_length);
        match packing {
            Packing::Windows => Self::Windows(windows),
            Packing::ShuffledDocuments => {
                Self::ShuffledDocuments(ShuffledDocuments { windows, key })
            }
            Packing::Documents => {
                Self::Documents(Documents { count: stream.items(), longest: seq_length + 1 })
            }
            Packing::BestFit => Self::BestFit(BestFit { tokens: stream.tokens(), seq_length }),
        }
    }

    /// The same, with each sample cut into rows of a `seq_length` that divides its own. They are
    /// numbered on from sample to sample. Some more may follow, which lie in no whole sample.
    pub fn cut_into(self, stream: &TokenStream, seq_length: u64) -> Self {
        let windows = Windows::new(stream.tokens(), seq_length);
        match self {
            Self::Windows(_) => Self::Windows(windows),
            Self::ShuffledDocuments(shuffled) => {
                Self::ShuffledDocuments(ShuffledDocuments { windows, ..shuffled })
            }
            Self::BestFit(rows) => Self::CutRows(CutRows { rows, seq_length }),
            Self::Documents(_) | Self::CutRows(_) | Self::Listed(_) => {
                unreachable!("only a packing's own windows are cut")
            }
        }
    }

    /// A record is a document that is never cut.
    pub fn of_records(stream: &TokenStream) -> Self {
        Self::Documents(Documents { count: stream.items(), longest: u64::MAX })
    }
}

/// An enum, not a `dyn Pack`, so that the lookups in an index are inlined.
macro_rules! with_packer {
    ($packer:expr, $inner:ident => $call:expr) => {
        match $packer {
            Packer::Windows($inner) => $call,
            Packer::ShuffledDocuments($inner) => $call,
            Packer::Documents($inner) => $call,
            Packer::BestFit($inner) => $call,
            Packer::CutRows($inner) => $call,
            Packer::Listed($inner) => $call,
        }
    };
}

impl Pack for Packer {
    fn samples(&self) -> u64 {
        with_packer!(self, packer => packer.samples())
    }

    fn tail(&self) -> u64 {
        with_packer!(self, packer => packer.tail())
    }

    fn spans(
        &self,
        pass: Pass<'_, impl ShardIndex>,
        sample: u64,
        spans: &mut Vec<TokenSpan>,
    ) -> Result<u64> {
        with_packer!(self, packer => packer.spans(pass, sample, spans))
    }

    fn samples_holding(
        &self,
        pass: Pass<'_, impl ShardIndex>,
        document: &DocumentInPart,
    ) -> Result<Vec<u64>> {
        with_packer!(self, packer => packer.samples_holding(pass, document))
    }

    fn has_span_per_document(&self) -> bool {
        with_packer!(self, packer => packer.has_span_per_document())
    }
}
