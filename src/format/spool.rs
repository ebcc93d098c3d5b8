//! Bytes that are set aside while an index is made, so that memory does not grow with the data.

use std::io::{self, Seek, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::base::{Error, Result};
use crate::storage::disk::PartialFile;
use crate::storage::{Access, Blob, ReadAt};

const MOST_IN_MEMORY: usize = 4 << 20;

pub struct Spool {
    /// A partial file in the cache. The overflow is named after it, and is cleared away as it is.
    beside: PathBuf,
    overflow: Option<PartialFile>,
    overflow_len: u64,
    /// What follows the overflow.
    recent: Vec<u8>,
}

impl Spool {
    pub fn new(beside: &Path) -> Self {
        Self { beside: beside.to_owned(), overflow: None, overflow_len: 0, recent: Vec::new() }
    }

    /// Gives where the `bytes` now lie.
    pub fn push(&mut self, bytes: &[u8]) -> Result<Range<u64>> {
        let start = self.overflow_len + self.recent.len() as u64;
        self.recent.extend_from_slice(bytes);
        if self.recent.len() > MOST_IN_MEMORY {
            self.spill().map_err(|cause| Error::io("write", &self.beside, &cause))?;
        }
        Ok(start..start + bytes.len() as u64)
    }

    fn spill(&mut self) -> io::Result<()> {
        let overflow = match &mut self.overflow {
            Some(overflow) => overflow,
            None => {
                let folder = self.beside.parent().unwrap_or(Path::new(""));
                let prefix = self.beside.file_name().unwrap_or_default().to_string_lossy();
                self.overflow.insert(PartialFile::create(folder, &prefix)?)
            }
        };
        overflow.file().write_all(&self.recent)?;
        self.overflow_len += self.recent.len() as u64;
        self.recent.clear();
        Ok(())
    }

    /// What one [`push`](Self::push) has put at `place`.
    pub fn get(&self, place: &Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (place.end - place.start) as usize];
        match &self.overflow {
            Some(overflow) if place.start < self.overflow_len => {
                Blob::open(overflow.path(), Access::Scan)?.read_into(place.start, &mut bytes)?;
            }
            _ => {
                let start = (place.start - self.overflow_len) as usize;
                let end = start + bytes.len();
                bytes.copy_from_slice(&self.recent[start..end]);
            }
        }
        Ok(bytes)
    }

    /// All that was pushed.
    pub fn contents(&mut self) -> io::Result<Box<dyn io::Read + '_>> {
        let Some(overflow) = &mut self.overflow else { return Ok(Box::new(&self.recent[..])) };
        overflow.file().rewind()?;
        Ok(Box::new(io::Read::chain(overflow.file(), &self.recent[..])))
    }
}
