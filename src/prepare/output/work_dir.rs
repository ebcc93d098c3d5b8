//! `STEM.partial/`: the folder of journals and temporary files, which is there until the output is.
//!
//! Every attempt writes under names of its own, so two jobs can work in it at once with no lock.
//! Neither removes what the other may be using, until it has finished the output.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::documents::Documents;
use super::journal::{Journal, StoredChunk};
use crate::base::progress::{Deadline, Heartbeat};
use crate::base::{Error, Result};
use crate::comm::FolderGroup;
use crate::prepare::input::Split;
use crate::storage::{disk, has_extension, with_suffix};

const JOURNAL: &str = "journal";
const TEMPORARY: &str = "draft";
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
    folder: PathBuf,
    attempt: u64,
    own_journal: u64,
}

impl WorkDir {
    /// `attempt` is a random number of 32 bits.
    pub fn new(stem: &Path, attempt: u64, rank: usize) -> Self {
        let folder = with_suffix(stem, ".partial");
        Self { folder, attempt, own_journal: attempt << 32 | rank as u64 }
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
        let id_of = |path: &PathBuf| u64::from_str_radix(path.file_stem()?.to_str()?, 16).ok();
        let is_own = |id: &u64| *id % group.size as u64 == group.place as u64;
        let ids: Vec<_> = journals.iter().filter_map(id_of).filter(is_own).collect();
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
        while let Some(chunk) = journal.read(&mut documents).map_err(failed)? {
            if wanted_splits.contains(&chunk.info.split) {
                chunks.push(chunk);
            } else {
                has_others = true;
            }
            heartbeat.beat()?;
        }
        let is_foreign = has_others && chunks.is_empty();
        if is_foreign && !in_use {
            let _ = disk::remove_if_there(&path);
        }
        Ok(Recovered { chunks, has_rival: is_foreign && in_use })
    }

    pub fn start_journal(&self) -> Result<Journal> {
        let journal = Journal::create(&self.journal(self.own_journal), self.own_journal);
        journal.map_err(|cause| self.cannot_write(&cause))
    }

    pub fn read(&self, chunk: &StoredChunk, documents: &mut Documents) -> Result<()> {
        let path = self.journal(chunk.journal);
        let failed = |cause| Error::io("read", &path, &cause);
        let mut journal = Journal::open(&path, chunk.journal, chunk.offset).map_err(failed)?;
        if journal.read(documents).map_err(failed)?.is_none() {
            let problem = "it does not hold what was written to it; check the file system and its \
                           quota, then run again";
            return Err(Error::file(&path, problem));
        }
        Ok(())
    }

    /// Where the output's file with this suffix is written, until it is whole.
    pub fn temporary_file(&self, suffix: &str) -> PathBuf {
        self.folder.join(format!("{:08x}{suffix}.{TEMPORARY}", self.attempt))
    }

    pub fn cannot_write(&self, cause: &io::Error) -> Error {
        let fix = "the work so far is kept there, so run again when there is room for twice the \
                   output";
        match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Error::file(&self.folder, format!("cannot write: {cause}; {fix}"))
            }
            _ => Error::io("write in", &self.folder, cause),
        }
    }

    /// Those of this attempt.
    pub fn remove_temporary_files(&self) -> Result<()> {
        for path in self.list(&format!("{:08x}.", self.attempt), TEMPORARY)? {
            disk::remove_if_there(&path).map_err(|cause| Error::io("remove", &path, &cause))?;
        }
        Ok(())
    }

    /// Removes only what attempts put there. What cannot be removed does no harm.
    pub fn clear(&self, heartbeat: &Heartbeat) {
        for extension in [JOURNAL, TEMPORARY] {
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

/// A file from the future, by another host's clock, is new.
fn is_any_newer_than(age: Duration, files: &[PathBuf]) -> bool {
    files.iter().any(|file| disk::age_of(file).is_none_or(|found| found <= age))
}
