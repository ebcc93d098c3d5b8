//! A read-only map of a whole file that notices when the file shrinks under it.
//!
//! After a truncation, pages past the new end raise SIGBUS, and the rest of the new last page
//! reads as zeros with no error at all. [`Mapping::read`] catches both: it finishes by looking at
//! the file's last non-zero byte, and [`trap_bus_errors`](super::trap_bus_errors) turns the signal
//! into a failed read.

use std::fs::File;
use std::ops::Range;
use std::sync::atomic::{Ordering, fence};
use std::{io, ptr};

use memmap2::{Advice, Mmap, MmapOptions};

use super::map_registry::Registration;

/// No page is smaller, so the file's last page reaches at least this far back.
const SMALLEST_PAGE: usize = 4096;

pub struct Mapping {
    /// Before the map, so that it is dropped first.
    registration: Registration,
    map: Mmap,
    /// The position and value of a byte that any loss of data would zero or take away.
    sentinel: (usize, u8),
}

impl Mapping {
    /// Maps the first `len` bytes of `file`. The mapping does not need the descriptor to stay open.
    pub fn new(file: &File, len: usize) -> io::Result<Self> {
        let last = len.checked_sub(1).ok_or(io::ErrorKind::InvalidInput)?;
        // SAFETY: this is sound only while no process changes the file, which nothing can enforce.
        // Reading in place is worth that, and the harm is bounded: the bytes are reached only
        // through `read`, whose callers treat them as integers, for which every value is valid,
        // and take no length, index or text from them except from a copy.
        let map = unsafe { MmapOptions::new().len(len).map(file)? };
        // Rows are hinted one by one, so reading around a fault would only waste the disk.
        let _ = map.advise(Advice::Random);

        let start = map.as_ptr().addr();
        let registration =
            Registration::new(start..start + len).ok_or(io::ErrorKind::OutOfMemory)?;
        let last_page = last / SMALLEST_PAGE * SMALLEST_PAGE;
        let position = (last_page..len).rfind(|&position| map[position] != 0).unwrap_or(last);
        let sentinel = (position, map[position]);
        Ok(Self { registration, map, sentinel })
    }

    /// Passes the file's bytes to `copy`. Gives `None` if what it saw may not have been the file's.
    ///
    /// The bytes can change between two looks, so `copy` must not check one and then rely on it.
    #[inline(always)]
    pub fn read<T>(&self, copy: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let (position, expected) = self.sentinel;
        let copied = copy(&self.map);
        fence(Ordering::Acquire);
        // SAFETY: the pointer comes from a reference. Volatile, since the file can change.
        let found = unsafe { ptr::read_volatile(&raw const self.map[position]) };
        fence(Ordering::Acquire);
        (found == expected && !self.registration.has_faulted()).then_some(copied)
    }

    /// Where `offset` lies in memory, for [`prefetch`](super::prefetch()).
    pub fn address_of(&self, offset: u64) -> *const u8 {
        self.map.as_ptr().wrapping_add(offset as usize)
    }

    /// Waits until all that a [`read`](Self::read) of `bytes` would look at is in memory. If the
    /// file has shrunk, it is that read which tells.
    #[inline]
    pub fn touch(&self, bytes: Range<u64>) {
        self.read(|file| {
            let mut position = bytes.start as usize;
            while position < bytes.end as usize {
                // SAFETY: the pointer comes from a reference. Volatile, or it would not be read.
                unsafe { ptr::read_volatile(&raw const file[position]) };
                position = (position + 1).next_multiple_of(SMALLEST_PAGE);
            }
        });
    }
}
