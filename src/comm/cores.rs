//! How many cores a rank has to itself.

use std::num::NonZero;
use std::thread;

use nix::sched::sched_getaffinity;
use nix::unistd::Pid;
use twox_hash::XxHash3_64;

use super::collectives::{Comm, Reduce};
use super::host::host;
use crate::base::Result;
use crate::base::random::random;
use crate::sys::Claim;

/// Every rank must call this. Divides the cores that this rank may use among the ranks that were
/// given the same ones, whether the launcher bound them to cores, to sockets or not at all.
///
/// Those ranks are on one host, so they count each other there: each claims a numbered seat. To
/// gather all ranks' cores instead would cost every rank bytes for every other.
pub fn share_of_cores(comm: &dyn Comm) -> Result<usize> {
    let usable = thread::available_parallelism().map_or(1, NonZero::get);
    if comm.size() == 1 {
        return Ok(usable);
    }
    let job = comm.all_reduce(vec![random() as i64], Reduce::Max)?[0];
    let cores = format!("{job} {} {:?}", host(), sched_getaffinity(Pid::from_raw(0)));
    let cores = XxHash3_64::oneshot(cores.as_bytes());
    // With more ranks than this, each gets one thread anyway.
    let seats = || (0..usable).map(|seat| format!("pretrain_loader/{cores:x}/{seat}"));

    let _own_seat = seats().find_map(|seat| Claim::new(&seat).ok());
    wait_for_all(comm)?;
    let sharers = seats().take_while(|seat| Claim::exists(seat)).count();
    wait_for_all(comm)?;
    Ok(usable / sharers.max(1))
}

fn wait_for_all(comm: &dyn Comm) -> Result<()> {
    comm.all_reduce(vec![0], Reduce::Max).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::comm::{InProcess, Solo};

    #[test]
    fn ranks_with_the_same_cores_divide_them_and_other_jobs_do_not_count() {
        let cores = share_of_cores(&Solo).unwrap();
        thread::scope(|scope| {
            for ranks in [1, 2, 3, 2 * cores + 1] {
                scope.spawn(move || {
                    let shares = InProcess::run(ranks, |comm| share_of_cores(comm).unwrap());
                    assert_eq!(shares, vec![(cores / ranks).max(1); ranks]);
                });
            }
        });
    }
}
