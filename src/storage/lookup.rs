//! Asking what names stand for.

use std::collections::HashMap;
use std::io;
use std::io::ErrorKind::{InvalidFilename, InvalidInput, NotADirectory};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use super::backend::{Access, Entry, FileId, Kind};
use super::blob::Blob;
use super::mounts::{backend_of, is_local};
use crate::base::threads::lock;
use crate::base::{Error, Result};

/// A folder's contents by name, or `None` if it cannot be listed. The first thread to ask fills it.
type Listing = Arc<OnceLock<Option<HashMap<PathBuf, Kind>>>>;

/// Answers many questions about names, at one time in a job.
///
/// Finding a shard's companions takes several questions. A store that is not local is therefore
/// asked once for each folder, and its answer is kept for as long as this is.
#[derive(Default)]
pub struct Lookup {
    listings: Mutex<HashMap<PathBuf, Listing>>,
}

impl Lookup {
    /// What has this `name`, if anything.
    pub fn kind(&self, name: &Path) -> io::Result<Option<Kind>> {
        let folder = name.parent().filter(|folder| !is_local(folder));
        if let Some(folder) = folder
            && let Some(contents) = self.listing_of(folder).get_or_init(|| contents_of(folder))
        {
            return Ok(contents.get(name).copied());
        }
        backend_of(name).kind(name)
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
    pub fn is_taken(&self, name: &Path) -> bool {
        match self.kind(name) {
            Ok(kind) => kind.is_some(),
            Err(cause) => !matches!(cause.kind(), NotADirectory | InvalidFilename | InvalidInput),
        }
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
        if !is_local(folder)
            && let Some(contents) = self.listing_of(folder).get_or_init(|| contents_of(folder))
        {
            let entry = |(name, &kind): (&PathBuf, &Kind)| Entry { name: name.clone(), kind };
            return Ok(contents.iter().map(entry).collect());
        }
        backend_of(folder).list(folder).map_err(|cause| Error::io("list", folder, &cause))
    }

    fn listing_of(&self, folder: &Path) -> Listing {
        Arc::clone(lock(&self.listings).entry(folder.to_owned()).or_default())
    }
}

fn contents_of(folder: &Path) -> Option<HashMap<PathBuf, Kind>> {
    let entries = backend_of(folder).list(folder).ok()?;
    Some(entries.into_iter().map(|entry| (entry.name, entry.kind)).collect())
}
