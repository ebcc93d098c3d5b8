//! One open shard, mapped or not.

use std::cell::RefCell;
use std::ops::Range;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use super::Shard;
use super::widen::widen;
use crate::Result;
use crate::format::{DataFile, shrank};
use crate::sys::Mapping;

/// The kernel cuts a longer hint down to the device's read-ahead size, which can be this small.
const LONGEST_HINT: u64 = 128 << 10;

pub enum Handle {
    Mapped(Mapping),
    Plain(Box<DataFile>),
}

impl Handle {
    /// Copies `bytes` of the shard into `wide`, while fetching `next` into the processor's cache.
    pub fn copy(
        &self,
        shard: &Shard,
        bytes: Range<u64>,
        wide: &mut [i64],
        next: Option<*const u8>,
    ) -> Result<()> {
        thread_local! {
            static STORED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
        }
        let mut convert =
            |stored: &[u8]| widen(shard.dtype, stored, wide, next.unwrap_or(stored.as_ptr()));
        match self {
            Self::Mapped(mapping) => mapping
                .read(|file| convert(&file[bytes.start as usize..bytes.end as usize]))
                .ok_or_else(|| shrank(&shard.path, shard.file_len)),
            Self::Plain(file) => STORED.with_borrow_mut(|stored| {
                stored.resize((bytes.end - bytes.start) as usize, 0);
                file.read_into(bytes.start, stored).map(|()| convert(stored))
            }),
        }
    }

    /// Asks the kernel to start reading `bytes` from disk.
    pub fn will_need(&self, bytes: Range<u64>) {
        for start in bytes.clone().step_by(LONGEST_HINT as usize) {
            let len = LONGEST_HINT.min(bytes.end - start);
            match self {
                Self::Mapped(mapping) => mapping.will_need(start..start + len),
                Self::Plain(file) => {
                    let advice = PosixFadviseAdvice::POSIX_FADV_WILLNEED;
                    let _ = posix_fadvise(&file.file, start as i64, len as i64, advice);
                }
            }
        }
    }
}
