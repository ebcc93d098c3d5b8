//! What only the kernel or the processor can do. All the crate's `unsafe` is here, each piece behind
//! a safe interface.

#![allow(unsafe_code)]

mod bus_error;
mod claim;
mod hints;
#[cfg(feature = "mpi")]
mod in_flight;
mod map_registry;
mod mapping;
mod prefetch;
mod sealed;
mod usage;
#[cfg(feature = "prepare")]
mod writeback;

pub use self::bus_error::trap_bus_errors;
pub use self::claim::Claim;
pub use self::hints::{PageHints, hints_for};
#[cfg(feature = "mpi")]
pub use self::in_flight::InFlight;
pub use self::mapping::Mapping;
pub use self::prefetch::{CACHE_LINE, prefetch, prefetch_all};
pub use self::sealed::SealedFile;
pub use self::usage::{disk_pages_read, mapped_bytes, memory_limit, waits_of_this_thread};
#[cfg(feature = "prepare")]
pub use self::writeback::{start_writeback, wait_for_writeback};
