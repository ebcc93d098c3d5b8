//! Large files that many ranks write side by side, and giving them their names.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{FallocateFlags, fallocate};
use tempfile::TempPath;

use crate::sys;

/// A file that is read or written at offsets, or appended to.
pub struct SharedFile(File);

impl SharedFile {
    /// It is an error if the name is taken.
    pub fn create_new(path: &Path) -> io::Result<Self> {
        File::create_new(path).map(Self)
    }

    pub fn for_reading(path: &Path) -> io::Result<Self> {
        File::open(path).map(Self)
    }

    /// Write-only, or an NFS client might send back whole pages, with stale parts of others'.
    pub fn for_writing(path: &Path) -> io::Result<Self> {
        File::options().write(true).open(path).map(Self)
    }

    pub fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    pub fn set_size(&self, bytes: u64) -> io::Result<()> {
        self.0.set_len(bytes)
    }

    /// Makes `bytes` the `len` that lie at `offset`. It allocates nothing if the file ends first.
    pub fn read_all_of(&self, offset: u64, len: u64, bytes: &mut Vec<u8>) -> io::Result<()> {
        if len > self.size()?.saturating_sub(offset) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        bytes.resize(len as usize, 0);
        self.0.read_exact_at(bytes, offset)
    }

    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, offset)
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)
    }

    /// Makes a hole of `len` bytes at `offset`, if the file system can.
    pub fn free(&self, offset: u64, len: u64) {
        let hole = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        let _ = fallocate(&self.0, hole, offset as i64, len as i64);
    }

    /// As [`write_at`](Self::write_at), for a file that is filled from front to back. It sets the
    /// disk to work at once, and waits if that is far behind. So the last sync is short.
    pub fn write_behind(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        const MOST_BEHIND: u64 = 256 << 20;
        // Some file systems and sandboxes ignore the two calls on writeback.
        const BETWEEN_SYNCS: u64 = 1 << 30;
        let end = offset + bytes.len() as u64;
        self.write_at(offset, bytes)?;
        if offset / BETWEEN_SYNCS != end / BETWEEN_SYNCS {
            return self.sync();
        }
        sys::start_writeback(&self.0, offset..end)?;
        sys::wait_for_writeback(&self.0, 0..offset.saturating_sub(MOST_BEHIND))
    }

    /// Returns once its contents and its size are on the disk.
    pub fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }
}

/// Gives the file at `from` the name `to`. If that is taken, it leaves both as they are.
pub fn rename_unless_taken(from: &Path, to: &Path) -> io::Result<()> {
    let mut from = TempPath::try_from_path(from)?;
    from.disable_cleanup(true);
    match from.persist_noclobber(to) {
        Err(refusal) if refusal.error.kind() != io::ErrorKind::AlreadyExists => Err(refusal.error),
        _ => Ok(()),
    }
}

/// Puts the names in `folder` on the disk, where the file system can.
pub fn sync_folder(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

pub fn remove_if_there(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cause),
        _ => Ok(()),
    }
}

pub fn remove_empty_folder(folder: &Path) -> io::Result<()> {
    fs::remove_dir(folder)
}

/// The absolute path with no links in it.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize()
}
