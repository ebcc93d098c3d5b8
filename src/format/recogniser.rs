//! What each format's file provides.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::cached_index::{Contents, IndexWriter};
use super::header::Header;
use super::shard_list::ShardLists;
use crate::base::Result;
use crate::base::tokens::Dtype;
use crate::storage::{Blob, Lookup};

pub struct Recogniser {
    /// Gives `None` for a file in another format, and an error for a damaged one.
    pub recognise: fn(&Blob, &Hints) -> Result<Option<Recognised>>,
    /// The extensions of the files that a folder contributes.
    pub extensions: &'static [&'static str],
    /// The endings of the files that only describe a dataset.
    pub notes: &'static [&'static str],
    /// The file of tokens that a name stands for, if it is a prefix or names a companion file.
    pub token_file_for: fn(&Path, &Lookup) -> Option<PathBuf>,
}

impl Recogniser {
    pub const fn new(
        extensions: &'static [&'static str],
        recognise: fn(&Blob, &Hints) -> Result<Option<Recognised>>,
    ) -> Self {
        Self { recognise, extensions, notes: &[], token_file_for: |_, _| None }
    }
}

/// What is known of a source's files besides their own bytes. The names of cached indexes depend on
/// how it is serialised.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Hints {
    pub dtype: Option<Dtype>,
    pub field: Option<String>,
    /// For the files that lie beside a shard.
    #[serde(skip)]
    pub(super) lookup: Arc<Lookup>,
    #[serde(skip)]
    pub(super) shard_lists: ShardLists,
}

impl Hints {
    /// From `--dtype` and `--field`, and the `lookup` by which the files were found.
    pub fn new(dtype: Option<Dtype>, field: Option<String>, lookup: Arc<Lookup>) -> Self {
        Self { dtype, field, lookup, shard_lists: ShardLists::default() }
    }
}

pub enum Recognised {
    Header(Box<Header>),
    /// It has no index to use in place, and has to be gone through along with any `sidecar`.
    NeedsIndex {
        write_index: fn(&Blob, &Hints, &mut IndexWriter<'_>) -> Result<Contents>,
        sidecar: Option<PathBuf>,
    },
}

impl From<Header> for Recognised {
    fn from(header: Header) -> Self {
        Self::Header(Box::new(header))
    }
}
