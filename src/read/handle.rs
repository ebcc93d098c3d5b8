//! One open file, mapped or not.

use std::cell::RefCell;
use std::ops::Range;
use std::path::Path;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use crate::base::Result;
use crate::storage::{Blob, PinnedFile, ReadAt, shrank};
use crate::sys::Mapping;

/// The kernel cuts a longer hint down to the device's read-ahead size, which can be this small.
const LONGEST_HINT: u64 = 128 << 10;

pub enum Handle {
    Mapped(Mapping),
    Plain(Box<Blob>),
}

/// A handle, and the file that it should be of.
pub struct Opened<'a> {
    pub handle: &'a Handle,
    pub known: &'a PinnedFile,
}

impl Opened<'_> {
    /// Passes `bytes` of the file to `copy`. If it fails, what `copy` saw is not to be used.
    #[inline(always)]
    pub fn with_bytes(&self, bytes: Range<u64>, copy: impl FnOnce(&[u8])) -> Result<()> {
        match self.handle {
            Handle::Mapped(mapping) => mapping
                .read(|file| copy(&file[bytes.start as usize..bytes.end as usize]))
                .ok_or_else(|| shrank(&self.known.path, self.known.len)),
            Handle::Plain(file) => self.with_bytes_read(file, bytes, copy),
        }
    }

    /// Kept apart, so that reading an entry of a mapped index comes down to a few instructions.
    #[inline(never)]
    fn with_bytes_read(
        &self,
        file: &Blob,
        bytes: Range<u64>,
        copy: impl FnOnce(&[u8]),
    ) -> Result<()> {
        thread_local! {
            static STORED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
        }
        STORED.with_borrow_mut(|stored| {
            stored.resize((bytes.end - bytes.start) as usize, 0);
            file.read_into(bytes.start, stored)?;
            // A file that was cut short and has grown again reads as zeros, with no error.
            if stored.iter().rev().take(8).all(|&byte| byte == 0) {
                self.known.check_again(file)?;
            }
            copy(stored);
            Ok(())
        })
    }

    /// Asks the kernel to start reading `bytes` from disk.
    pub fn will_need(&self, bytes: Range<u64>) {
        for start in bytes.clone().step_by(LONGEST_HINT as usize) {
            let len = LONGEST_HINT.min(bytes.end - start);
            match self.handle {
                Handle::Mapped(mapping) => mapping.will_need(start..start + len),
                Handle::Plain(file) => {
                    let advice = PosixFadviseAdvice::POSIX_FADV_WILLNEED;
                    let _ = posix_fadvise(&file.file, start as i64, len as i64, advice);
                }
            }
        }
    }
}

impl ReadAt for Opened<'_> {
    fn path(&self) -> &Path {
        &self.known.path
    }

    #[inline(always)]
    fn read_into(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.with_bytes(offset..offset + bytes.len() as u64, |stored| bytes.copy_from_slice(stored))
    }
}
