//! Work that may take far longer than the timeout, such as fetching, scanning or tokenizing.
//!
//! It runs on other threads while the ranks keep meeting. So a rank that has finished can wait for
//! hours, yet a frozen rank, a stalled file or a failure anywhere still ends the job on time.

use std::time::Duration;

use super::collectives::{Comm, Reduce};
use super::exchange::settle;
use crate::base::Result;
use crate::base::progress::{Deadline, Heartbeat, Watched};

const LONGEST_ROUND: Duration = Duration::from_millis(100);
/// For cancelled work to remove its files and end its child processes.
const TIME_TO_END: Duration = Duration::from_secs(2);

/// Every rank must call this. Does this rank's `work`, which must beat at least once in each
/// `deadline`, and returns when all ranks are done. `progress` is told the units over all ranks.
/// An error on one rank cancels the others' work, and is an error on all.
pub fn long_work<T: Send + 'static>(
    comm: &dyn Comm,
    deadline: Deadline,
    progress: impl FnMut(u64),
    work: impl FnOnce(&Heartbeat) -> Result<T> + Send + 'static,
) -> Result<T> {
    let result = meet_until_done(comm, deadline, progress, Some(work))?;
    Ok(result.expect("with no failure, all have finished"))
}

/// Every rank must call this. As [`long_work`], but only the ranks that are `chosen` do the work,
/// and the others wait for them.
pub fn long_work_if<T: Send + 'static>(
    chosen: bool,
    comm: &dyn Comm,
    deadline: Deadline,
    work: impl FnOnce(&Heartbeat) -> Result<T> + Send + 'static,
) -> Result<Option<T>> {
    meet_until_done(comm, deadline, drop, chosen.then_some(work))
}

fn meet_until_done<T: Send + 'static>(
    comm: &dyn Comm,
    deadline: Deadline,
    mut progress: impl FnMut(u64),
    work: Option<impl FnOnce(&Heartbeat) -> Result<T> + Send + 'static>,
) -> Result<Option<T>> {
    let (mut watched, mut result) = match work.map(|work| Watched::start(deadline, work)) {
        Some(Ok(watched)) => (Some(watched), None),
        Some(Err(error)) => (None, Some(Err(error))),
        None => (None, None),
    };
    let failures = loop {
        if let Some(watched) = &mut watched
            && result.is_none()
        {
            result = watched.poll(LONGEST_ROUND);
        }
        let is_busy = watched.is_some() && result.is_none();
        let has_failed = matches!(result, Some(Err(_)));
        let units = watched.as_ref().map_or(0, Watched::units_done);
        let mine = vec![is_busy.into(), has_failed.into(), units as i64];
        match comm.all_reduce(mine, Reduce::Sum).as_deref() {
            Ok(&[busy, failures, units]) => {
                progress(units as u64);
                if busy == 0 || failures > 0 {
                    break Ok(failures);
                }
            }
            Ok(_) => unreachable!("an all-reduce keeps the length"),
            Err(error) => break Err(error.clone()),
        }
    };
    if let Some(watched) = watched {
        watched.cancel(TIME_TO_END);
    }
    if failures? == 0 { result.transpose() } else { settle(comm, result.transpose()) }
}
