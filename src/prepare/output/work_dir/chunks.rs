//! Reading a stored chunk back, and moving its tokens to their place in the output.

use std::io::{self, ErrorKind::NotFound, ErrorKind::UnexpectedEof};
use std::path::Path;

use super::{WorkDir, attempt_of};
use crate::base::{Error, Result};
use crate::prepare::output::documents::Documents;
use crate::prepare::output::entry::Header;
use crate::prepare::output::journal::{Journal, StoredChunk};
use crate::prepare::output::token_files::TokenFiles;
use crate::storage::disk::SharedFile;
use crate::storage::with_suffix;

impl WorkDir {
    /// Reads what the journal has of a `chunk`, which is at least its lengths and notes.
    pub fn read(&self, chunk: &StoredChunk, documents: &mut Documents) -> Result<Header> {
        let path = self.journal(chunk.journal);
        let mut read = || {
            let found = Journal::open(&path, chunk.journal, chunk.offset)?.read(documents)?;
            io::Result::Ok(
                found.filter(|(offset, _)| *offset == chunk.offset).map(|(_, header)| header),
            )
        };
        // Another job may place its chunk under the first reading.
        let found = read().transpose().or_else(|| read().transpose());
        found.ok_or_else(|| lost(&path))?.map_err(|cause| Error::io("read", &path, &cause))
    }

    /// The same, and sees to it that this attempt's `token_files` have the chunk from `first_token`
    /// on. It must be of this rank, or of another attempt.
    pub fn read_and_place(
        &self,
        chunk: &StoredChunk,
        first_token: u64,
        token_files: &TokenFiles,
        documents: &mut Documents,
    ) -> Result<()> {
        let header = self.read(chunk, documents)?;
        let is_own = self.is_of_this_rank(chunk);
        if is_own && header.place == Some(token_files.place_of(first_token)) {
            return Ok(());
        }
        if !self.read_placed_tokens(chunk.journal, &header, documents)? {
            let suffix = self.format.token_suffixes()[0];
            return Err(lost(&self.file_of(attempt_of(chunk.journal), suffix)));
        }
        let failed = |cause| self.cannot_write(&cause);
        let place = token_files.place(documents, first_token).map_err(failed)?;
        if is_own {
            let path = self.journal(chunk.journal);
            Journal::mark_placed(&path, chunk.offset, header, place).map_err(failed)?;
        }
        Ok(())
    }

    /// Gives `documents` their tokens and mask, if the entry that they were read from is placed.
    /// Says whether they are now whole.
    pub(super) fn read_placed_tokens(
        &self,
        journal: u64,
        header: &Header,
        documents: &mut Documents,
    ) -> Result<bool> {
        let Some([tokens_at, mask_at]) = header.place else { return Ok(true) };
        let [_, tokens, mask, _] = header.section_lens;
        let sections =
            [(tokens_at, tokens, &mut documents.tokens), (mask_at, mask, &mut documents.mask)];
        for (suffix, (offset, len, bytes)) in self.format.token_suffixes().iter().zip(sections) {
            let path = self.file_of(attempt_of(journal), suffix);
            // That attempt may have given the file its name by now.
            let file = match SharedFile::for_reading(&path) {
                Err(cause) if cause.kind() == NotFound => {
                    SharedFile::for_reading(&with_suffix(&self.stem, suffix))
                }
                opened => opened,
            };
            match file.and_then(|file| file.read_all_of(offset, len, bytes)) {
                Err(cause) if matches!(cause.kind(), NotFound | UnexpectedEof) => return Ok(false),
                read => read.map_err(|cause| Error::io("read", &path, &cause))?,
            }
        }
        Ok(header.describes(documents, &documents.notes.to_bytes()))
    }
}

fn lost(path: &Path) -> Error {
    let problem = "it does not hold what was written to it; check the file system and its quota, \
                   then run again";
    Error::file(path, problem)
}
