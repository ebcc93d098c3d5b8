//! A file of text as rank 0 first saw it, and checking that it is still that one.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use crate::base::{Error, Result};
use crate::prepare::syntax::Syntax;
use crate::storage::{Access, Blob, ReadAt, Version, disk, hash_text_samples, is_local};

#[derive(Serialize, Deserialize)]
pub struct Input {
    pub path: PathBuf,
    pub len: u64,
    pub syntax: Syntax,
    pub seek_points: SeekPoints,
    /// It includes the date, since an edit may change neither the size nor the samples.
    pub identity: u128,
    sample_hash: u64,
    modified: (i64, i64),
    /// That of an object, against which every read is checked.
    version: Option<Version>,
}

/// Where reading can begin.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum SeekPoints {
    Anywhere,
    /// It is compressed, or its records are not lines.
    OnlyTheStart,
    RowGroups(usize),
}

impl Input {
    pub fn new(file: &Blob, syntax: Syntax, seek_points: SeekPoints) -> Result<Self> {
        let path = file.path().to_owned();
        let len = file.len();
        let sample_hash = hash_text_samples(file)?;
        let modified = file.current_metadata()?.modified;
        let real_name = real_name_of(&path)?;
        let identity = hash_of(&(real_name.to_string_lossy(), syntax, len, sample_hash, modified));
        Ok(Self {
            path,
            len,
            syntax,
            seek_points,
            identity,
            sample_hash,
            modified,
            version: file.version(),
        })
    }

    pub fn name(&self) -> String {
        self.path.display().to_string()
    }

    pub fn is_remote(&self) -> bool {
        self.version.is_some()
    }

    pub fn open(&self) -> Result<Blob> {
        if let Some(version) = &self.version {
            return Blob::open_version(&self.path, version, Access::Scan);
        }
        // Apart, so that the samples set off no reading ahead.
        let sampled = Blob::open(&self.path, Access::Header)?;
        if sampled.len() != self.len || hash_text_samples(&sampled)? != self.sample_hash {
            return Err(self.changed());
        }
        Blob::open(&self.path, Access::Scan)
    }

    pub fn check_date(&self) -> Result<()> {
        let now = Blob::open(&self.path, Access::Header)?.current_metadata()?;
        if now.modified == self.modified { Ok(()) } else { Err(self.changed()) }
    }

    pub fn changed(&self) -> Error {
        let problem = "it changed while it was being prepared, or differs between hosts; run again \
                       when it is complete";
        Error::file(&self.path, problem)
    }
}

/// The names of cached copies and the keys in journals are made with this.
pub fn hash_of(value: &impl Serialize) -> u128 {
    XxHash3_128::oneshot(&serde_json::to_vec(value).expect("plain data"))
}

fn real_name_of(path: &Path) -> Result<PathBuf> {
    if !is_local(path) {
        return Ok(path.to_owned());
    }
    disk::real_path(path).map_err(|cause| Error::io("find", path, &cause))
}
