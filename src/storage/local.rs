//! The back end for this host's file systems, whose files can be mapped.

use std::fs::{self, File, FileType};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use super::backend::{Access, Backend, Entry, FileId, Kind, Lease, Metadata, Object};
use crate::sys::{self, Mapping};

pub struct Local;

struct LocalFile {
    file: File,
    metadata: Metadata,
}

impl Backend for Local {
    fn kind(&self, name: &Path) -> io::Result<Option<Kind>> {
        match fs::symlink_metadata(name) {
            Ok(metadata) => Ok(Some(kind_of(name, metadata.file_type()))),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(cause),
        }
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for entry in or_current(folder).read_dir()? {
            let entry = entry?;
            let name = folder.join(entry.file_name());
            let kind = kind_of(&name, entry.file_type()?);
            entries.push(Entry { name, kind });
        }
        Ok(entries)
    }

    fn open(&self, name: &Path, access: Access) -> io::Result<Arc<dyn Object>> {
        // Opening a FIFO would block until somebody writes to it.
        if !name.metadata()?.is_file() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let file = File::open(name)?;
        let advice = match access {
            Access::Scan => PosixFadviseAdvice::POSIX_FADV_SEQUENTIAL,
            // These jump about, so the kernel's own read-ahead would be wasted.
            Access::Header | Access::Tokens | Access::Index | Access::Walk => {
                PosixFadviseAdvice::POSIX_FADV_RANDOM
            }
        };
        let _ = posix_fadvise(&file, 0, 0, advice);
        let metadata = metadata_of(&file)?;
        Ok(Arc::new(LocalFile { file, metadata }))
    }

    fn id_of(&self, folder: &Path) -> Option<FileId> {
        Some(id_in(&or_current(folder).metadata().ok()?))
    }

    fn is_local(&self) -> bool {
        true
    }
}

impl Object for LocalFile {
    fn metadata(&self) -> Metadata {
        self.metadata
    }

    fn current_metadata(&self) -> io::Result<Metadata> {
        metadata_of(&self.file)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, offset)
    }

    fn will_need(&self, bytes: Range<u64>) -> Option<Lease> {
        for (start, len) in sys::hints_for(bytes) {
            let advice = PosixFadviseAdvice::POSIX_FADV_WILLNEED;
            let _ = posix_fadvise(&self.file, start as i64, len as i64, advice);
        }
        None
    }

    fn map(&self) -> Option<io::Result<Mapping>> {
        Some(Mapping::new(&self.file, self.metadata.len as usize))
    }
}

/// `own_type` is that of `name` itself, even if it is a link.
fn kind_of(name: &Path, own_type: FileType) -> Kind {
    if own_type.is_symlink() {
        name.metadata().map_or(Kind::BrokenLink, |target| kind_of(name, target.file_type()))
    } else if own_type.is_file() {
        Kind::File
    } else if own_type.is_dir() {
        Kind::Folder
    } else {
        Kind::Special
    }
}

fn or_current(folder: &Path) -> &Path {
    if folder.as_os_str().is_empty() { Path::new(".") } else { folder }
}

fn id_in(metadata: &fs::Metadata) -> FileId {
    FileId { volume: metadata.dev(), number: metadata.ino() }
}

fn metadata_of(file: &File) -> io::Result<Metadata> {
    let found = file.metadata()?;
    Ok(Metadata {
        len: found.len(),
        id: id_in(&found),
        modified: (found.mtime(), found.mtime_nsec()),
    })
}
