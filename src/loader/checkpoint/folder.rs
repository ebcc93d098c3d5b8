//! One folder of checkpoints, which other jobs may be using too.
//!
//! There is one file, which is replaced by a rename. So whenever the job dies, the folder holds
//! either the old checkpoint or the new one, whole. There are no locks: a job remembers what it last
//! saw in the file, and looks again just before it replaces it.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process;
use std::sync::Mutex;
use std::time::Duration;

use serde::de::IgnoredAny;

use super::format::{MOST_BYTES, damaged, parse, stated_checksum};
use crate::base::threads::lock;
use crate::base::{Error, Result};
use crate::comm::{Process, host};
use crate::plan::State;
use crate::storage::disk::{self, PartialFile};
use crate::storage::{Access, Blob, Lookup, ReadAt, refuse_url};

const FILE_NAME: &str = "checkpoint.json";
/// Until it is complete, a file's name is this, then `PROCESS@HOST@` and some random letters.
const PARTIAL_PREFIX: &str = ".checkpoint.json.";
/// After this long, a partial file is taken to be abandoned whoever made it.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    last_seen: Mutex<Seen>,
}

/// What this job last read from the file, or wrote to it.
#[derive(Clone, Debug)]
enum Seen {
    NotLooked,
    NoCheckpoint,
    Checksum(String),
}

impl Folder {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), last_seen: Mutex::new(Seen::NotLooked) }
    }

    pub fn file(&self) -> PathBuf {
        self.path.join(FILE_NAME)
    }

    /// Creates the folder, tries writing to it, and clears away what killed jobs have left.
    pub fn prepare(&self) -> Result<()> {
        refuse_url("--checkpoint", &self.path)?;
        let try_out = || {
            disk::create_folder(&self.path)?;
            for partial in disk::files_beginning(&self.path, PARTIAL_PREFIX)? {
                if is_abandoned(&partial) {
                    // Another job may be removing it too.
                    let _ = disk::remove_file(partial);
                }
            }
            self.write_partial("{}").map(drop)
        };
        try_out().map_err(|cause| {
            let advice = "give --checkpoint a writable folder with free space";
            Error::file(&self.path, format!("cannot write checkpoints here: {cause}; {advice}"))
        })
    }

    pub fn has_file(&self) -> bool {
        matches!(Lookup::default().kind(&self.file()), Ok(Some(_)))
    }

    pub fn read(&self) -> Result<Option<String>> {
        refuse_url("--checkpoint", &self.path)?;
        let path = self.file();
        if matches!(Lookup::default().kind(&path), Ok(None)) {
            return Ok(None);
        }
        let file = Blob::open(&path, Access::Scan)?;
        if file.len() > MOST_BYTES {
            return Err(file.error(damaged(format!("it has {} bytes, far too many", file.len()))));
        }
        let text = io::read_to_string(file.stream(0..file.len()));
        text.map(Some).map_err(|cause| file.error(damaged(cause)))
    }

    /// Notes that `text` is this job's own, and that nothing else in the file is.
    pub fn adopt(&self, text: Option<&str>) {
        let checksum = text.and_then(stated_checksum);
        *lock(&self.last_seen) = checksum.map_or(Seen::NoCheckpoint, Seen::Checksum);
    }

    /// Makes `text`, which holds `state`, the checkpoint, unless the one that is there is another
    /// job's.
    pub fn save(&self, text: &str, state: &State) -> Result<()> {
        let path = self.file();
        let cannot_save = |cause: io::Error| {
            let advice = "any earlier checkpoint is intact, so mend this and resume";
            Error::file(&path, format!("cannot save the checkpoint: {cause}; {advice}"))
        };
        // The slow part comes first, to leave little time between the look and the rename.
        let partial = self.write_partial(text).map_err(cannot_save)?;
        let mut found = self.read()?;
        if found.is_none() && !partial.put_at_if_free(&path).map_err(cannot_save)? {
            found = self.read()?;
        }
        if let Some(found) = found {
            if found != text {
                self.check_is_own(&found, state)?;
            }
            partial.put_at(&path).map_err(cannot_save)?;
        }
        self.adopt(Some(text));
        Ok(())
    }

    fn write_partial(&self, text: &str) -> io::Result<PartialFile> {
        let prefix = format!("{PARTIAL_PREFIX}{}@{}@", process::id(), host());
        let mut partial = PartialFile::create(&self.path, &prefix)?;
        partial.file().write_all(text.as_bytes())?;
        partial.file().sync_all()?;
        Ok(partial)
    }

    fn check_is_own(&self, found: &str, state: &State) -> Result<()> {
        // Every job saves a whole file, so a damaged one is no job's.
        let Some(checksum) = stated_checksum(found) else { return Ok(()) };
        let last_seen = lock(&self.last_seen).clone();
        if matches!(&last_seen, Seen::Checksum(own) if *own == checksum) {
            return Ok(());
        }
        let theirs = parse::<IgnoredAny>(found).ok().map(|(theirs, _)| theirs);
        // A program may resume in a way of its own, or open the folder anew for each save.
        if matches!(last_seen, Seen::NotLooked)
            && theirs.as_ref().is_some_and(|theirs| leads_to(theirs, state))
        {
            return Ok(());
        }
        let details = match theirs {
            Some(theirs) => format!(" (step {}, seed {})", theirs.step(), theirs.seed()),
            None => String::new(),
        };
        let problem = format!(
            "another job saved this checkpoint{details}, so this job leaves it alone and has not \
             saved step {}; give each job its own --checkpoint folder",
            state.step()
        );
        Err(Error::file(&self.file(), problem))
    }
}

/// Whether `earlier` looks like an earlier point of the run that has come to `later`.
fn leads_to(earlier: &State, later: &State) -> bool {
    earlier.step() <= later.step()
        && earlier.seed() == later.seed()
        && earlier.identities().all(|data| later.identities().any(|other| other == data))
}

fn is_abandoned(partial: &Path) -> bool {
    writer_on_this_host(partial).is_some_and(Process::has_ended)
        || disk::age_of(partial).is_some_and(|age| age > ABANDONED_AFTER)
}

fn writer_on_this_host(partial: &Path) -> Option<u32> {
    let mut parts = partial.file_name()?.to_str()?.strip_prefix(PARTIAL_PREFIX)?.split('@');
    let process = parts.next()?.parse().ok()?;
    (parts.next()? == host()).then_some(process)
}
