//! A file opened for positioned reads, whose every error carries its path.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use crate::{Error, Result};

/// A file's bytes, however they are reached.
pub trait ReadAt {
    fn path(&self) -> &Path;

    fn read_into(&self, offset: u64, bytes: &mut [u8]) -> Result<()>;

    fn error(&self, problem: impl std::fmt::Display) -> Error {
        Error::file(self.path(), problem)
    }
}

pub struct DataFile {
    pub path: PathBuf,
    pub file: File,
    pub metadata: Metadata,
}

impl DataFile {
    pub fn open(path: &Path) -> Result<Self> {
        let failed = |cause| Error::io("open", path, &cause);
        // Opening a FIFO would block until somebody writes to it.
        if !path.metadata().map_err(failed)?.is_file() {
            return Err(Error::file(path, "not a regular file, so it cannot be read in place"));
        }
        let file = File::open(path).map_err(failed)?;
        // Reads here jump about, so the kernel's read-ahead would be wasted. Only advice.
        let _ = posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM);
        Ok(Self { path: path.to_owned(), metadata: file.metadata().map_err(failed)?, file })
    }

    /// The size in bytes when it was opened.
    pub fn len(&self) -> u64 {
        self.metadata.len()
    }

    /// The first `most` bytes, or all of a shorter file.
    pub fn head(&self, most: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.len().min(most) as usize];
        self.read_into(0, &mut bytes)?;
        Ok(bytes)
    }
}

impl ReadAt for DataFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn read_into(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(bytes, offset).map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => shrank(&self.path, self.len()),
            _ => Error::io("read", &self.path, &cause),
        })
    }
}

/// The error for a file that no longer has the `len` bytes it was opened with.
pub fn shrank(path: &Path, len: u64) -> Error {
    let found = match path.metadata() {
        Ok(now) if now.len() < len => format!("shrank from {len} to {} bytes", now.len()),
        _ => "was rewritten or became unreadable".to_owned(),
    };
    Error::file(path, format!("{found} while in use; restore it, then resume the run"))
}

/// `path` with `suffix` appended. A Megatron prefix may hold dots, so nothing is replaced.
pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
