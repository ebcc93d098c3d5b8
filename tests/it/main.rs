//! The integration tests, as one program so that it is linked once. They make their own data.
//!
//! `slurm` and `conformance` need things that a checkout does not have, so they run only when asked
//! for with `--ignored`, as CI does.

#![cfg_attr(not(feature = "mpi"), allow(dead_code))]

mod command_line;
mod conformance;
mod data;
mod examples;
mod files_under_stress;
mod library;
mod mutations;
mod resume;
mod support;
mod verify;

#[cfg(feature = "mpi")]
mod mpirun {
    mod bad_input;
    mod exactness;
    mod faults;
    mod preemption;
}
#[cfg(feature = "mpi")]
mod slurm;
