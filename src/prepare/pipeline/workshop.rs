//! `STEM.partial/`: the folder of journals and drafts, which is there until the output is.
//!
//! Every launch writes under names of its own, so two jobs can work in it at once with no lock.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rayon::ThreadPool;
use rayon::prelude::*;

use super::journal::{Body, Journal, Stored};
use super::stream::Stream;
use crate::base::progress::{Deadline, Heartbeat};
use crate::base::{Error, Result};
use crate::comm::FolderGroup;
use crate::storage::with_suffix;

const JOURNAL: &str = "journal";
const DRAFT: &str = "draft";

pub struct Workshop {
    folder: PathBuf,
    launch: u64,
    own_journal: u64,
}

impl Workshop {
    /// `launch` is a random number of 32 bits.
    pub fn new(stem: &Path, launch: u64, rank: usize) -> Self {
        let folder = with_suffix(stem, ".partial");
        Self { folder, launch, own_journal: launch << 32 | rank as u64 }
    }

    pub fn name(&self) -> String {
        self.folder.display().to_string()
    }

    /// Creates the folder, and frees the room of drafts that nobody has written to for `deadline`.
    pub fn open(&self, deadline: Deadline) -> Result<()> {
        fs::create_dir_all(&self.folder).map_err(|it| Error::io("create", &self.folder, &it))?;
        let age = |draft: &Path| draft.metadata().ok()?.modified().ok()?.elapsed().ok();
        for draft in self.list(DRAFT)?.iter().filter(|draft| age(draft) > Some(deadline.0)) {
            let _ = fs::remove_file(draft);
        }
        Ok(())
    }

    /// The parts of `streams` in this rank's share of the journals that are there. A journal that
    /// has only parts of other inputs or settings is removed.
    pub fn salvage(
        &self,
        streams: &[Stream<'_>],
        folder_group: FolderGroup,
        pool: &ThreadPool,
        heartbeat: &Heartbeat,
    ) -> Result<Vec<Stored>> {
        let wanted: HashSet<_> = streams.iter().map(|stream| stream.key).collect();
        let id_of = |path: PathBuf| u64::from_str_radix(path.file_stem()?.to_str()?, 16).ok();
        let ids: Vec<_> =
            folder_group.share(self.list(JOURNAL)?.into_iter().filter_map(id_of)).collect();
        let salvage = |&id: &u64| {
            let path = self.journal(id);
            let failed = |cause| Error::io("read", &path, &cause);
            let mut journal = Journal::new(File::open(&path).map_err(failed)?, id, 0);
            let (mut parts, mut body, mut has_others) = (Vec::new(), Body::default(), false);
            while let Some(part) = journal.read(&mut body).map_err(failed)? {
                match wanted.contains(&part.label.stream) {
                    true => parts.push(part),
                    false => has_others = true,
                }
                heartbeat.beat()?;
            }
            if has_others && parts.is_empty() {
                let _ = fs::remove_file(&path);
            }
            Ok(parts)
        };
        let found: Result<Vec<_>> = pool.install(|| ids.par_iter().map(salvage).collect());
        Ok(found?.concat())
    }

    pub fn start_journal(&self) -> Result<Journal> {
        let file = File::create_new(self.journal(self.own_journal));
        Ok(Journal::new(file.map_err(|cause| self.cannot_write(&cause))?, self.own_journal, 0))
    }

    pub fn read(&self, part: &Stored, body: &mut Body) -> Result<()> {
        let path = self.journal(part.journal);
        let mut read = || Journal::new(File::open(&path)?, part.journal, part.offset).read(body);
        match read().map_err(|cause| Error::io("read", &path, &cause))? {
            Some(_) => Ok(()),
            None => Err(Error::file(
                &path,
                "it does not hold what was written to it; check the file system and its quota, \
                 then run again",
            )),
        }
    }

    /// Where the output's file with this suffix is written, until it is whole.
    pub fn draft(&self, suffix: &str) -> PathBuf {
        self.folder.join(format!("{:08x}{suffix}.{DRAFT}", self.launch))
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

    /// Those of this launch.
    pub fn remove_drafts(&self) -> Result<()> {
        let launch = format!("{:08x}.", self.launch);
        let is_own = |draft: &&PathBuf| {
            draft.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&launch))
        };
        let remove = |it| fs::remove_file(it).map_err(|cause| Error::io("remove", it, &cause));
        self.list(DRAFT)?.iter().filter(is_own).map(PathBuf::as_path).try_for_each(remove)
    }

    /// Removes only what launches put there. What cannot be removed does no harm.
    pub fn clear(&self, heartbeat: &Heartbeat) {
        for path in [JOURNAL, DRAFT].into_iter().flat_map(|it| self.list(it).unwrap_or_default()) {
            let _ = (fs::remove_file(path), heartbeat.beat());
        }
        let _ = fs::remove_dir(&self.folder);
    }

    fn journal(&self, id: u64) -> PathBuf {
        self.folder.join(format!("{id:016x}.{JOURNAL}"))
    }

    fn list(&self, extension: &str) -> Result<Vec<PathBuf>> {
        let paths = self.folder.read_dir().and_then(|all| all.map(|it| Ok(it?.path())).collect());
        let mut paths: Vec<PathBuf> = paths.map_err(|it| Error::io("list", &self.folder, &it))?;
        paths.retain(|path| path.extension().is_some_and(|found| found == extension));
        paths.sort();
        Ok(paths)
    }
}
