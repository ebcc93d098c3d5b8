//! All the crate's `unsafe`, each piece behind a safe interface.

#![allow(unsafe_code)]

#[cfg(feature = "mpi")]
mod in_flight;
mod mapping;
mod sealed;

#[cfg(feature = "mpi")]
pub use self::in_flight::InFlight;
pub use self::mapping::{Mapping, trap_bus_errors};
pub use self::sealed::{create_sealed, map_sealed};

/// In bytes.
pub const CACHE_LINE: usize = 64;

/// Asks the processor to start loading the cache line at `address`, which may be anything.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE, and a prefetch neither faults nor changes memory.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
