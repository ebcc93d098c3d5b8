//! Doing work on another thread, and giving it up if it stalls.

use std::fmt::Display;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::Receiver;

use super::{Heartbeat, Watchdog};
use crate::base::threads::catch_panic;
use crate::base::{Error, ErrorKind, Result, interrupt};

/// How long work may show no progress.
#[derive(Clone, Copy, Debug)]
pub struct Deadline(pub Duration);

impl Deadline {
    pub fn watchdog(self) -> Watchdog {
        Watchdog::new(self.0)
    }

    /// The error for work that has stalled on `file`.
    pub fn missed_on(self, file: impl Display) -> Error {
        let problem = format!(
            "{file}: stalled, with no answer for {:.1} s; check the file system, or raise \
             --timeout if it is only slow",
            self.0.as_secs_f64()
        );
        Error::new(ErrorKind::File, problem)
    }

    /// Does `work`, which is a few operations on `file`.
    pub fn run<T: Send + 'static>(
        self,
        file: impl Display,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let file = file.to_string();
        self.watch(move |heartbeat| heartbeat.on(file, work))
    }

    /// Does `work`, for as long as it keeps beating. Where other ranks wait for the result, use
    /// [`long_work`](crate::comm::long_work), which lets them know that it does.
    pub fn watch<T: Send + 'static>(
        self,
        work: impl FnOnce(&Heartbeat) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut watched = Watched::start(self, work)?;
        loop {
            if let Some(result) = watched.poll(Duration::MAX) {
                return result;
            }
        }
    }
}

/// Work that is under way on a thread of its own. Dropping it cancels the work.
pub struct Watched<T> {
    heartbeat: Arc<Heartbeat>,
    result: Receiver<Result<T>>,
    deadline: Deadline,
    watchdog: Watchdog,
}

impl<T: Send + 'static> Watched<T> {
    pub fn start(
        deadline: Deadline,
        work: impl FnOnce(&Heartbeat) -> Result<T> + Send + 'static,
    ) -> Result<Self> {
        let heartbeat = Arc::new(Heartbeat::default());
        let (sender, result) = crossbeam_channel::bounded(1);
        let shared = Arc::clone(&heartbeat);
        thread::Builder::new()
            .spawn(move || drop(sender.send(catch_panic(|| work(&shared)))))
            .map_err(|cause| Error::job(format!("cannot start threads: {cause}")))?;
        Ok(Self { heartbeat, result, deadline, watchdog: deadline.watchdog() })
    }

    /// Waits for at most `time`. Gives the work's result, or the error of a stall or an interrupt;
    /// after that it is not to be called again.
    pub fn poll(&mut self, time: Duration) -> Option<Result<T>> {
        if let Ok(result) = self.result.recv_timeout(time.min(self.watchdog.interval())) {
            return Some(result);
        }
        if self.watchdog.has_stalled(self.heartbeat.beats()) {
            let file = self.heartbeat.oldest_file().unwrap_or("this rank's work".into());
            return Some(Err(self.deadline.missed_on(file)));
        }
        interrupt::check().err().map(Err)
    }

    /// What the work has counted with [`Heartbeat::advance`].
    pub fn units_done(&self) -> u64 {
        self.heartbeat.units_done()
    }

    /// Cancels the work, and gives it up to `time` to end.
    pub fn cancel(self, time: Duration) {
        self.heartbeat.cancel();
        let _ = self.result.recv_timeout(time);
    }
}

impl<T> Drop for Watched<T> {
    fn drop(&mut self) {
        self.heartbeat.cancel();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHORT: Deadline = Deadline(Duration::from_millis(200));
    const AMPLE: Deadline = Deadline(Duration::from_secs(60));

    fn map(
        deadline: Deadline,
        count: usize,
        work: impl Fn(usize) -> Result<usize> + Send + Sync + 'static,
    ) -> Result<Vec<usize>> {
        let items: Vec<_> = (0..count).collect();
        let name = |item: &usize| format!("file {item}");
        deadline.watch(move |heartbeat| heartbeat.map(&items, name, |&item| work(item)))
    }

    #[test]
    fn results_and_errors_come_in_order() {
        assert_eq!(map(AMPLE, 3000, Ok), Ok((0..3000).collect()));
        let fail_from_7 = |item| if item < 7 { Ok(item) } else { Err(Error::job(item)) };
        assert_eq!(map(AMPLE, 3000, fail_from_7), Err(Error::job(7)));
    }

    #[test]
    fn a_stall_names_its_file() {
        let (_release, held) = crossbeam_channel::bounded::<()>(0);
        let stall_on_5 = move |item| {
            if item == 5 {
                let _ = held.recv();
            }
            Ok(item)
        };
        let error = map(Deadline(Duration::from_secs(1)), 40, stall_on_5).unwrap_err();
        assert!(error.to_string().starts_with("file 5: stalled"), "{error}");
    }

    #[test]
    fn a_computation_outlasts_the_deadline() {
        let compute = || thread::sleep(4 * SHORT.0);
        let finished = SHORT.watch(move |heartbeat| {
            heartbeat.while_computing(compute);
            Ok("done")
        });
        assert_eq!(finished, Ok("done"));
    }

    #[test]
    fn a_panic_is_an_error() {
        let error = map(AMPLE, 2, |_| panic!("on purpose")).unwrap_err();
        assert!(error.to_string().contains("panicked"), "{error}");
    }
}
