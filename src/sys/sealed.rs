//! In-memory files that cannot change, which is how the ranks of a host share a table.
//!
//! They have no name, and other processes open them through `/proc`. So nothing is left behind
//! however the job ends.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::{io, process};

use memmap2::{Mmap, MmapMut, MmapOptions};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use serde::{Deserialize, Serialize};

const FROZEN: SealFlag =
    SealFlag::F_SEAL_WRITE.union(SealFlag::F_SEAL_SHRINK).union(SealFlag::F_SEAL_GROW);

/// A file whose size and contents the kernel keeps as they are.
pub struct SealedFile(File);

/// Where another process of this host finds a [`SealedFile`], until that is dropped.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SealedAddress {
    process: u32,
    descriptor: i32,
    inode: u64,
}

impl SealedFile {
    /// Makes a file of `len` zeros, lets `fill` write to it, and seals it.
    pub fn create<T>(len: u64, fill: impl FnOnce(&mut [u8]) -> T) -> io::Result<(Self, T)> {
        let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
        let file = File::from(memfd_create("pretrain_loader-table", flags)?);
        file.set_len(len)?;
        // SAFETY: the file has no name, and its only descriptor is this function's.
        let mut map = unsafe { MmapMut::map_mut(&file)? };
        if len > 0 {
            // A child that is forked meanwhile would keep the map, and so stand in the seal's way.
            map.advise(memmap2::Advice::DontFork)?;
        }
        let filled = fill(&mut map);
        drop(map);
        fcntl(&file, FcntlArg::F_ADD_SEALS(FROZEN))?;
        Ok((Self(file), filled))
    }

    /// Opens another process's file, and refuses one that is not sealed.
    pub fn open(address: SealedAddress) -> io::Result<Self> {
        let path = format!("/proc/{}/fd/{}", address.process, address.descriptor);
        // In another container the same path is something else, which must not even be opened.
        if fs::metadata(&path)?.ino() != address.inode {
            return Err(io::ErrorKind::NotFound.into());
        }
        let file = File::open(path)?;
        if !SealFlag::from_bits_truncate(fcntl(&file, FcntlArg::F_GET_SEALS)?).contains(FROZEN) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        Ok(Self(file))
    }

    pub fn address(&self) -> io::Result<SealedAddress> {
        let inode = self.0.metadata()?.ino();
        Ok(SealedAddress { process: process::id(), descriptor: self.0.as_raw_fd(), inode })
    }

    pub fn map(&self) -> io::Result<Mmap> {
        // SAFETY: the seals, which cannot be removed, keep the file's size and contents as they are.
        unsafe { MmapOptions::new().map_copy_read_only(&self.0) }
    }
}
