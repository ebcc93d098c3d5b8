//! A file as the job first saw it, and checking that a file is still that one.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Once, OnceLock};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::{Blob, ReadAt};
use crate::base::{Error, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PinnedFile {
    pub path: PathBuf,
    pub len: u64,
    /// Where its contents begin, after any header.
    pub offset: u64,
    /// A hash of their start, middle and end. Saved states depend on it.
    pub sample_hash: u64,
    /// How it looked when this rank first saw it.
    #[serde(skip)]
    stamp: OnceLock<Stamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stamp {
    device: u64,
    inode: u64,
    modified: (i64, i64),
}

impl Stamp {
    fn of(file: &Metadata) -> Self {
        Self { device: file.dev(), inode: file.ino(), modified: (file.mtime(), file.mtime_nsec()) }
    }
}

impl PinnedFile {
    pub fn new(file: &Blob, offset: u64) -> Result<Self> {
        let (path, stamp) = (file.path.clone(), Stamp::of(&file.metadata).into());
        let mut known = Self { path, len: file.len(), offset, sample_hash: 0, stamp };
        known.sample_hash = known.hash_samples(file)?;
        Ok(known)
    }

    /// The same for every name of one file, once this rank has seen it.
    pub fn device_and_inode(&self) -> Option<(u64, u64)> {
        self.stamp.get().map(|stamp| (stamp.device, stamp.inode))
    }

    /// Opens the file, from `folder` if its path is relative, and checks that it is this one.
    pub fn open(&self, folder: &Path) -> Result<Blob> {
        let file = Blob::open(&folder.join(&self.path))?;
        self.check(&file, &file.metadata).map(|()| file)
    }

    /// Checks a file that has been open for a while.
    pub fn check_again(&self, file: &Blob) -> Result<()> {
        let now = file.file.metadata().map_err(|cause| Error::io("read", &self.path, &cause))?;
        self.check(file, &now)
    }

    fn check(&self, file: &Blob, metadata: &Metadata) -> Result<()> {
        let (now, before) = (Stamp::of(metadata), self.stamp.get());
        let difference = if metadata.len() != self.len {
            format!("it has {} bytes, not {}", metadata.len(), self.len)
        } else if before.is_some_and(|before| before.inode != now.inode) {
            "it was replaced by another file".to_owned()
        } else if before != Some(&now) && self.hash_samples(file)? != self.sample_hash {
            "it holds other tokens or entries".to_owned()
        } else {
            if self.stamp.get_or_init(|| now).modified != now.modified {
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

    fn hash_samples(&self, file: &Blob) -> Result<u64> {
        const BLOCK: u64 = 4096;
        let block = BLOCK.min(self.len - self.offset);
        let last = self.len - self.offset - block;
        let mut samples = vec![0; 3 * block as usize];
        let starts = [0, last / 2 / BLOCK * BLOCK, last];
        for (start, sample) in starts.iter().zip(samples.chunks_mut(block.max(1) as usize)) {
            file.read_into(self.offset + start, sample)?;
        }
        Ok(XxHash3_64::oneshot(&samples))
    }
}
