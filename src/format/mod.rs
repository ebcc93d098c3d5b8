//! File formats: from a file's header to where its tokens and documents lie.
//!
//! A format is one module with a `recognise` function, listed in [`FORMATS`]. Recognising costs a
//! few small reads, whatever the size of the file.

mod dtype;
mod file;
mod foreign;
mod index;
mod megatron;
mod raw;

use std::path::{Path, PathBuf};

pub use self::dtype::Dtype;
pub use self::file::{DataFile, ReadAt, shrank, with_suffix};
pub use self::index::Index;
use crate::Result;

/// Gives the header of a file in its format, `None` for any other file, and an error for a damaged
/// one. The type is the user's `--dtype`.
type Recognise = fn(&DataFile, Option<Dtype>) -> Result<Option<Header>>;

/// Tried in turn. What none of them claims is raw tokens.
const FORMATS: [Recognise; 2] = [megatron::recognise, foreign::recognise];

/// The suffixes of the files that a folder contributes.
pub const TOKEN_SUFFIXES: [&str; 8] = ["bin", "idx", "npy", "ds", "raw", "tokens", "u16", "u32"];

/// Where a file's tokens lie: back to back, from `offset`.
pub struct Header {
    pub format: &'static str,
    pub dtype: Dtype,
    pub offset: u64,
    pub tokens: u64,
    pub index: Option<(DataFile, Index)>,
    /// A byte for each token: 0 if it is not to be trained on.
    pub mask: Option<DataFile>,
}

impl Header {
    fn bare(format: &'static str, dtype: Dtype, tokens: u64) -> Self {
        Self { format, dtype, offset: 0, tokens, index: None, mask: None }
    }

    fn with_index(self, file: DataFile, index: Index) -> Self {
        Self { index: Some((file, index)), ..self }
    }
}

pub fn read_header(file: &DataFile, dtype: Option<Dtype>) -> Result<Header> {
    for recognise in FORMATS {
        if let Some(header) = recognise(file, dtype)? {
            return Ok(header);
        }
    }
    raw::header(file, dtype)
}

/// The file of tokens that `name` stands for, if it is a prefix or names a companion file.
pub fn token_file_for(name: &Path) -> Option<PathBuf> {
    megatron::token_file_for(name)
}
