//! A deadline for the MPI calls that have no non-blocking form.

use std::time::Duration;
use std::{process, thread};

use crossbeam_channel::RecvTimeoutError;

use crate::base::progress::Watchdog;
use crate::comm::host::host;

/// Runs `call`, and ends the process if that outlasts `timeout`. The launcher then ends the rest.
pub fn exit_if_late<T>(timeout: Duration, rank: usize, phase: &str, call: impl FnOnce() -> T) -> T {
    // Higher ranks wait a little longer, so that thousands do not all say the same.
    let hold_back = Duration::from_millis(500) * (usize::BITS - rank.leading_zeros());
    let (running, done) = crossbeam_channel::bounded::<()>(0);
    thread::scope(|scope| {
        scope.spawn(move || {
            let waited = Watchdog::new(timeout + hold_back).receive(&done, || 0);
            if waited == Err(RecvTimeoutError::Timeout) {
                eprintln!(
                    "[rank {rank}] error: rank {rank} on {} timed out after {} s during MPI's \
                     {phase}, so another rank is stuck or gone; check the job's hosts, or raise \
                     --timeout if they are only slow",
                    host(),
                    timeout.as_secs_f64(),
                );
                process::exit(1);
            }
        });
        // Dropped when the call ends, however it ends, which releases the other thread.
        let _running = running;
        call()
    })
}
