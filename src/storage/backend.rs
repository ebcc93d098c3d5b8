//! What a place that holds data must be able to do.
//!
//! It is shaped for a store that takes 30 ms to answer:
//!
//! - Names are found by [listing](Backend::list) a folder, not by asking after each.
//! - Every call blocks, and may be made from many threads. Headers are read that way.
//! - Rows are [announced](Object::will_need) well before they are read, so a back end can have
//!   many reads under way while one thread waits for the first.
//! - A file is opened for one kind of [`Access`], so a back end can keep pages of an index, which
//!   is probed up to 170 times a row, and fetch of tokens exactly what was announced.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::sys::Mapping;

/// A file system, or a store of objects.
pub trait Backend: Send + Sync {
    /// What has this `name`, if anything.
    fn kind(&self, name: &Path) -> io::Result<Option<Kind>>;

    /// What is directly in `folder`, in any order.
    fn list(&self, folder: &Path) -> io::Result<Vec<Entry>>;

    /// The same, or `None` if that would take more than one request.
    fn list_if_short(&self, folder: &Path) -> io::Result<Option<Vec<Entry>>> {
        self.list(folder).map(Some)
    }

    /// The file with this `name`. Anything else that has it is an error of the kind `InvalidInput`.
    fn open(&self, name: &Path, access: Access) -> io::Result<Arc<dyn Object>>;

    /// The same, for a `version` that an earlier [`Object`] has given. It asks nothing yet, and each
    /// read fails unless the file still is that version.
    fn open_version(
        &self,
        name: &Path,
        _version: &Version,
        access: Access,
    ) -> io::Result<Arc<dyn Object>> {
        self.open(name, access)
    }

    /// What `folder` is under any of its names, where a folder can have several.
    fn id_of(&self, _folder: &Path) -> Option<FileId> {
        None
    }

    /// Whether this is the kernel's own file system. There, asking after a name costs less than
    /// a listing, and what is already cached need not be announced.
    fn is_local(&self) -> bool {
        false
    }
}

/// One open file.
pub trait Object: Send + Sync {
    /// As it was when it was opened.
    fn metadata(&self) -> Metadata;

    /// As it is now. It can differ only where files change in place.
    fn current_metadata(&self) -> io::Result<Metadata> {
        Ok(self.metadata())
    }

    /// `None` unless every read is checked to be of one version of the file.
    fn version(&self) -> Option<Version> {
        None
    }

    /// Reads some bytes from `offset`, and gives their number, which is 0 only at the end.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;

    /// Says that `bytes` will soon be read. It does not wait for them, and cannot fail: any error
    /// belongs to the read.
    fn will_need(&self, bytes: Range<u64>) -> Option<Lease>;

    /// Says that `bytes` will now be read from front to back, and hardly any beyond them.
    fn will_scan(&self, _bytes: Range<u64>) {}

    /// The whole file in memory, for reading with no copy; or `None` if this back end has no maps.
    fn map(&self) -> Option<io::Result<Mapping>> {
        None
    }
}

/// Keeps announced bytes at hand. Dropping it frees them, or calls off the request for them.
pub type Lease = Arc<dyn Send + Sync>;

/// One state of an object, which is the same on every host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub len: u64,
    /// Its ETag, or else its date.
    pub tag: String,
}

/// How a file is going to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// A few small reads, once a job.
    Header,
    /// Rows, or their masks, from anywhere in it. Each is announced, and then read once.
    Tokens,
    /// Entries of a few bytes, unannounced. They come in clusters, and many come again.
    Index,
    /// All of it, from front to back.
    Scan,
    /// From front to back, but perhaps only the headers of its members.
    Walk,
}

/// What a name stands for, after following links.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Folder,
    /// A FIFO, a socket or a device.
    Special,
    /// A link that leads nowhere.
    BrokenLink,
}

/// One thing in a folder.
#[derive(Clone, Debug)]
pub struct Entry {
    /// With the folder's name in front.
    pub name: PathBuf,
    pub kind: Kind,
}

/// What tells one state of a file from another, without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metadata {
    pub len: u64,
    pub id: FileId,
    /// In seconds and nanoseconds. An object's date is too coarse, so it has a hash of its version
    /// here. The names of cached indexes depend on it.
    pub modified: (i64, i64),
}

/// The same under every name of one file, and different for a file that has replaced it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    /// The device, or the store.
    pub volume: u64,
    /// The inode, or a hash of the object's name and version.
    pub number: u64,
}
