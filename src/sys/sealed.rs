//! Maps of in-memory files, which is how the ranks of a node share a table.

use std::fs::File;
use std::io;

use memmap2::{Mmap, MmapMut};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

const FROZEN: SealFlag =
    SealFlag::F_SEAL_WRITE.union(SealFlag::F_SEAL_SHRINK).union(SealFlag::F_SEAL_GROW);

/// Makes an in-memory file of `len` zeros, lets `fill` write to it, and then has the kernel forbid
/// any further change.
pub fn create_sealed<T>(len: u64, fill: impl FnOnce(&mut [u8]) -> T) -> io::Result<(File, T)> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let file = File::from(memfd_create("pretrain_loader-table", flags)?);
    file.set_len(len)?;
    // SAFETY: the file has no name, and its only descriptor is this function's.
    let filled = fill(&mut unsafe { MmapMut::map_mut(&file)? });
    fcntl(&file, FcntlArg::F_ADD_SEALS(FROZEN))?;
    Ok((file, filled))
}

/// Maps a file from [`create_sealed`], and refuses any other.
pub fn map_sealed(file: &File) -> io::Result<Mmap> {
    if !SealFlag::from_bits_truncate(fcntl(file, FcntlArg::F_GET_SEALS)?).contains(FROZEN) {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    // SAFETY: the seals, which cannot be removed, keep the file's size and contents as they are.
    unsafe { memmap2::MmapOptions::new().map_copy_read_only(file) }
}
