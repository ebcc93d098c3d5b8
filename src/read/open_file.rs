//! One open file, mapped or not.

use std::cell::RefCell;
use std::ops::Range;
use std::path::Path;

use super::plain_reads::Permit;
use crate::base::{Error, Result};
use crate::storage::{Blob, PinnedFile, ReadAt, shrank};
use crate::sys::Mapping;

/// How a file's bytes are reached. This is chosen once, when it is opened, so that reading a map
/// makes no call into its back end.
pub enum Handle {
    Mapped(Mapping),
    Watched(Box<Watched>),
    /// Range by range, through the back end.
    Unmapped(Box<Blob>),
}

/// A file that has a map, but is [read plainly](super::plain_reads). The map still takes the hints,
/// and still tells at each read if the file has been cut short or written anew.
pub struct Watched {
    pub blob: Blob,
    pub mapping: Mapping,
    pub _permit: Permit,
}

/// A handle, and the file that it should be of.
pub struct OpenFile<'a> {
    pub handle: &'a Handle,
    pub pinned: &'a PinnedFile,
}

impl OpenFile<'_> {
    /// Passes `bytes` of the file to `copy`. If it fails, what `copy` saw is not to be used.
    ///
    /// They may be those of a live map, which can change between two looks. So whatever is to be
    /// checked and then relied on must be copied first.
    #[inline(always)]
    pub fn with_bytes(&self, bytes: Range<u64>, copy: impl FnOnce(&[u8])) -> Result<()> {
        match self.handle {
            Handle::Mapped(mapping) => mapping
                .read(|file| copy(&file[bytes.start as usize..bytes.end as usize]))
                .ok_or_else(|| self.shrank()),
            Handle::Watched(file) => self.with_bytes_watched(file, bytes, copy),
            Handle::Unmapped(file) => self.with_bytes_unmapped(file, bytes, copy),
        }
    }

    /// This and the next are kept apart, so that reading an entry of a mapped index comes down to a
    /// few instructions.
    #[inline(never)]
    fn with_bytes_watched(
        &self,
        file: &Watched,
        bytes: Range<u64>,
        copy: impl FnOnce(&[u8]),
    ) -> Result<()> {
        let read = |_: &[u8]| with_bytes_read(&file.blob, bytes, copy);
        file.mapping.read(read).ok_or_else(|| self.shrank())?
    }

    #[inline(never)]
    fn with_bytes_unmapped(
        &self,
        file: &Blob,
        bytes: Range<u64>,
        copy: impl FnOnce(&[u8]),
    ) -> Result<()> {
        with_bytes_read(file, bytes, |stored| {
            // A file that was cut short and has grown again reads as zeros, with no error.
            if stored.iter().rev().take(8).all(|&byte| byte == 0) {
                self.pinned.check_again(file)?;
            }
            copy(stored);
            Ok(())
        })?
    }

    fn shrank(&self) -> Error {
        shrank(&self.pinned.path, self.pinned.len)
    }
}

fn with_bytes_read<T>(file: &Blob, bytes: Range<u64>, copy: impl FnOnce(&[u8]) -> T) -> Result<T> {
    thread_local! {
        static STORED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    }
    STORED.with_borrow_mut(|stored| {
        stored.resize((bytes.end - bytes.start) as usize, 0);
        file.read_into(bytes.start, stored)?;
        Ok(copy(stored))
    })
}

impl ReadAt for OpenFile<'_> {
    fn path(&self) -> &Path {
        &self.pinned.path
    }

    #[inline(always)]
    fn read_into(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.with_bytes(offset..offset + bytes.len() as u64, |stored| bytes.copy_from_slice(stored))
    }
}
