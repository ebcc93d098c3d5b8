//! File formats: from a file's header to where its tokens and documents lie.
//!
//! A [`Format`] is one file with a [`Recogniser`], which is listed in [`RECOGNISERS`]. Recognising
//! costs a few small reads, whatever the size of the file. A format with no index to use in place
//! says how to go through a file once, and the result is kept as a [`cached_index`].

mod allowance;
mod by_folder;
pub mod cached_index;
mod datatrove;
mod foreign;
mod header;
mod index;
mod kind;
mod likely_dtype;
mod litdata;
mod litgpt;
mod llmc;
mod mask_files;
mod mds;
mod megatron;
pub mod nemo;
mod neox_labels;
mod npy;
mod olmo;
mod raw;
mod recogniser;
mod remarks;
mod sample_masks;
mod saved_dataset;
mod shard_list;
pub mod sidecars;
mod spool;
mod table;
pub mod tar;
mod values;
mod webdataset;

use std::path::{Path, PathBuf};

pub use self::allowance::Turns;
pub use self::header::{Header, Mask, MaskEntry};
pub use self::index::Index;
pub use self::kind::Format;
use self::recogniser::Recogniser;
pub use self::recogniser::{Hints, Indexing, Recognised};
pub use self::remarks::Remarks;
pub use self::saved_dataset::saved_files_in;
pub use self::shard_list::shards_listed_in;
use crate::base::Result;
use crate::storage::{Blob, Lookup};

/// Tried in turn. What none of them claims is raw tokens.
const RECOGNISERS: &[Recogniser] = &[
    megatron::RECOGNISER,
    datatrove::RECOGNISER,
    npy::RECOGNISER,
    llmc::RECOGNISER,
    litgpt::RECOGNISER,
    webdataset::RECOGNISER,
    mds::RECOGNISER,
    litdata::RECOGNISER,
    olmo::RECOGNISER,
];

pub fn recognise(file: &Blob, hints: &Hints) -> Result<Recognised> {
    for recogniser in RECOGNISERS {
        if let Some(found) = (recogniser.recognise)(file, hints)? {
            return Ok(found);
        }
    }
    Ok(raw::recognise(file, hints.dtype)?.into())
}

/// The file of tokens that `name` stands for, if it is a prefix or names a companion file.
pub fn token_file_for(name: &Path, lookup: &Lookup) -> Option<PathBuf> {
    RECOGNISERS.iter().find_map(|recogniser| (recogniser.token_file_for)(name, lookup))
}

/// Whether a file is named as those are that a folder contributes.
pub fn is_token_file(name: &Path) -> bool {
    let of_formats = RECOGNISERS.iter().flat_map(|recogniser| recogniser.extensions);
    let name = name.as_os_str().as_encoded_bytes();
    // An extension may have several parts, as `mds.zstd` has.
    let before = |extension: &&str| name.strip_suffix(extension.as_bytes());
    of_formats.chain(raw::EXTENSIONS).filter_map(before).any(|stem| stem.ends_with(b"."))
}

/// Whether a file only describes a dataset, so that a glob should pass it over.
pub fn is_note(name: &Path) -> bool {
    let name = format!("/{}", name.file_name().unwrap_or_default().display());
    let mut endings = RECOGNISERS.iter().flat_map(|recogniser| recogniser.notes);
    endings.any(|ending| name.ends_with(ending))
}
