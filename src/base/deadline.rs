//! File operations with a deadline. A call into a dead file system cannot be interrupted, so it is
//! made on another thread, which can be left behind.

use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};

use super::{Error, ErrorKind, Result, interrupt};
use crate::settings::Settings;

/// Enough to hide the latency of a network file system without flooding its metadata server.
const THREADS: usize = 16;

/// How long one read or write may take.
#[derive(Clone, Copy, Debug)]
pub struct Deadline(pub Duration);

impl Deadline {
    /// Shorter than the ranks' `timeout`, so that the rank that knows the file reports it before
    /// the others report that rank.
    pub fn of(settings: &Settings) -> Result<Self> {
        Ok(Self(settings.checked_timeout()?.mul_f64(0.8)))
    }

    pub fn missed_on(self, file: impl Display) -> Error {
        let problem = format!(
            "{file}: stalled, with no answer for {:.1} s; check the file system, or raise \
             --timeout if it is only slow",
            self.0.as_secs_f64()
        );
        Error::new(ErrorKind::File, problem)
    }

    /// Does `work`, which touches `file`.
    pub fn run<T: Send + 'static>(
        self,
        file: impl Display,
        work: impl Fn() -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        Ok(self.map(1, |_| file.to_string(), move |_| work())?.remove(0))
    }

    /// Does `work` for each of `0..count` in parallel. Gives the results in order, or the first
    /// error in that order. `file` names what an item touches.
    pub fn map<T: Send + 'static>(
        self,
        count: usize,
        file: impl Fn(usize) -> String,
        work: impl Fn(usize) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Vec<T>> {
        let pool = thread_pool(count.min(THREADS))?;
        let work = Arc::new(work);
        let start = |item| {
            let (sender, receiver) = crossbeam_channel::bounded(1);
            let work = Arc::clone(&work);
            pool.spawn_fifo(move || drop(sender.send(catch_panic(|| work(item)))));
            (item, receiver)
        };
        let mut results = Vec::with_capacity(count);
        // In waves, so that an early error does not wait for a million files.
        for first in (0..count).step_by(64 * THREADS) {
            interrupt::check()?;
            let wave: Vec<_> = (first..count).take(64 * THREADS).map(start).collect();
            for (item, receiver) in wave {
                let result =
                    receive_within(&receiver, self.0).map_err(|_| self.missed_on(file(item)));
                results.push(result??);
            }
        }
        Ok(results)
    }
}

/// It has at least one thread.
pub fn thread_pool(threads: usize) -> Result<rayon::ThreadPool> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads.max(1)).build();
    pool.map_err(|cause| Error::job(format!("cannot start threads: {cause}")))
}

/// Waits out `timeout` in parts, so that a job that is suspended, for however long, loses only one.
/// An [interrupt](crate::interrupt) ends the wait as if it had timed out.
pub fn receive_within<T>(channel: &Receiver<T>, timeout: Duration) -> Result<T, RecvTimeoutError> {
    // Reading the clock is a noticeable part of taking a small batch.
    if let Ok(received) = channel.try_recv() {
        return Ok(received);
    }
    let (part, mut left) = (interrupt::longest_wait().min(timeout / 8), timeout);
    loop {
        left = left.saturating_sub(part.max(Duration::from_nanos(1)));
        match channel.recv_timeout(part) {
            Err(RecvTimeoutError::Timeout) if !left.is_zero() && interrupt::check().is_ok() => {}
            received => return received,
        }
    }
}

/// Turns a panic on a worker thread into an error, so that whoever waits for it hears of it.
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        Err(Error::job("a loader thread panicked, as printed above; please report this bug"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_come_in_order_and_the_first_error_wins() {
        let deadline = Deadline(Duration::from_secs(60));
        let name = |item: usize| item.to_string();
        assert_eq!(deadline.map(3000, name, Ok), Ok((0..3000).collect()));
        let failing = |item| if item < 5 { Ok(()) } else { Err(Error::job(item)) };
        assert_eq!(deadline.map(3000, name, failing), Err(Error::job(5)));
    }

    #[test]
    fn a_stall_is_named_and_a_panic_is_an_error() {
        let (_held, never) = crossbeam_channel::bounded::<()>(0);
        let stalled = Deadline(Duration::from_millis(20)).run("a.bin", move || Ok(never.recv()));
        assert!(stalled.unwrap_err().to_string().starts_with("a.bin: stalled"));
        let panicked =
            Deadline(Duration::from_secs(60)).run::<()>("a.bin", || panic!("on purpose"));
        assert!(panicked.unwrap_err().to_string().contains("panicked"));
    }
}
