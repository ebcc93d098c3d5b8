//! How ranks talk: a small trait of collectives, and what is built from them.
//!
//! A function that every rank must call says so, and takes a [`Comm`]. Ranks must make such calls
//! in the same order.

mod agreement;
mod collectives;
mod cores;
mod exchange;
mod folder_group;
mod host;
mod host_table;
mod in_process;
mod launcher;
mod long_work;
#[cfg(feature = "mpi")]
mod mpi;
mod process;
mod stop;

pub use self::agreement::{SharedSetting, agree};
pub use self::collectives::{Comm, Pending, Reduce, Solo};
pub(crate) use self::cores::share_of_cores;
pub(crate) use self::exchange::{from_rank, lowest_rank_that};
pub use self::exchange::{from_rank_0, gather, settle};
pub(crate) use self::folder_group::FolderGroup;
pub use self::host::host;
pub(crate) use self::host_table::{build_table, share_table};
pub use self::in_process::InProcess;
pub use self::launcher::Launcher;
pub(crate) use self::long_work::{long_work, long_work_if};
#[cfg(feature = "mpi")]
pub use self::mpi::Mpi;
pub(crate) use self::process::Process;
pub use self::stop::StopVote;
pub use crate::base::progress::Watchdog;
