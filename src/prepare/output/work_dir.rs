//! `STEM.partial/`: the folder of journals and temporary files, which is there until the output is.
//!
//! Every attempt writes under names of its own, so two jobs can work in it at once with no lock.
//! Neither removes what the other may be using, until it has finished the output.

use std::collections::HashSet;
use std::io::{self, ErrorKind::NotFound, ErrorKind::UnexpectedEof};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::documents::Documents;
use super::entry::Header;
use super::format::OutputFormat;
use super::journal::{Journal, StoredChunk};
use super::token_files::TokenFiles;
use crate::base::progress::{Deadline, Heartbeat};
use crate::base::tokens::Dtype;
use crate::base::{Error, Result};
use crate::comm::FolderGroup;
use crate::prepare::input::Split;
use crate::storage::disk::{self, SharedFile};
use crate::storage::{has_extension, with_suffix};

const JOURNAL: &str = "journal";
const TEMPORARY: &str = "draft";
/// Unlike the other temporary files, these outlast their attempt, since its journals refer to them.
const TOKENS: &str = "tokens";
/// Once nothing in the folder has been written for this long, no job is taken to be using it.
const ABANDONED_AFTER: Duration = Duration::from_secs(60 * 60);

/// What a rank found in the journals that were there.
#[derive(Default, Serialize, Deserialize)]
pub struct Recovered {
    pub chunks: Vec<StoredChunk>,
    /// Whether a job with other inputs or settings has worked here of late.
    pub has_rival: bool,
}

pub struct WorkDir {
    stem: PathBuf,
    format: OutputFormat,
    folder: PathBuf,
    attempt: u64,
    own_journal: u64,
    is_resume: AtomicBool,
}

impl WorkDir {
    /// `attempt` is a random number of 32 bits.
    pub fn new(stem: &Path, format: OutputFormat, attempt: u64, rank: usize) -> Self {
        let folder = with_suffix(stem, ".partial");
        let own_journal = attempt << 32 | rank as u64;
        Self {
            stem: stem.to_owned(),
            format,
            folder,
            attempt,
            own_journal,
            is_resume: false.into(),
        }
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

    /// The chunks of `splits` in this rank's share of the journals that are there. It uses the
    /// threads of the current pool.
    pub fn recover(
        &self,
        splits: &[Split<'_>],
        group: FolderGroup,
        heartbeat: &Heartbeat,
    ) -> Result<Recovered> {
        let wanted: HashSet<_> = splits.iter().map(|split| split.key).collect();
        let journals = self.list("", JOURNAL)?;
        let in_use = is_any_newer_than(ABANDONED_AFTER, &journals)
            || is_any_newer_than(ABANDONED_AFTER, &self.list("", TEMPORARY)?);
        // By its number and not by its place in the list, which another job may be adding to.
        let is_own = |id: &u64| *id % group.size as u64 == group.place as u64;
        let ids: Vec<_> =
            journals.iter().filter_map(|path| number_in(path)).filter(is_own).collect();
        let found = ids.par_iter().map(|&id| self.recover_from(id, &wanted, in_use, heartbeat));

        let mut all = Recovered::default();
        for one in found.collect::<Result<Vec<_>>>()? {
            all.chunks.extend(one.chunks);
            all.has_rival |= one.has_rival;
        }
        Ok(all)
    }

    /// A journal that has only chunks of other inputs or settings is removed, unless the folder is
    /// `in_use`.
    fn recover_from(
        &self,
        id: u64,
        wanted_splits: &HashSet<u64>,
        in_use: bool,
        heartbeat: &Heartbeat,
    ) -> Result<Recovered> {
        let path = self.journal(id);
        let failed = |cause| Error::io("read", &path, &cause);
        let mut journal = Journal::open(&path, id, 0).map_err(failed)?;
        let mut chunks = Vec::new();
        let mut documents = Documents::default();
        let mut has_others = false;
        while let Some((offset, header)) = journal.read(&mut documents).map_err(failed)? {
            let info = header.info;
            if !wanted_splits.contains(&info.split) {
                has_others = true;
            } else if self.read_placed_tokens(id, &header, &mut documents)? {
                chunks.push(StoredChunk { info, counts: documents.counts(), journal: id, offset });
            }
            heartbeat.beat()?;
        }
        let is_foreign = has_others && chunks.is_empty();
        if is_foreign && !in_use {
            let _ = disk::remove_if_there(&path);
        }
        Ok(Recovered { chunks, has_rival: is_foreign && in_use })
    }

    /// Notes that the attempt will use chunks of earlier ones. It has to copy those, and if it then
    /// died, its token files would keep copies that nothing refers to. So it journals its own chunks
    /// whole, and its token files are temporary like the rest.
    pub fn note_resume(&self) {
        self.is_resume.store(true, Relaxed);
    }

    /// Whether its journals may refer to its token files.
    pub fn places_early(&self) -> bool {
        !self.is_resume.load(Relaxed)
    }

    /// For one rank, after all have recovered. It first removes the token files that no journal
    /// refers to, if they are older than the `deadline`.
    pub fn create_token_files(&self, deadline: Deadline) -> Result<()> {
        let mut journals = self.list("", JOURNAL)?;
        journals.retain(|path| {
            let is_empty =
                SharedFile::for_reading(path).and_then(|file| file.size()).ok() == Some(0);
            !is_empty || is_newer_than(deadline.0, path)
        });
        let in_use: HashSet<_> =
            journals.iter().map(|path| number_in(path).map(attempt_of)).collect();
        for path in self.list("", TOKENS)? {
            if !in_use.contains(&number_in(&path)) && !is_newer_than(deadline.0, &path) {
                let _ = disk::remove_if_there(&path);
            }
        }
        for suffix in self.format.token_suffixes().iter().filter(|_| self.places_early()) {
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
        if is_own && self.places_early() {
            let path = self.journal(chunk.journal);
            Journal::mark_placed(&path, chunk.offset, header, place).map_err(failed)?;
        }
        Ok(())
    }

    /// Gives `documents` their tokens and mask, if the entry that they were read from is placed.
    /// Says whether they are now whole.
    fn read_placed_tokens(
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
        let outlasts = has_tokens && (attempt != self.attempt || self.places_early());
        let extension = if outlasts { TOKENS } else { TEMPORARY };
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

    /// Those of this attempt, but for any that its journals refer to.
    pub fn remove_temporary_files(&self) -> Result<()> {
        for path in self.list(&format!("{:08x}.", self.attempt), TEMPORARY)? {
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

fn lost(path: &Path) -> Error {
    let problem = "it does not hold what was written to it; check the file system and its quota, \
                   then run again";
    Error::file(path, problem)
}

/// A file from the future, by another host's clock, is new.
fn is_newer_than(age: Duration, file: &Path) -> bool {
    disk::age_of(file).is_none_or(|found| found <= age)
}

fn is_any_newer_than(age: Duration, files: &[PathBuf]) -> bool {
    files.iter().any(|file| is_newer_than(age, file))
}
