//! File formats: from a file's header to where its tokens and documents lie.
//!
//! A [`Format`] is one module with a [`Recogniser`], listed in [`RECOGNISERS`]. Recognising costs a
//! few small reads, whatever the size of the file. A format with no index to use in place says how
//! to go through a file once, and the result is kept as a [`listing`].

mod datatrove;
mod foreign;
mod index;
mod kind;
pub mod listing;
mod litdata;
mod llmc;
mod mds;
mod megatron;
pub mod nemo;
mod npy;
mod olmo;
mod raw;
mod shard_list;
pub mod tar;
mod webdataset;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::index::Index;
pub use self::kind::Format;
use self::listing::{Contents, IndexWriter};
use self::shard_list::ShardLists;
pub use self::shard_list::shards_listed_in;
use crate::base::Result;
use crate::base::tokens::Dtype;
use crate::storage::Blob;

/// Tried in turn. What none of them claims is raw tokens.
const RECOGNISERS: [Recogniser; 9] = [
    megatron::RECOGNISER,
    datatrove::RECOGNISER,
    npy::RECOGNISER,
    llmc::RECOGNISER,
    webdataset::RECOGNISER,
    mds::RECOGNISER,
    litdata::RECOGNISER,
    olmo::RECOGNISER,
    foreign::RECOGNISER,
];

struct Recogniser {
    /// Gives `None` for a file in another format, and an error for a damaged one.
    recognise: fn(&Blob, &Hints) -> Result<Option<Recognised>>,
    /// The suffixes of the files that a folder contributes.
    suffixes: &'static [&'static str],
    /// The endings of the files that only describe a dataset.
    notes: &'static [&'static str],
    /// The file of tokens that a name stands for, if it is a prefix or names a companion file.
    token_file_for: fn(&Path) -> Option<PathBuf>,
}

impl Recogniser {
    const fn new(
        suffixes: &'static [&'static str],
        recognise: fn(&Blob, &Hints) -> Result<Option<Recognised>>,
    ) -> Self {
        Self { recognise, suffixes, notes: &[], token_file_for: |_| None }
    }
}

/// What is known of a source's files besides their own bytes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Hints {
    pub dtype: Option<Dtype>,
    pub field: Option<String>,
    #[serde(skip)]
    shard_lists: ShardLists,
}

impl Hints {
    /// From `--dtype` and `--field`.
    pub fn new(dtype: Option<Dtype>, field: Option<String>) -> Self {
        Self { dtype, field, shard_lists: ShardLists::default() }
    }
}

pub enum Recognised {
    Header(Box<Header>),
    /// It has to be gone through, along with any `sidecar`.
    Unlisted {
        list: fn(&Blob, &Hints, &mut IndexWriter<'_>) -> Result<Contents>,
        sidecar: Option<PathBuf>,
    },
}

/// Where a file's tokens lie: back to back from `offset`, unless the index gives their places.
pub struct Header {
    pub format: Format,
    pub dtype: Dtype,
    pub offset: u64,
    pub tokens: u64,
    pub index: Option<(Blob, Index)>,
    /// A byte for each token: 0 if it is not to be trained on.
    pub mask: Option<Blob>,
}

impl Header {
    fn bare(format: Format, dtype: Dtype, tokens: u64) -> Self {
        Self { format, dtype, offset: 0, tokens, index: None, mask: None }
    }

    fn with_index(self, file: Blob, index: Index) -> Self {
        Self { index: Some((file, index)), ..self }
    }

    fn found(self) -> Result<Option<Recognised>> {
        Ok(Some(Recognised::Header(self.into())))
    }
}

pub fn recognise(file: &Blob, hints: &Hints) -> Result<Recognised> {
    for recogniser in RECOGNISERS {
        if let Some(found) = (recogniser.recognise)(file, hints)? {
            return Ok(found);
        }
    }
    Ok(Recognised::Header(raw::header(file, hints.dtype)?.into()))
}

pub fn token_file_for(name: &Path) -> Option<PathBuf> {
    RECOGNISERS.iter().find_map(|it| (it.token_file_for)(name))
}

pub fn token_suffixes() -> impl Iterator<Item = &'static str> {
    RECOGNISERS.iter().flat_map(|it| it.suffixes).chain(raw::SUFFIXES).copied()
}

/// Whether a file only describes a dataset, so that a glob should pass it over.
pub fn is_note(path: &Path) -> bool {
    let name = format!("/{}", path.file_name().unwrap_or_default().display());
    RECOGNISERS.iter().flat_map(|it| it.notes).any(|ending| name.ends_with(ending))
}
