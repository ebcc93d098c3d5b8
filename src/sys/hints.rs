//! Telling the kernel which parts of maps will be read, many at a time.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrayvec::ArrayVec;
use nix::errno::Errno;
use nix::libc;

use super::Mapping;

/// The kernel cuts a longer hint down to the device's read-ahead size, which can be this small.
const LONGEST_HINT: u64 = 128 << 10;
const MOST_AT_ONCE: usize = 64;
/// Stands for the caller's own process, since Linux 6.15.
const PIDFD_SELF: libc::c_int = -10000;

/// Set once `process_madvise` has been refused, as by an older kernel or a container.
static ONE_BY_ONE: AtomicBool = AtomicBool::new(false);

/// Hints that have not been given yet. A system call for each costs a quarter more CPU time for a
/// row that comes from a disk.
#[derive(Default)]
pub struct PageHints(ArrayVec<libc::iovec, MOST_AT_ONCE>);

impl PageHints {
    /// Asks the kernel to start reading `bytes` from disk.
    pub fn add(&mut self, mapping: &Mapping, bytes: Range<u64>) {
        let page = page_size();
        for (start, len) in hints_for(bytes) {
            if self.0.is_full() {
                self.give();
            }
            let into_page = start % page;
            let iov_base = mapping.address_of(start - into_page).cast_mut().cast();
            self.0.push(libc::iovec { iov_base, iov_len: (into_page + len) as usize });
        }
    }

    pub fn give(&mut self) {
        if self.0.len() < 2 || ONE_BY_ONE.load(Relaxed) || !self.give_at_once() {
            for hint in &self.0 {
                // SAFETY: this advice changes no memory, whatever lies at the address by now.
                unsafe { libc::madvise(hint.iov_base, hint.iov_len, libc::MADV_WILLNEED) };
            }
        }
        self.0.clear();
    }

    fn give_at_once(&self) -> bool {
        let (hints, count) = (self.0.as_ptr(), self.0.len());
        // SAFETY: the kernel only reads the `count` hints, and this advice changes no memory.
        let result = unsafe {
            libc::syscall(
                libc::SYS_process_madvise,
                PIDFD_SELF,
                hints,
                count,
                libc::MADV_WILLNEED,
                0,
            )
        };
        // That error only means that a map has gone meanwhile.
        if result < 0 && Errno::last() != Errno::ENOMEM {
            ONE_BY_ONE.store(true, Relaxed);
        }
        result >= 0
    }
}

fn page_size() -> u64 {
    let found = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE);
    found.ok().flatten().expect("every system has one") as u64
}

/// The starts and lengths of the read-ahead hints that together cover `bytes`.
pub fn hints_for(bytes: Range<u64>) -> impl Iterator<Item = (u64, u64)> {
    let end = bytes.end;
    bytes.step_by(LONGEST_HINT as usize).map(move |start| (start, LONGEST_HINT.min(end - start)))
}
