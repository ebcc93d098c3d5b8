//! Sending written pages to the disk early.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::libc;

/// Has the kernel start writing some `bytes` of `file`, and does not wait for it.
pub fn start_writeback(file: &File, bytes: Range<u64>) -> io::Result<()> {
    sync_range(file, bytes, libc::SYNC_FILE_RANGE_WRITE)
}

/// Waits for those that it has started on. An error is told only here, and not again by a sync.
pub fn wait_for_writeback(file: &File, bytes: Range<u64>) -> io::Result<()> {
    sync_range(file, bytes, libc::SYNC_FILE_RANGE_WAIT_BEFORE)
}

fn sync_range(file: &File, bytes: Range<u64>, flags: libc::c_uint) -> io::Result<()> {
    // To the kernel, no bytes would mean all that follow.
    if bytes.is_empty() {
        return Ok(());
    }
    let (start, len) = (bytes.start as i64, (bytes.end - bytes.start) as i64);
    // SAFETY: the call takes only numbers, and the descriptor is open.
    match Errno::result(unsafe { libc::sync_file_range(file.as_raw_fd(), start, len, flags) }) {
        // Some sandboxes lack or forbid the call, and a sync then does all the work.
        Ok(_) | Err(Errno::ENOSYS | Errno::EPERM | Errno::EINVAL) => Ok(()),
        Err(cause) => Err(cause.into()),
    }
}
