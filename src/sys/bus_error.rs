//! The handler for SIGBUS, which is how the kernel says that a mapped page cannot be read.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicI32, AtomicPtr, Ordering::SeqCst};

use nix::errno::Errno;
use nix::libc::{self, siginfo_t};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};
use nix::unistd::gettid;

use super::map_registry::note_fault_at;

/// The handler that ours took the place of. It is leaked, since a signal may be using it.
static PREVIOUS: AtomicPtr<SigHandler> = AtomicPtr::new(ptr::null_mut());
/// The thread that is in that handler on our behalf, or 0.
static PASSING_ON: AtomicI32 = AtomicI32::new(0);

/// Turns the bus error from a mapped shard that shrank, or that the disk failed to deliver, into an
/// [`Error`](crate::Error) that names the file. Without it the process dies of SIGBUS.
///
/// This installs a handler for the whole process, so it is left to the program to call. Bus errors
/// from any other memory go to the handler that was there before. A handler that is installed later
/// must pass the signal on, as Python's `faulthandler` does; or else call this again after it.
/// Such a handler raises the signal itself, so one that the process raises is taken for that, and
/// does not end it.
pub fn trap_bus_errors() {
    let replaced = install(SigHandler::SigAction(on_bus_error));
    if !is_ours(replaced) {
        PREVIOUS.store(Box::into_raw(Box::new(replaced)), SeqCst);
    }
}

extern "C" fn on_bus_error(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let errno = Errno::last_raw();
    // SAFETY: whoever calls a handler that asked for `SA_SIGINFO` passes a valid `siginfo_t`.
    match Cause::of(unsafe { &*info }) {
        Cause::Fault(address) if note_fault_at(address).is_some_and(replace_with_zeros) => {}
        // The handler that we passed it to has passed it back, so there is none left to try.
        _ if PASSING_ON.load(SeqCst) == gettid().as_raw() => die(),
        // A later handler passes a fault on in this way, which loses its address. When we return
        // the fault happens again, and comes straight here.
        Cause::RaisedHere => {}
        Cause::Fault(_) => pass_on(signal, info, context),
        Cause::Sent => {
            pass_on(signal, info, context);
            // Handlers expect a fault that comes again, and many make way for the default then.
            // This one will not come again, and the process has survived it.
            install(SigHandler::SigAction(on_bus_error));
        }
    }
    Errno::set_raw(errno);
}

enum Cause {
    /// An access to this address.
    Fault(usize),
    /// `raise`, in this process.
    RaisedHere,
    /// `kill`, or the like.
    Sent,
}

impl Cause {
    fn of(info: &siginfo_t) -> Self {
        match info.si_code {
            // SAFETY: with these codes, the kernel's own, the field is the faulting address.
            libc::BUS_ADRALN..=libc::BUS_MCEERR_AR => Self::Fault(unsafe { info.si_addr() }.addr()),
            // SAFETY: with this code the field is the sender.
            libc::SI_TKILL if unsafe { info.si_pid() } as u32 == std::process::id() => {
                Self::RaisedHere
            }
            _ => Self::Sent,
        }
    }
}

/// Lets the interrupted copy finish. The map is marked first, so every reader distrusts the zeros.
fn replace_with_zeros(map: Range<usize>) -> bool {
    let start = ptr::without_provenance_mut(map.start);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED | libc::MAP_NORESERVE;
    // SAFETY: the addresses are exactly those of one of our maps. It is still there, since the code
    // that faulted in it has borrowed it. References into it stay readable, and its owner still
    // unmaps the right range.
    unsafe { libc::mmap(start, map.len(), libc::PROT_READ, flags, -1, 0) == start }
}

/// Calls the previous handler, without giving it back its place.
fn pass_on(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: it is null, or points to a value that is never changed or freed.
    let previous = unsafe { PREVIOUS.load(SeqCst).as_ref() };
    PASSING_ON.store(gettid().as_raw(), SeqCst);
    match previous {
        Some(SigHandler::Handler(handler)) => handler(signal),
        Some(SigHandler::SigAction(handler)) => handler(signal, info, context),
        // SAFETY: as in `on_bus_error`.
        Some(SigHandler::SigIgn) if matches!(Cause::of(unsafe { &*info }), Cause::Sent) => {}
        Some(SigHandler::SigIgn | SigHandler::SigDfl) | None => die(),
    }
    PASSING_ON.store(0, SeqCst);
}

/// As if there were no handler.
fn die() {
    install(SigHandler::SigDfl);
    let _ = raise(Signal::SIGBUS);
}

/// Gives the handler that it replaces.
fn install(handler: SigHandler) -> SigHandler {
    // Not deferred, so that a handler that we call can raise the signal and have it delivered.
    let flags = SaFlags::SA_ONSTACK | SaFlags::SA_NODEFER;
    let action = SigAction::new(handler, flags, SigSet::empty());
    // SAFETY: the handler is the default or ours, which uses only atomics and system calls, and
    // whatever handler the program had installed for this same signal.
    unsafe { sigaction(Signal::SIGBUS, &action) }.expect("SIGBUS can be caught").handler()
}

fn is_ours(handler: SigHandler) -> bool {
    let ours: extern "C" fn(_, _, _) = on_bus_error;
    matches!(handler, SigHandler::SigAction(theirs) if ptr::fn_addr_eq(theirs, ours))
}
