//! A read-only map of a whole file that notices when the file shrinks under it.
//!
//! After a truncation, pages past the new end raise SIGBUS, and the rest of the new last page
//! reads as zeros with no error at all. [`Mapping::read`] catches both: it finishes by looking at
//! the file's last non-zero byte, and [`trap_bus_errors`] turns the signal into a failed read.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering, compiler_fence, fence};

use memmap2::{Advice, Mmap, MmapOptions};
use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

/// No page is smaller, so the file's last page reaches at least this far back.
const SMALLEST_PAGE: usize = 4096;

pub struct Mapping {
    map: Mmap,
    /// The position and value of a byte that any loss of data would zero or take away.
    sentinel: (usize, u8),
    faulted: AtomicBool,
}

thread_local! {
    /// The mapping that this thread is inside `read` of, for the signal handler.
    static READING: Cell<*const Mapping> = const { Cell::new(ptr::null()) };
}

impl Mapping {
    /// Maps the first `len` bytes of `file`. The mapping does not need the descriptor to stay open.
    pub fn new(file: &File, len: usize) -> io::Result<Self> {
        // SAFETY: the map is read-only, and its bytes are only ever copied out as integers, for
        // which every value is valid. Nothing can stop another process from writing to the file;
        // that yields other integers, and a truncation is caught by `read`.
        let map = unsafe { MmapOptions::new().len(len).map(file)? };
        // Rows are hinted one by one, so reading around a fault would only waste the disk.
        let _ = map.advise(Advice::Random);
        let mut mapping = Self { map, sentinel: (0, 0), faulted: AtomicBool::new(false) };
        mapping.sentinel = mapping
            .guarded(|bytes| {
                let last = len.checked_sub(1)?;
                let last_page = last / SMALLEST_PAGE * SMALLEST_PAGE;
                let at = (last_page..len).rfind(|&at| bytes[at] != 0).unwrap_or(last);
                Some((at, bytes[at]))
            })
            .ok_or(io::ErrorKind::InvalidInput)?;
        Ok(mapping)
    }

    /// Passes the file's bytes to `copy`. Gives `None` if what it saw may not have been the file's.
    #[inline(always)]
    pub fn read<T>(&self, copy: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let (at, expected) = self.sentinel;
        let (copied, found) = self.guarded(|bytes| {
            let copied = copy(bytes);
            fence(Ordering::Acquire);
            // SAFETY: the pointer comes from a reference. Volatile, since the file can change.
            (copied, unsafe { ptr::read_volatile(&raw const bytes[at]) })
        });
        (found == expected && !self.faulted.load(Ordering::SeqCst)).then_some(copied)
    }

    /// Where `offset` lies in memory, for [`prefetch`](super::prefetch).
    pub fn address_of(&self, offset: u64) -> *const u8 {
        self.map.as_ptr().wrapping_add(offset as usize)
    }

    /// Asks the kernel to start reading `bytes` from disk.
    pub fn will_need(&self, bytes: Range<u64>) {
        let len = bytes.end - bytes.start;
        let _ = self.map.advise_range(Advice::WillNeed, bytes.start as usize, len as usize);
    }

    #[inline(always)]
    fn guarded<T>(&self, touch: impl FnOnce(&[u8]) -> T) -> T {
        /// Leaves no dangling pointer behind, even if `touch` panics.
        struct Restore(*const Mapping);

        impl Drop for Restore {
            fn drop(&mut self) {
                compiler_fence(Ordering::SeqCst);
                READING.set(self.0);
            }
        }

        let _restore = Restore(READING.replace(self));
        compiler_fence(Ordering::SeqCst);
        touch(&self.map)
    }
}

static PREVIOUS_ACTION: OnceLock<SigAction> = OnceLock::new();

/// Turns the bus error from a mapped shard that shrank, or that the disk failed to deliver, into an
/// [`Error`](crate::Error) that names the file. Without it the process dies of SIGBUS.
///
/// This installs a handler for the whole process, so it is left to the program to call. Bus errors
/// from any other memory go to the handler that was there before.
pub fn trap_bus_errors() {
    PREVIOUS_ACTION.get_or_init(|| {
        let handler = SigHandler::SigAction(on_bus_error);
        let action = SigAction::new(handler, SaFlags::SA_ONSTACK, SigSet::empty());
        // SAFETY: the handler takes no lock and does not allocate.
        unsafe { sigaction(Signal::SIGBUS, &action) }.expect("SIGBUS can be caught")
    });
}

extern "C" fn on_bus_error(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`. `READING` is null or points to a mapping that
    // is borrowed by the code that this signal interrupted.
    let (address, reading) = unsafe { ((*info).si_addr(), READING.get().as_ref()) };
    let ours = reading.filter(|it| it.map.as_ptr_range().contains(&address.cast_const().cast()));
    if let Some(Mapping { map, faulted, .. }) = ours {
        // Set first: from the moment the zeros are there, every reader must distrust them.
        faulted.store(true, Ordering::SeqCst);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED | libc::MAP_NORESERVE;
        let start = map.as_ptr().cast_mut().cast();
        // SAFETY: this puts readable zeros in place of exactly our own mapping, so references into
        // it stay valid, the interrupted copy can finish, and `Mmap` still unmaps the right range.
        if unsafe { libc::mmap(start, map.len(), libc::PROT_READ, flags, -1, 0) } == start {
            return;
        }
    }
    let default = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
    // SAFETY: this puts back a handler that was installed before. Returning repeats the fault.
    let _ = unsafe { sigaction(Signal::SIGBUS, PREVIOUS_ACTION.get().unwrap_or(&default)) };
}
