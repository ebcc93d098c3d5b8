//! What stands in for the rest of this folder in a build without the `prepare` feature.

use std::path::Path;

use super::request::{Progress, Report, Request};
use crate::base::progress::Heartbeat;
use crate::base::{Error, Result};
use crate::comm::Comm;
use crate::settings::Settings;

/// A Hugging Face tokenizer. This build has none.
#[derive(Debug)]
pub struct Tokenizer(std::convert::Infallible);

impl Tokenizer {
    /// Gives an error that names the missing feature.
    pub fn open(_: &Settings) -> Result<Self> {
        Err(absent())
    }

    /// The text of these tokens.
    pub fn decode(&self, _: &[i64]) -> Result<String> {
        match self.0 {}
    }

    pub(crate) fn fingerprint(&self) -> u64 {
        match self.0 {}
    }

    pub(crate) fn ids_of(&self, _: &str) -> Option<Vec<u32>> {
        match self.0 {}
    }
}

pub fn make(_: Request, _: &dyn Comm, _: Progress<'_>) -> Result<Report> {
    Err(absent().on_every_rank())
}

pub fn holds_tokens(_: &Path, _: &Settings, _: &Heartbeat) -> Result<bool> {
    Ok(false)
}

pub fn read_entries(
    _: &Path,
    _: u64,
    _: &Heartbeat,
    _: impl FnMut(&str) -> Result<()>,
) -> Result<u64> {
    Err(Error::settings(
        "--as-records needs the `prepare` feature, but this program was built without it; build it \
         with the default features, or add `--features prepare`",
    ))
}

fn absent() -> Error {
    Error::settings(
        "text needs a tokenizer, but this program was built without the `prepare` feature; build \
         it with the default features, or add `--features prepare`",
    )
}
