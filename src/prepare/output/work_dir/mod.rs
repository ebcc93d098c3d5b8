//! `STEM.partial/`: the folder of journals and temporary files, which is there until the output is.
//!
//! Every attempt writes under names of its own, so two jobs can work in it at once with no lock.
//! Neither removes what the other may be using, until it has finished the output.

mod chunks;
mod recovery;

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::format::OutputFormat;
use super::index::ChunkIndex;
use super::journal::{Journal, StoredChunk};
use super::token_files::TokenFiles;
use crate::base::progress::{Deadline, Heartbeat};
use crate::base::tokens::Dtype;
use crate::base::{Error, Result};
use crate::storage::disk::{self, SharedFile};
use crate::storage::{has_extension, with_suffix};

const JOURNAL: &str = "journal";
const TEMPORARY: &str = "draft";
/// Unlike the other temporary files, these outlast their attempt, since its journals refer to them.
const TOKENS: &str = "tokens";

pub struct WorkDir {
    stem: PathBuf,
    format: OutputFormat,
    folder: PathBuf,
    attempt: u64,
    own_journal: u64,
}

impl WorkDir {
    /// `attempt` is a random number of 32 bits.
    pub fn new(stem: &Path, format: OutputFormat, attempt: u64, rank: usize) -> Self {
        let folder = with_suffix(stem, ".partial");
        let own_journal = attempt << 32 | rank as u64;
        Self { stem: stem.to_owned(), format, folder, attempt, own_journal }
    }

    pub fn name(&self) -> String {
        self.folder.display().to_string()
    }

    /// Creates the folder, and removes the temporary files of attempts that have died. Says whether
    /// another may still be writing its output.
    pub fn open(&self, deadline: Deadline) -> Result<bool> {
        let created = disk::create_folder(&self.folder);
        created.map_err(|cause| Error::io("create", &self.folder, &cause))?;
        let files = self.list("", TEMPORARY)?;
        // An attempt writes its small files first, so only the newest says whether it lives.
        if is_any_newer_than(deadline.0, &files) {
            return Ok(true);
        }
        for path in files {
            let _ = disk::remove_if_there(&path);
        }
        Ok(false)
    }

    /// For one rank, after all have recovered. It first removes the token files that no journal
    /// refers to, if they are older than the `deadline`.
    pub fn create_token_files(&self, deadline: Deadline) -> Result<()> {
        let mut journals = self.list("", JOURNAL)?;
        journals.retain(|path| !is_empty(path) || is_newer_than(deadline.0, path));
        let in_use: HashSet<_> =
            journals.iter().map(|path| number_in(path).map(attempt_of)).collect();
        for path in self.list("", TOKENS)? {
            // An empty one may be that of a resume which is still reading past its earlier work.
            let is_idle = !is_empty(&path) && !is_newer_than(deadline.0, &path);
            if is_idle && !in_use.contains(&number_in(&path)) {
                let _ = disk::remove_if_there(&path);
            }
        }
        for suffix in self.format.token_suffixes() {
            let created = SharedFile::create_new(&self.temporary_file(suffix));
            created.map_err(|cause| self.cannot_write(&cause))?;
        }
        Ok(())
    }

    pub fn open_token_files(&self, dtype: Dtype) -> Result<TokenFiles> {
        let suffixes = self.format.token_suffixes().iter();
        let files: io::Result<_> =
            suffixes.map(|suffix| SharedFile::for_writing(&self.temporary_file(suffix))).collect();
        Ok(TokenFiles::new(files.map_err(|cause| self.cannot_write(&cause))?, dtype))
    }

    pub fn start_journal(&self) -> Result<Journal> {
        let journal = Journal::create(&self.journal(self.own_journal), self.own_journal);
        journal.map_err(|cause| self.cannot_write(&cause))
    }

    pub fn is_of_this_rank(&self, chunk: &StoredChunk) -> bool {
        chunk.journal == self.own_journal
    }

    pub fn is_of_this_attempt(&self, chunk: &StoredChunk) -> bool {
        attempt_of(chunk.journal) == self.attempt
    }

    /// Where the output's file with this suffix is written, until it is whole.
    pub fn temporary_file(&self, suffix: &str) -> PathBuf {
        self.file_of(self.attempt, suffix)
    }

    /// It creates any that does not outlast the attempt.
    pub fn open_temporary_file(&self, suffix: &str) -> io::Result<SharedFile> {
        let path = self.temporary_file(suffix);
        if has_extension(&path, TOKENS) {
            SharedFile::for_writing(&path)
        } else {
            SharedFile::create_new(&path)
        }
    }

    fn file_of(&self, attempt: u64, suffix: &str) -> PathBuf {
        let has_tokens = self.format.token_suffixes().contains(&suffix);
        let extension = if has_tokens { TOKENS } else { TEMPORARY };
        self.folder.join(format!("{attempt:08x}{suffix}.{extension}"))
    }

    pub fn cannot_write(&self, cause: &io::Error) -> Error {
        let fix = "the work so far is kept there, so run again when there is room for all of \
                   the output beside it";
        match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Error::file(&self.folder, format!("cannot write: {cause}; {fix}"))
            }
            _ => Error::io("write in", &self.folder, cause),
        }
    }

    /// Those of this attempt, which has failed. Its token files stay if any of the output's `chunks`
    /// is its own. Otherwise they hold only copies of earlier work.
    pub fn remove_temporary_files(&self, chunks: &ChunkIndex) -> Result<()> {
        let own = format!("{:08x}.", self.attempt);
        let mut paths = self.list(&own, TEMPORARY)?;
        if !chunks.all().any(|chunk| self.is_of_this_attempt(chunk)) {
            paths.extend(self.list(&own, TOKENS)?);
        }
        for path in paths {
            disk::remove_if_there(&path).map_err(|cause| Error::io("remove", &path, &cause))?;
        }
        Ok(())
    }

    /// Removes only what attempts put there. What cannot be removed does no harm.
    pub fn clear(&self, heartbeat: &Heartbeat) {
        for extension in [JOURNAL, TEMPORARY, TOKENS] {
            for path in self.list("", extension).unwrap_or_default() {
                let _ = disk::remove_if_there(&path);
                let _ = heartbeat.beat();
            }
        }
        let _ = disk::remove_empty_folder(&self.folder);
    }

    fn journal(&self, id: u64) -> PathBuf {
        self.folder.join(format!("{id:016x}.{JOURNAL}"))
    }

    fn list(&self, prefix: &str, extension: &str) -> Result<Vec<PathBuf>> {
        let paths = disk::files_beginning(&self.folder, prefix);
        let mut paths = paths.map_err(|cause| Error::io("list", &self.folder, &cause))?;
        paths.retain(|path| has_extension(path, extension));
        paths.sort();
        Ok(paths)
    }
}

/// That of a journal, or of the attempt of any other file.
fn number_in(path: &Path) -> Option<u64> {
    let (digits, _) = path.file_name()?.to_str()?.split_once('.')?;
    u64::from_str_radix(digits, 16).ok()
}

fn attempt_of(journal: u64) -> u64 {
    journal >> 32
}

fn is_empty(file: &Path) -> bool {
    SharedFile::for_reading(file).and_then(|file| file.size()).ok() == Some(0)
}

/// A file from the future, by another host's clock, is new.
fn is_newer_than(age: Duration, file: &Path) -> bool {
    disk::age_of(file).is_none_or(|found| found <= age)
}

fn is_any_newer_than(age: Duration, files: &[PathBuf]) -> bool {
    files.iter().any(|file| is_newer_than(age, file))
}
