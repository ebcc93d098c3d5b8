//! The back end for files that are held in memory.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;
use std::{fmt, io};

use super::backend::{Access, Backend, Entry, FileId, Kind, Lease, Metadata, Object};
use super::mounts::Mount;
use crate::base::threads::lock;

/// Numbers the stores, and the files that are put in them.
static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);

/// Data files in this process's memory, for testing a training loop with none on a disk.
///
/// For as long as it lives, the names that [`path`](Self::path) gives can stand for token files,
/// tars and manifests, as can folders, globs and brace ranges over them.
///
/// ```
/// use pretrain_loader::{DataSummary, Dtype, MemoryStore, Settings};
///
/// let store = MemoryStore::new();
/// store.insert("web/0.bin", vec![7; 6000]);
/// store.insert("web/1.bin", vec![7; 4000]);
///
/// let mut settings = Settings::default();
/// settings.data_path = vec![store.path("web/*.bin").into()];
/// settings.dtype = Some(Dtype::Uint16);
/// assert_eq!(DataSummary::read(&settings)?.training_tokens, 5000);
/// # Ok::<(), pretrain_loader::Error>(())
/// ```
pub struct MemoryStore {
    files: Arc<Files>,
    mount: Mount,
}

/// By whole name. As in an object store, a folder is only what some names begin with.
#[derive(Default)]
struct Files(Mutex<BTreeMap<PathBuf, Arc<MemoryFile>>>);

struct MemoryFile {
    bytes: Vec<u8>,
    metadata: Metadata,
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        let files = Arc::new(Files::default());
        let root = format!("memory://{}", NEXT_NUMBER.fetch_add(1, Relaxed));
        let mount = Mount::new(root.into(), files.clone());
        Self { files, mount }
    }

    /// Adds a file, or replaces the one of that `name`, which is a relative path.
    pub fn insert(&self, name: impl AsRef<Path>, bytes: impl Into<Vec<u8>>) {
        let bytes = bytes.into();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let metadata = Metadata {
            len: bytes.len() as u64,
            id: FileId { volume: 0, number: NEXT_NUMBER.fetch_add(1, Relaxed) },
            modified: (now.as_secs() as i64, now.subsec_nanos().into()),
        };
        lock(&self.files.0).insert(self.path(name), Arc::new(MemoryFile { bytes, metadata }));
    }

    /// What settings must say for `name`, which is a relative path or pattern.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.mount.root().join(name)
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MemoryStore").field(&self.mount.root()).finish()
    }
}

impl Backend for Files {
    fn kind(&self, name: &Path) -> io::Result<Option<Kind>> {
        Ok(names_from(&lock(&self.0), name).next().map(|first| kind_of(name, first)))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<Entry>> {
        let depth = folder.components().count();
        let mut entries = Vec::new();
        for file in names_from(&lock(&self.0), folder) {
            let Some(child) = file.components().nth(depth) else {
                return Err(io::ErrorKind::NotADirectory.into());
            };
            let name = folder.join(child);
            entries.push(Entry { kind: kind_of(&name, file), name });
        }
        entries.dedup_by(|next, last| next.name == last.name);
        Ok(entries)
    }

    fn open(&self, name: &Path, _: Access) -> io::Result<Arc<dyn Object>> {
        let files = lock(&self.0);
        match files.get(name) {
            Some(file) => Ok(file.clone()),
            None if names_from(&files, name).next().is_none() => {
                Err(io::ErrorKind::NotFound.into())
            }
            None => Err(io::ErrorKind::InvalidInput.into()),
        }
    }
}

impl Object for MemoryFile {
    fn metadata(&self) -> Metadata {
        self.metadata
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut rest = self.bytes.get(offset as usize..).unwrap_or_default();
        io::Read::read(&mut rest, buffer)
    }

    fn will_need(&self, _: Range<u64>) -> Option<Lease> {
        None
    }
}

/// The files that are `prefix` or lie under it, in order.
fn names_from<'a, T>(
    files: &'a BTreeMap<PathBuf, T>,
    prefix: &'a Path,
) -> impl Iterator<Item = &'a PathBuf> {
    let from_prefix = files.range::<Path, _>((Bound::Included(prefix), Bound::Unbounded));
    from_prefix.map(|(name, _)| name).take_while(move |name| name.starts_with(prefix))
}

/// What `name` is, given a `file` that is it or lies under it.
fn kind_of(name: &Path, file: &Path) -> Kind {
    if file == name { Kind::File } else { Kind::Folder }
}
