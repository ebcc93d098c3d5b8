//! The integration tests, as one program so that it is linked once. They make their own data.
//!
//! Those that need what a checkout does not have, such as Slurm, an S3 server or the peers' files,
//! run only when asked for with `--ignored`, as CI does.

#![cfg_attr(not(all(feature = "mpi", feature = "object-store")), allow(dead_code))]

mod bench;
mod best_fit;
mod budgets;
mod checkpoint_folders;
mod command_line;
mod conformance;
mod data;
mod data_args;
mod documents;
mod escaping;
mod examples;
mod files_under_stress;
mod format_limits;
mod formats;
mod goldens;
mod groups;
mod in_place;
mod library;
mod long_work;
mod many_ranks;
mod masks;
mod mixtures;
mod mutations;
mod output_dtype;
#[cfg(feature = "mpi")]
mod own_communicator;
mod peer_orders;
mod pipes;
mod plan_files;
#[cfg(feature = "prepare")]
mod prepare;
mod preview;
mod random_plans;
mod random_split;
mod records;
mod released;
mod resume;
mod session;
mod sidecars;
mod slow_mount;
mod steering;
#[cfg(feature = "object-store")]
mod stores;
mod structure;
mod support;
#[cfg(all(feature = "mpi", feature = "prepare"))]
mod surface;
mod too_long;
mod verify;

#[cfg(feature = "mpi")]
mod hosts;
#[cfg(feature = "mpi")]
mod mpirun {
    mod bad_input;
    mod exactness;
    mod faults;
    mod launchers;
    mod preemption;
}
#[cfg(feature = "mpi")]
mod pipe_from_s3;
#[cfg(feature = "mpi")]
mod slurm;
