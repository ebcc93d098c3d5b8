//! Sending written pages to the disk early.

use std::fs::File;
use std::os::fd::AsRawFd;

use nix::libc;

/// Has the kernel start writing `len` bytes at `offset`, and does not wait for it. Any error comes
/// again when the file is synced.
pub fn start_writeback(file: &File, offset: u64, len: u64) {
    // To the kernel, no bytes would mean all that follow.
    if len > 0 {
        let (descriptor, flags) = (file.as_raw_fd(), libc::SYNC_FILE_RANGE_WRITE);
        // SAFETY: the call takes only numbers, and the descriptor is open.
        unsafe { libc::sync_file_range(descriptor, offset as i64, len as i64, flags) };
    }
}
