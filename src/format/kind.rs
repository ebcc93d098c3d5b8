//! The names of the formats.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::message::name_of;

/// The format of a shard, as recognised from its name and its first bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Format {
    /// Megatron's `.bin` and `.idx`.
    Megatron,
    /// fairseq's `.bin` and `.idx`.
    Fairseq,
    /// llm.c's `.bin`, with its header.
    Llmc,
    /// A NumPy array.
    Npy,
    /// OLMo's bare tokens, with their documents in a `.csv.gz`.
    Olmo,
    /// datatrove's `.ds`, with its index and any loss mask.
    Datatrove,
    /// A shard of MosaicML's streaming library.
    Mds,
    /// A litdata chunk.
    Litdata,
    /// A tar with a member of tokens for each document.
    Webdataset,
    /// Bare tokens, with no header or index.
    Raw,
    /// A NeMo tar with its manifest. Its tokens are bytes, and its documents are records.
    Nemo,
    /// A packed chunk of lit-gpt or TinyLlama, with its header.
    Litgpt,
    /// JSON, Parquet or Arrow under `as_records`. Its tokens are bytes, and its documents are
    /// records.
    Records,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&name_of(self))
    }
}
