//! A file as the job first saw it, and checking that a file is still that one.

use std::path::{Path, PathBuf};
use std::sync::{Once, OnceLock};

use serde::{Deserialize, Serialize};

use super::backend::{Access, FileId, Metadata, Version};
use super::blob::{Blob, ReadAt};
use super::mounts::{is_local, resolve};
use super::sampling::hash_samples;
use crate::base::Result;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PinnedFile {
    pub path: PathBuf,
    pub len: u64,
    /// Where its contents begin, after any header.
    pub offset: u64,
    /// A hash of their start, middle and end. Saved states depend on it.
    pub sample_hash: u64,
    /// That of an object. Every read is checked against it, so no rank need sample it again.
    pub version: Option<Version>,
    /// A copy of that version in this rank's cache, which is read in its place.
    #[serde(skip)]
    copy: Option<PathBuf>,
    /// How it looked when this rank first saw it. Hosts number their files differently.
    #[serde(skip)]
    first_seen: OnceLock<Metadata>,
}

impl PinnedFile {
    pub fn new(file: &Blob, offset: u64) -> Result<Self> {
        Ok(Self {
            path: file.path().to_owned(),
            len: file.len(),
            offset,
            sample_hash: hash_samples(file, offset)?,
            version: file.version(),
            copy: None,
            first_seen: file.metadata().into(),
        })
    }

    /// Has it read from `copy`, a local file with the same bytes.
    pub fn use_copy(&mut self, copy: PathBuf) {
        self.copy = Some(copy);
        self.first_seen = OnceLock::new();
    }

    /// Whether it is read through the kernel's file system.
    pub fn is_local(&self) -> bool {
        self.copy.is_some() || is_local(&self.path)
    }

    /// Whether each read of it is a request to a store.
    pub fn is_remote(&self) -> bool {
        self.version.is_some() && self.copy.is_none()
    }

    /// `None` until this rank has seen the file.
    pub fn id(&self) -> Option<FileId> {
        self.first_seen.get().map(|metadata| metadata.id)
    }

    /// Opens the file, from `folder` if its path is relative, and checks that it is this one.
    pub fn open(&self, folder: &Path, access: Access) -> Result<Blob> {
        match &self.copy {
            Some(copy) => self.open_checked(&resolve(folder, copy), access),
            None => self.open_original(folder, access),
        }
    }

    /// The same, even if it has a copy.
    pub fn open_original(&self, folder: &Path, access: Access) -> Result<Blob> {
        match &self.version {
            Some(version) => Blob::open_version(&self.path, version, access),
            None => self.open_checked(&resolve(folder, &self.path), access),
        }
    }

    fn open_checked(&self, path: &Path, access: Access) -> Result<Blob> {
        let file = Blob::open(path, access)?;
        self.check(&file, file.metadata())?;
        Ok(file)
    }

    /// Checks a file that has been open for a while.
    pub fn check_again(&self, file: &Blob) -> Result<()> {
        if self.is_remote() { Ok(()) } else { self.check(file, file.current_metadata()?) }
    }

    fn check(&self, file: &Blob, now: Metadata) -> Result<()> {
        let before = self.first_seen.get();
        let Some(difference) = self.difference(file, now)? else {
            if self.first_seen.get_or_init(|| now).modified != now.modified {
                self.warn_of_new_date();
            }
            return Ok(());
        };
        Err(file.error(match before {
            Some(_) => format!("changed during the run: {difference}; restore it, then resume"),
            None => format!(
                "differs from the file that rank 0 saw at start-up: {difference}; give every rank \
                 the same data, and leave it alone during the run"
            ),
        }))
    }

    fn difference(&self, file: &Blob, now: Metadata) -> Result<Option<String>> {
        let before = self.first_seen.get();
        Ok(if now.len != self.len {
            Some(format!("it has {} bytes, not {}", now.len, self.len))
        } else if before.is_some_and(|before| before.id.number != now.id.number) {
            Some("it was replaced by another file".to_owned())
        } else if before != Some(&now) && hash_samples(file, self.offset)? != self.sample_hash {
            Some("it holds other tokens or entries".to_owned())
        } else {
            None
        })
    }

    /// A new date alone is no error: people touch their data to save it from being purged.
    fn warn_of_new_date(&self) {
        static WARNED: Once = Once::new();
        WARNED.call_once(|| {
            log::warn!(
                "{} has a new date, but the same size and sampled content. If it was written to \
                 rather than touched, stop the run and check it with `verify --checksums`",
                self.path.display()
            );
        });
    }
}
