//! The files of an attempt that hold the output's tokens and mask. Unlike an index, they can be
//! written before the rest of the output is known.

use std::io;

use super::documents::Documents;
use super::entry::Place;
use crate::base::tokens::Dtype;
use crate::storage::disk::SharedFile;

pub struct TokenFiles {
    /// The tokens, and then the mask if there is one.
    files: Vec<SharedFile>,
    dtype: Dtype,
}

impl TokenFiles {
    pub fn new(files: Vec<SharedFile>, dtype: Dtype) -> Self {
        Self { files, dtype }
    }

    pub fn place_of(&self, first_token: u64) -> Place {
        [first_token * self.dtype.width(), first_token]
    }

    /// Writes the chunk that begins at `first_token` of the output.
    pub fn place(&self, documents: &Documents, first_token: u64) -> io::Result<Place> {
        let place = self.place_of(first_token);
        let sections = [&documents.tokens, &documents.mask];
        for ((file, offset), bytes) in self.files.iter().zip(place).zip(sections) {
            file.write_behind(offset, bytes)?;
        }
        Ok(place)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.files.iter().try_for_each(SharedFile::sync)
    }
}
