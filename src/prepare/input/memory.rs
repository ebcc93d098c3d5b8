//! Asking for memory in good time, since a library that fails to get it aborts the process.

use std::hint::black_box;

/// Whether this process could have `bytes` more, under its own limits and the host's. No page is
/// touched, so it costs next to nothing.
pub fn can_allocate(bytes: u64) -> bool {
    let mut room = Vec::<u8>::new();
    let is_granted = usize::try_from(bytes).is_ok_and(|len| room.try_reserve_exact(len).is_ok());
    // Or the compiler may take an allocation that is never used for granted.
    black_box(room);
    is_granted
}
