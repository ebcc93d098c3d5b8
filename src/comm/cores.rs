//! How many cores a rank has to itself.

use std::num::NonZero;
use std::thread;

use nix::sched::sched_getaffinity;
use nix::unistd::Pid;
use twox_hash::XxHash3_64;

use super::collectives::Comm;
use super::host::host;
use crate::base::Result;

/// Every rank must call this. Divides the cores that this rank may use among the ranks that were
/// given the same ones, whether the launcher bound them to cores, to sockets or not at all.
pub fn share_of_cores(comm: &dyn Comm) -> Result<usize> {
    let cores = format!("{} {:?}", host(), sched_getaffinity(Pid::from_raw(0)));
    let mine = XxHash3_64::oneshot(cores.as_bytes()).to_le_bytes();
    let all = comm.all_gather(mine.into())?;
    let sharers = all.chunks(mine.len()).filter(|&theirs| theirs == mine).count();
    let usable = thread::available_parallelism().map_or(1, NonZero::get);
    Ok((usable / sharers).max(1))
}
