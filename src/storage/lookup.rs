//! Asking what names stand for.

use std::collections::HashMap;
use std::io;
use std::io::ErrorKind::{
    InvalidFilename, InvalidInput, NotADirectory, NotConnected, PermissionDenied,
};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use super::backend::{Access, Entry, FileId, Kind};
use super::blob::Blob;
use super::mounts::{backend_of, is_local};
use crate::base::threads::lock;
use crate::base::{Error, Result};

/// Answers many questions about names, at one time in a job.
///
/// Finding a shard's companions takes several questions. A store that is not local is therefore
/// asked once for each folder, and its answers are kept for as long as this is. It is asked once for
/// each name where it will not list, and where a few names are wanted of a long listing.
#[derive(Default)]
pub struct Lookup {
    listings: Answers<Contents>,
    /// `None` for a folder whose listing has more pages.
    short_listings: Answers<Option<Contents>>,
    /// By folder, of those that have long listings.
    questions: Mutex<HashMap<PathBuf, usize>>,
    kinds: Answers<Option<Kind>>,
    /// Why a store gave no answer. Every further question would wait as long for the same.
    outage: OnceLock<String>,
}

/// After so many, a long listing is likely to be quicker than the questions still to come.
const MOST_QUESTIONS_OF_A_FOLDER: usize = 16;

type Contents = Arc<HashMap<PathBuf, Kind>>;

/// By name. The first thread to ask gets the answer for all.
type Answers<T> = Mutex<HashMap<PathBuf, Arc<OnceLock<io::Result<T>>>>>;

impl Lookup {
    /// What has this `name`, if anything.
    pub fn kind(&self, name: &Path) -> io::Result<Option<Kind>> {
        if is_local(name) {
            return backend_of(name).kind(name);
        }
        let folder = name.parent().filter(|folder| !is_local(folder));
        match folder.and_then(|folder| self.listing_if_worthwhile(folder)) {
            Some(contents) => Ok(contents.get(name).copied()),
            None => self.ask_once(&self.kinds, name, || backend_of(name).kind(name)),
        }
    }

    pub fn is_file(&self, name: &Path) -> bool {
        matches!(self.kind(name), Ok(Some(Kind::File)))
    }

    pub fn is_folder(&self, name: &Path) -> bool {
        matches!(self.kind(name), Ok(Some(Kind::Folder)))
    }

    /// Whether `name` leads to something.
    pub fn exists(&self, name: &Path) -> bool {
        matches!(self.kind(name), Ok(Some(kind)) if kind != Kind::BrokenLink)
    }

    /// Whether anything has this `name`. A broken link does: it is a file that has gone missing,
    /// which is not the same as there being none. So does a name that cannot be looked up, so that
    /// a failing disk is reported by whoever opens it, and never passes for a shard with no mask.
    ///
    /// But to those who may not list it, a store denies every name that it lacks.
    pub fn is_taken(&self, name: &Path) -> bool {
        match self.kind(name) {
            Ok(kind) => kind.is_some(),
            Err(cause) if cause.kind() == PermissionDenied => is_local(name),
            Err(cause) => !matches!(cause.kind(), NotADirectory | InvalidFilename | InvalidInput),
        }
    }

    /// Whether `file` is in a store that will not say what lies beside it.
    pub fn is_in_unlisted_folder(&self, file: &Path) -> bool {
        file.parent()
            .is_some_and(|folder| !is_local(folder) && self.short_listing_of(folder).is_err())
    }

    /// The same for every link to one `folder`, if its back end has links.
    pub fn id_of(&self, folder: &Path) -> Option<FileId> {
        backend_of(folder).id_of(folder)
    }

    /// For a companion that may not be there.
    pub fn open_if_there(&self, name: &Path, access: Access) -> Result<Option<Blob>> {
        self.is_taken(name).then(|| Blob::open(name, access)).transpose()
    }

    /// What is directly in `folder`, in any order.
    pub fn list(&self, folder: &Path) -> Result<Vec<Entry>> {
        let entry = |(name, &kind): (&PathBuf, &Kind)| Entry { name: name.clone(), kind };
        let entries = if is_local(folder) {
            backend_of(folder).list(folder)
        } else {
            self.listing_of(folder).map(|contents| contents.iter().map(entry).collect())
        };
        entries.map_err(|cause| Error::io("list", folder, &cause))
    }

    fn listing_if_worthwhile(&self, folder: &Path) -> Option<Contents> {
        if let Some(contents) = self.short_listing_of(folder).ok()? {
            return Some(contents);
        }
        let questions = *lock(&self.questions)
            .entry(folder.to_owned())
            .and_modify(|count| *count += 1)
            .or_insert(1);
        let is_listed = lock(&self.listings).contains_key(folder);
        (is_listed || questions > MOST_QUESTIONS_OF_A_FOLDER)
            .then(|| self.listing_of(folder).ok())?
    }

    fn listing_of(&self, folder: &Path) -> io::Result<Contents> {
        match self.short_listing_of(folder)? {
            Some(contents) => Ok(contents),
            None => self
                .ask_once(&self.listings, folder, || backend_of(folder).list(folder).map(by_name)),
        }
    }

    fn short_listing_of(&self, folder: &Path) -> io::Result<Option<Contents>> {
        let ask = || Ok(backend_of(folder).list_if_short(folder)?.map(by_name));
        self.ask_once(&self.short_listings, folder, ask)
    }

    fn ask_once<T: Clone>(
        &self,
        answers: &Answers<T>,
        name: &Path,
        ask: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let answer = Arc::clone(lock(answers).entry(name.to_owned()).or_default());
        let answer = answer.get_or_init(|| match self.outage.get() {
            Some(outage) => Err(io::Error::new(NotConnected, outage.clone())),
            None => ask(),
        });
        answer.as_ref().cloned().map_err(|cause| {
            if cause.kind() == NotConnected {
                self.outage.get_or_init(|| cause.to_string());
            }
            io::Error::new(cause.kind(), cause.to_string())
        })
    }
}

fn by_name(entries: Vec<Entry>) -> Contents {
    Arc::new(entries.into_iter().map(|entry| (entry.name, entry.kind)).collect())
}
