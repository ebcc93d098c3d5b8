//! The files that a job keeps for itself, such as plans, checkpoints and the cache. They are always
//! local. Errors are left bare, since only the caller knows what to advise.

use std::fs::{self, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use std::fs::{File, create_dir_all as create_folder, remove_file};

use atomic_write_file::AtomicWriteFile;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::statfs::{self, FsType, statfs};
use tempfile::NamedTempFile;

#[cfg(feature = "prepare")]
pub use self::shared_files::*;
use crate::base::url::is_url;

#[cfg(feature = "prepare")]
mod shared_files;

/// All of a UTF-8 file, or of a pipe. Over `most_bytes` is an error of the kind `FileTooLarge`.
pub fn read_text(path: &Path, most_bytes: u64) -> io::Result<String> {
    if is_url(path) {
        return Err(io::Error::other("only data can be a URL, so copy this file to a disk"));
    }
    let file = File::open(path)?;
    let mut bytes = Vec::new();
    let stated_len = file.metadata()?.len();
    if stated_len > most_bytes
        || file.take(most_bytes + 1).read_to_end(&mut bytes)? as u64 > most_bytes
    {
        let problem = format!("it is over {} MiB", most_bytes >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, problem));
    }
    String::from_utf8(bytes).map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))
}

/// Makes `bytes` the contents of the file at `path`, on disk, and all at once or not at all.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    write_aside(path, bytes)?.commit()
}

/// Goes through [`replace`] but for its last step, so that a bad path is found in good time.
pub fn check_replaceable(path: &Path) -> io::Result<()> {
    write_aside(path, b"{}")?.discard()
}

fn write_aside(path: &Path, bytes: &[u8]) -> io::Result<AtomicWriteFile> {
    let mut file = AtomicWriteFile::open(path)?;
    file.write_all(bytes)?;
    Ok(file)
}

pub fn create_empty(path: &Path) -> io::Result<()> {
    File::create(path).map(drop)
}

/// Whether `path` is on a file system that is known to be a disk's or memory's, and no network's.
pub fn is_on_this_host(path: &Path) -> bool {
    const ZFS: FsType = FsType(0x2fc1_2fc1);
    let local = [
        statfs::EXT4_SUPER_MAGIC,
        statfs::XFS_SUPER_MAGIC,
        statfs::BTRFS_SUPER_MAGIC,
        statfs::F2FS_SUPER_MAGIC,
        ZFS,
        statfs::TMPFS_MAGIC,
        statfs::OVERLAYFS_SUPER_MAGIC,
    ];
    statfs(path).is_ok_and(|found| local.contains(&found.filesystem_type()))
}

pub fn is_there(path: &Path) -> bool {
    path.exists()
}

/// The files in `folder` whose names begin with `prefix`.
pub fn files_beginning(folder: &Path, prefix: &str) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()) {
            found.push(entry.path());
        }
    }
    Ok(found)
}

/// The time since the file was last written to.
pub fn age_of(path: &Path) -> Option<Duration> {
    fs::symlink_metadata(path).ok()?.modified().ok()?.elapsed().ok()
}

/// Over NFS, makes this host forget which files were not in `folder`.
pub fn refresh(folder: &Path) {
    let _ = fs::read_dir(folder);
}

/// Has `write` fill a file that is in memory and in no folder, and gives a name by which this
/// process can open it. It lasts until the process ends.
pub fn create_anonymous(
    label: &str,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<PathBuf> {
    let mut file = File::from(memfd_create(label, MFdFlags::MFD_CLOEXEC)?);
    write(&mut file)?;
    Ok(format!("/proc/self/fd/{}", file.into_raw_fd()).into())
}

/// Whether [`create_anonymous`] gave this name.
pub fn is_anonymous(path: &Path) -> bool {
    path.starts_with("/proc/self/fd")
}

/// A file that is written under a random name, and is removed unless it is published.
pub struct PartialFile(NamedTempFile);

impl PartialFile {
    /// Creates `folder` too. The random name begins with `prefix`.
    pub fn create(folder: &Path, prefix: &str) -> io::Result<Self> {
        create_folder(folder)?;
        // The umask then decides, as for any file, so that colleagues can share the folder.
        let permissions = Permissions::from_mode(0o666);
        let file =
            tempfile::Builder::new().prefix(prefix).permissions(permissions).tempfile_in(folder);
        file.map(Self)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn file(&mut self) -> &mut File {
        self.0.as_file_mut()
    }

    /// Puts it on disk and gives it the name `path`, unless another file has got there first.
    pub fn publish(self, path: &Path) -> io::Result<()> {
        self.0.as_file().sync_all()?;
        self.publish_unsynced(path)
    }

    /// The same, for a file whose reader can tell if a crash has cut it short.
    pub fn publish_unsynced(self, path: &Path) -> io::Result<()> {
        match self.0.persist_noclobber(path) {
            Err(refusal) if refusal.error.kind() != io::ErrorKind::AlreadyExists => {
                Err(refusal.error)
            }
            _ => Ok(()),
        }
    }
}
