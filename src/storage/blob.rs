//! An open file of any back end, whose every error carries its name.

use std::fmt::{self, Display};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::backend::{Access, Lease, Metadata, Object, Version};
use super::mounts::backend_of;
use crate::base::{Error, Result};
use crate::sys::Mapping;

/// A file's bytes, through a [`Blob`] or through a map of one.
pub trait ReadAt {
    fn path(&self) -> &Path;

    /// Fills `bytes` from `offset`. It is an error if the file ends first.
    fn read_into(&self, offset: u64, bytes: &mut [u8]) -> Result<()>;

    fn error(&self, problem: impl Display) -> Error {
        Error::file(self.path(), problem)
    }
}

/// A clone shares the open file.
#[derive(Clone)]
pub struct Blob {
    path: PathBuf,
    metadata: Metadata,
    object: Arc<dyn Object>,
}

impl Blob {
    pub fn open(path: &Path, access: Access) -> Result<Self> {
        Self::of(path, backend_of(path).open(path, access))
    }

    /// For a `version` that another `Blob` has given, perhaps on another rank. It takes no request.
    pub fn open_version(path: &Path, version: &Version, access: Access) -> Result<Self> {
        Self::of(path, backend_of(path).open_version(path, version, access))
    }

    fn of(path: &Path, opened: io::Result<Arc<dyn Object>>) -> Result<Self> {
        let object = opened.map_err(|cause| match cause.kind() {
            io::ErrorKind::InvalidInput => {
                Error::file(path, "not a regular file, so it cannot be read in place")
            }
            _ => Error::io("open", path, &cause),
        })?;
        Ok(Self { path: path.to_owned(), metadata: object.metadata(), object })
    }

    /// The size in bytes when it was opened.
    pub fn len(&self) -> u64 {
        self.metadata.len
    }

    /// As it was when it was opened.
    pub fn metadata(&self) -> Metadata {
        self.metadata
    }

    /// `None` unless every read is checked to be of one version of the file.
    pub fn version(&self) -> Option<Version> {
        self.object.version()
    }

    pub fn current_metadata(&self) -> Result<Metadata> {
        self.object.current_metadata().map_err(|cause| Error::io("read", &self.path, &cause))
    }

    /// The first `most` bytes, or all of a shorter file.
    pub fn head(&self, most: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.len().min(most) as usize];
        self.read_into(0, &mut bytes)?;
        Ok(bytes)
    }

    /// The `N` little-endian numbers of 32 bits at `offset`, unless the file ends first.
    pub fn words<const N: usize>(&self, offset: u64) -> Result<Option<[u64; N]>> {
        if offset + 4 * N as u64 > self.len() {
            return Ok(None);
        }
        let mut stored = [[0; 4]; N];
        self.read_into(offset, stored.as_flattened_mut())?;
        Ok(Some(stored.map(|word| u32::from_le_bytes(word).into())))
    }

    /// Some of its `bytes`, as a stream with no buffer. Positions in it are those of the file.
    pub fn stream(&self, bytes: Range<u64>) -> BlobStream {
        BlobStream { object: Arc::clone(&self.object), position: bytes.start, end: bytes.end }
    }

    /// Says that `bytes` will soon be read, and does not wait for them.
    pub fn will_need(&self, bytes: Range<u64>) -> Option<Lease> {
        self.object.will_need(bytes)
    }

    /// Says that `bytes` will now be read from front to back, and hardly any beyond them.
    pub fn will_scan(&self, bytes: Range<u64>) {
        self.object.will_scan(bytes);
    }

    /// The whole file in memory, or `None` if its back end has no maps.
    pub fn map(&self) -> Option<io::Result<Mapping>> {
        self.object.map()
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

impl ReadAt for Blob {
    fn path(&self) -> &Path {
        &self.path
    }

    fn read_into(&self, mut offset: u64, mut bytes: &mut [u8]) -> Result<()> {
        while !bytes.is_empty() {
            match self.object.read_at(offset, bytes) {
                Ok(0) => return Err(shrank(&self.path, self.len())),
                Ok(len) => {
                    offset += len as u64;
                    bytes = &mut bytes[len..];
                }
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(Error::io("read", &self.path, &cause)),
            }
        }
        Ok(())
    }
}

/// For libraries that read by [`Read`] and [`Seek`].
pub struct BlobStream {
    object: Arc<dyn Object>,
    position: u64,
    end: u64,
}

impl Read for BlobStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.end.saturating_sub(self.position).min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let read = self.object.read_at(self.position, &mut buffer[..wanted]);
        let len = read.map_err(StorageFault::wrap)?;
        self.position += len as u64;
        Ok(len)
    }
}

/// Marks an error of a [`BlobStream`], which comes out of a decoder beside the decoder's own.
#[derive(Debug)]
struct StorageFault(io::Error);

impl StorageFault {
    fn wrap(cause: io::Error) -> io::Error {
        // The system's own errors are known by their numbers, which this would hide.
        if cause.raw_os_error().is_some() {
            cause
        } else {
            io::Error::new(cause.kind(), Self(cause))
        }
    }
}

impl Display for StorageFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for StorageFault {}

/// Whether the bytes of a [`BlobStream`] did not come, as opposed to making no sense.
pub fn is_fault_of_storage(error: &io::Error) -> bool {
    error.raw_os_error().is_some()
        || error.get_ref().is_some_and(|inner| inner.is::<StorageFault>())
}

impl Seek for BlobStream {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(distance) => self.position.checked_add_signed(distance),
            SeekFrom::End(distance) => self.end.checked_add_signed(distance),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// The error for a file that no longer has the `len` bytes it was opened with.
pub fn shrank(path: &Path, len: u64) -> Error {
    let found = match Blob::open(path, Access::Header) {
        Ok(now) if now.len() < len => format!("shrank from {len} to {} bytes", now.len()),
        _ => "was rewritten or became unreadable".to_owned(),
    };
    Error::file(path, format!("{found} while in use; restore it, then resume the run"))
}
