//! The files of an attempt that hold the output's tokens and mask. Unlike an index, they can be
//! written before the rest of the output is known.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::documents::Documents;
use super::entry::Place;
use crate::base::tokens::Dtype;
use crate::storage::disk::SharedFile;

/// So that no sync takes long.
const BYTES_BETWEEN_SYNCS: u64 = 256 << 20;

pub struct TokenFiles {
    /// The tokens, and then the mask if there is one.
    files: Vec<SharedFile>,
    dtype: Dtype,
    written: AtomicU64,
}

impl TokenFiles {
    pub fn new(files: Vec<SharedFile>, dtype: Dtype) -> Self {
        Self { files, dtype, written: 0.into() }
    }

    pub fn place_of(&self, first_token: u64) -> Place {
        [first_token * self.dtype.width(), first_token]
    }

    /// Writes the chunk that begins at `first_token` of the output, and sets the disk to work on it.
    pub fn place(&self, documents: &Documents, first_token: u64) -> io::Result<Place> {
        let place = self.place_of(first_token);
        let sections = [&documents.tokens, &documents.mask];
        for ((file, offset), bytes) in self.files.iter().zip(place).zip(sections) {
            file.write_at(offset, bytes)?;
            file.start_syncing(offset, bytes.len() as u64);
        }
        let len = documents.tokens.len() as u64;
        if self.written.fetch_add(len, Relaxed) % BYTES_BETWEEN_SYNCS + len >= BYTES_BETWEEN_SYNCS {
            self.sync()?;
        }
        Ok(place)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.files.iter().try_for_each(SharedFile::sync)
    }
}
