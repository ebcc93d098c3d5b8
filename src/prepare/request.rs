//! What is asked of `prepare`, and what it answers.

use std::path::PathBuf;

use serde::Serialize;

use super::statistics::Statistics;
use crate::base::tokens::Dtype;
use crate::settings::{DataPath, Settings};

pub struct Request {
    pub settings: Settings,
    pub inputs: Inputs,
    pub destination: Destination,
}

pub enum Inputs {
    /// Files, folders, globs and brace ranges.
    Named(Vec<DataPath>),
    Listed(Vec<PathBuf>),
}

pub enum Destination {
    /// The output's names, without their suffixes.
    Stem(PathBuf),
    Cache,
}

/// It is told the bytes that an activity has done, and has in all.
pub type Progress<'a> = &'a mut dyn FnMut(Activity, u64, u64);

/// What [`prepare`](super::prepare) is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activity {
    /// Its progress is in bytes of the inputs, as they are stored.
    Tokenizing,
    /// Joining the chunks into the output. Its progress is in bytes of tokens.
    Writing,
}

/// What [`prepare`](super::prepare) made, or found made.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The file of tokens: a `.bin`, or a `.ds` if there is a loss mask.
    pub path: PathBuf,
    /// The type of its tokens.
    pub dtype: Dtype,
    /// Their number.
    pub tokens: u64,
    /// The number of documents. A chosen and a rejected response are two.
    pub documents: u64,
    /// Those among them that have no tokens.
    pub empty_documents: u64,
    /// The unusable records that `max_bad_records` let it leave out.
    pub skipped_records: u64,
    /// The targets and the lengths, unless an earlier version made the output.
    #[serde(flatten)]
    pub statistics: Option<Statistics>,
    /// One more than the tokenizer's greatest id, or 0 if the input needed no tokenizer and had
    /// none.
    pub vocab_size: u64,
    /// The token that was put at the end of each document.
    pub eod_token: Option<u32>,
    /// The size of the inputs, as they are stored.
    pub input_bytes: u64,
    /// How much of that an earlier launch had already done.
    pub reused_bytes: u64,
    /// How long this launch took on this rank.
    pub seconds: f64,
}
