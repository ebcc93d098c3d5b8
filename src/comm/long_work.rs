//! Work that may take far longer than the timeout, such as fetching or tokenizing.
//!
//! It runs on other threads while the ranks keep meeting. So a rank that has finished can wait for
//! hours, yet a frozen rank, a stalled file or a failure anywhere still ends the job on time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Comm, Reduce, settle};
use crate::base::deadline::{Deadline, catch_panic};
use crate::base::{Error, Result, interrupt};

const LONGEST_ROUND: Duration = Duration::from_millis(100);
/// For cancelled work to remove its files and end its child processes.
const TIME_TO_END: Duration = Duration::from_secs(2);

/// How long work shows that it is alive, and learns that it is no longer wanted.
#[derive(Default)]
pub struct Heartbeat {
    beats: AtomicU64,
    done: AtomicU64,
    is_cancelled: AtomicBool,
    /// Oldest first.
    files: Mutex<Vec<String>>,
}

impl Heartbeat {
    /// Counts `units` of progress, which may be 0. Work that gets an error should return it.
    pub fn beat(&self, units: u64) -> Result<()> {
        self.beats.fetch_add(1, Relaxed);
        self.done.fetch_add(units, Relaxed);
        if self.is_cancelled.load(Relaxed) { Err(Error::job("cancelled")) } else { Ok(()) }
    }

    /// Does `work`, during which a stall is blamed on `file`.
    pub fn on<T>(&self, file: String, work: impl FnOnce() -> T) -> T {
        self.files.lock().push(file.clone());
        let result = work();
        let mut files = self.files.lock();
        let place = files.iter().position(|it| *it == file).expect("pushed above");
        files.remove(place);
        result
    }
}

/// Every rank must call this. Does this rank's `work`, which must beat at least once in each
/// `deadline`, and returns when all ranks are done. `progress` is told the units over all ranks.
/// An error on one rank cancels the others' work, and is an error on all.
pub fn long_work<T: Send + 'static>(
    comm: &dyn Comm,
    deadline: Deadline,
    mut progress: impl FnMut(u64),
    work: impl FnOnce(&Heartbeat) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (heartbeat, (sender, receiver)) =
        (Arc::new(Heartbeat::default()), crossbeam_channel::bounded(1));
    let shared = Arc::clone(&heartbeat);
    thread::spawn(move || sender.send(catch_panic(|| work(&shared))));

    let round = LONGEST_ROUND.min(deadline.0 / 8);
    let (mut result, mut beats, mut silence) = (None, 0, Duration::ZERO);
    let mut meet_until_done = || loop {
        if result.is_none() {
            result = receiver.recv_timeout(round).ok();
            let before = std::mem::replace(&mut beats, heartbeat.beats.load(Relaxed));
            // Counting rounds rather than time keeps a suspended job from seeming stalled.
            silence = if beats == before { silence + round } else { Duration::ZERO };
        }
        if result.is_none() && silence > deadline.0 {
            let file = heartbeat.files.lock().first().cloned().unwrap_or("this rank's work".into());
            result = Some(Err(deadline.missed_on(file)));
        }
        if let Err(interrupted) = interrupt::check() {
            result = Some(Err(interrupted));
        }
        let has_failed = matches!(result, Some(Err(_)));
        let mine =
            vec![result.is_none().into(), has_failed.into(), heartbeat.done.load(Relaxed) as i64];
        let sums = comm.all_reduce(mine, Reduce::Sum)?;
        progress(sums[2] as u64);
        if sums[0] == 0 || sums[1] > 0 {
            return Ok(());
        }
    };
    let met = meet_until_done();
    heartbeat.is_cancelled.store(true, Relaxed);
    let _ = receiver.recv_timeout(TIME_TO_END);
    met?;
    Ok(settle(comm, result.transpose())?.expect("with no failure, all have finished"))
}
