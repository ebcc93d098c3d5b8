//! Work that may take far longer than the timeout, such as fetching, scanning or tokenizing.
//!
//! It runs on other threads while the ranks keep meeting. So a rank that has finished can wait for
//! hours, yet a frozen rank, a stalled file or a failure anywhere still ends the job on time.

use std::time::Duration;

use super::collectives::{Comm, Reduce};
use super::exchange::settle;
use crate::base::progress::{Deadline, Heartbeat, Watched};
use crate::base::{Result, interrupt};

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
    let mut watched = None;
    let mut result = None;
    match work.map(|work| Watched::start(deadline, work)) {
        Some(Ok(started)) => watched = Some(started),
        Some(Err(error)) => result = Some(Err(error)),
        None => {}
    }
    let has_any_failed = loop {
        if let Some(watched) = &mut watched
            && result.is_none()
        {
            result = watched.poll(LONGEST_ROUND);
        }
        // A rank that only waits for the others must be as easy to interrupt as one at work.
        if let Err(error) = interrupt::check() {
            result = Some(Err(error));
        }
        let mine = Status {
            is_busy: watched.is_some() && result.is_none(),
            has_failed: matches!(result, Some(Err(_))),
            units_done: watched.as_ref().map_or(0, Watched::units_done),
        };
        let all = match mine.over_all_ranks(comm) {
            Ok(all) => all,
            Err(error) => break Err(error),
        };
        progress(all.units_done);
        if all.has_failed || !all.is_busy {
            break Ok(all.has_failed);
        }
    };
    if let Some(watched) = watched {
        watched.cancel(TIME_TO_END);
    }
    if has_any_failed? { settle(comm, result.transpose()) } else { result.transpose() }
}

/// How the work stands, on one rank or on any.
struct Status {
    is_busy: bool,
    has_failed: bool,
    units_done: u64,
}

impl Status {
    /// Every rank must call this.
    fn over_all_ranks(self, comm: &dyn Comm) -> Result<Self> {
        let mine = vec![self.is_busy.into(), self.has_failed.into(), self.units_done as i64];
        let sums = comm.all_reduce(mine, Reduce::Sum)?;
        Ok(Self { is_busy: sums[0] > 0, has_failed: sums[1] > 0, units_done: sums[2] as u64 })
    }
}
