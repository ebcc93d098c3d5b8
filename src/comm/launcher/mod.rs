//! What the launcher meant to start, as its environment variables tell it.
//!
//! Variables are inherited, so a process may hold those of several launchers, and of launches that
//! it is no part of. `slurm` sets the stale ones aside, and `detect` chooses among the rest.

mod convention;
mod detect;
mod environment;
mod place;
mod slurm;
#[cfg(test)]
mod tests;

#[cfg(feature = "mpi")]
pub(super) use self::detect::Launchers;
pub use self::place::Launcher;
