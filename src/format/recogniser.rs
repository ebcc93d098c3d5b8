//! What each format's file provides.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::by_folder::ByFolder;
use super::cached_index::{Contents, IndexWriter};
use super::header::{Header, Mask};
use super::mask_files::MaskFiles;
use super::shard_list::ShardList;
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
    shard_lists: ByFolder<Result<Option<Arc<ShardList>>>>,
    #[serde(skip)]
    mask_files: ByFolder<Arc<MaskFiles>>,
}

impl Hints {
    /// With the `lookup` by which the files were found.
    pub fn new(lookup: Arc<Lookup>) -> Self {
        Self { lookup, ..Self::default() }
    }

    /// Those for a source with this `--dtype` and `--field`. What is known of folders is shared.
    pub fn for_source(&self, dtype: Option<Dtype>, field: Option<String>) -> Self {
        Self { dtype, field, ..self.clone() }
    }

    pub(super) fn shard_list_beside(&self, file: &Path) -> Result<Option<Arc<ShardList>>> {
        self.shard_lists.beside(file, |folder| ShardList::of(folder, &self.lookup))
    }

    pub(super) fn mask_files_beside(&self, file: &Path) -> Arc<MaskFiles> {
        self.mask_files.beside(file, |folder| Arc::new(MaskFiles::of(folder, &self.lookup)))
    }
}

pub enum Recognised {
    Header(Box<Header>),
    NeedsIndex(Box<Indexing>),
}

type WriteIndex = fn(&Blob, &Hints, &mut IndexWriter<'_>) -> Result<Contents>;

/// How to go through a file that has no index to use in place.
pub struct Indexing {
    pub write_index: WriteIndex,
    /// Another file that the index is made from.
    pub sidecar: Option<PathBuf>,
    /// Whether its samples seem to carry masks. An index that 0.1.0 made has passed them over.
    pub has_mask_fields: bool,
    /// A mask in a file of its own, which is no part of the index.
    pub mask: Option<Mask>,
    /// As in [`Remarks`](super::remarks::Remarks).
    pub unapplied_masks: Vec<String>,
}

impl Indexing {
    pub(super) fn by(write_index: WriteIndex) -> Self {
        Self {
            write_index,
            sidecar: None,
            has_mask_fields: false,
            mask: None,
            unapplied_masks: Vec::new(),
        }
    }
}

impl From<Header> for Recognised {
    fn from(header: Header) -> Self {
        Self::Header(Box::new(header))
    }
}

impl From<Indexing> for Recognised {
    fn from(indexing: Indexing) -> Self {
        Self::NeedsIndex(Box::new(indexing))
    }
}
