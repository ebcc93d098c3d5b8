//! A file opened for positioned reads, whose every error carries its path.

use std::fmt::Display;
use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use crate::base::{Error, Result};

/// A file's bytes, however they are reached.
pub trait ReadAt {
    fn path(&self) -> &Path;

    fn read_into(&self, offset: u64, bytes: &mut [u8]) -> Result<()>;

    fn error(&self, problem: impl Display) -> Error {
        Error::file(self.path(), problem)
    }
}

pub struct Blob {
    pub path: PathBuf,
    pub file: File,
    pub metadata: Metadata,
}

impl Blob {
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

    /// A dangling link is a missing file, not the absence of one.
    pub fn open_if_there(path: &Path) -> Result<Option<Self>> {
        path.symlink_metadata().is_ok().then(|| Self::open(path)).transpose()
    }

    pub fn reopen(&self) -> Result<Self> {
        let file = self.file.try_clone().map_err(|cause| Error::io("open", &self.path, &cause))?;
        Ok(Self { path: self.path.clone(), file, metadata: self.metadata.clone() })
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

    /// The `N` numbers of 32 bits at `offset`, unless the file ends first.
    pub fn words<const N: usize>(&self, offset: u64) -> Result<Option<[u64; N]>> {
        let mut stored = [[0; 4]; N];
        if offset + 4 * N as u64 > self.len() {
            return Ok(None);
        }
        self.read_into(offset, stored.as_flattened_mut())?;
        Ok(Some(stored.map(|word| u32::from_le_bytes(word).into())))
    }

    /// Some of its `bytes`, as a stream.
    pub fn part(&self, bytes: Range<u64>) -> impl io::Read {
        Part { file: &self.file, bytes }
    }

    /// The error for a file that `describer` says should have another size.
    pub fn wrong_size(&self, describer: impl Display, described: u128) -> Error {
        self.error(format!(
            "has {} bytes, but {describer} describes {described}; the file is truncated or the \
             two do not belong together, so copy or prepare the data again",
            self.len()
        ))
    }
}

struct Part<'a> {
    file: &'a File,
    bytes: Range<u64>,
}

impl io::Read for Part<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = buffer.len().min((self.bytes.end - self.bytes.start) as usize);
        let len = self.file.read_at(&mut buffer[..wanted], self.bytes.start)?;
        self.bytes.start += len as u64;
        Ok(len)
    }
}

impl ReadAt for Blob {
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

pub fn without_suffix(path: &Path, suffix: &str) -> Option<PathBuf> {
    path.to_str()?.strip_suffix(suffix).map(Into::into)
}
