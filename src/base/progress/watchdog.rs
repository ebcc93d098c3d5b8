//! The rule by which a wait is given up.

use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, SendTimeoutError, Sender};

use crate::base::interrupt;

/// Tells a wait that is stalled from one that is only long. Every timeout of the loader is one of
/// these, and so can be that of your own [`Comm`](crate::comm::Comm).
///
/// It counts only time in which it is being asked, so a job that is suspended, for however long,
/// loses at most an eighth of the limit.
///
/// ```
/// # use std::time::Duration;
/// let mut watchdog = pretrain_loader::comm::Watchdog::new(Duration::from_millis(20));
/// let bytes_received = 0;
/// while !watchdog.has_stalled(bytes_received) {
///     std::thread::sleep(watchdog.pause());
/// }
/// assert!(watchdog.silence() >= Duration::from_millis(20));
/// ```
#[derive(Debug)]
pub struct Watchdog {
    limit: Duration,
    beats: u64,
    silence: Duration,
    last_look: Instant,
}

impl Watchdog {
    /// One that allows a silence of `limit`, starting now.
    pub fn new(limit: Duration) -> Self {
        Self { limit, beats: 0, silence: Duration::ZERO, last_look: Instant::now() }
    }

    /// Whether `beats` has stood still for the limit. It is any number that changes whenever the
    /// work moves on, or 0 for work that shows nothing until it is done.
    pub fn has_stalled(&mut self, beats: u64) -> bool {
        let now = Instant::now();
        if beats == self.beats {
            // A longer gap means that this process was suspended, which is not the work's fault.
            let longest_gap = (self.limit / 8).max(Duration::from_nanos(1));
            self.silence += (now - self.last_look).min(longest_gap);
        } else {
            self.silence = Duration::ZERO;
        }
        self.beats = beats;
        self.last_look = now;
        self.silence >= self.limit
    }

    /// How long the work has shown no progress.
    pub fn silence(&self) -> Duration {
        self.silence
    }

    /// How long a wait that has to poll should sleep now: little at first, and never over 2 ms.
    pub fn pause(&self) -> Duration {
        (self.silence / 16).min(Duration::from_millis(2))
    }

    /// The longest that a wait which can block should do so between two looks.
    pub(crate) fn interval(&self) -> Duration {
        (self.limit / 16).min(interrupt::longest_wait())
    }

    /// Waits for a message until `beats` stalls. An interrupt ends the wait as if it had.
    pub(crate) fn receive<T>(
        mut self,
        channel: &Receiver<T>,
        beats: impl Fn() -> u64,
    ) -> Result<T, RecvTimeoutError> {
        loop {
            match channel.recv_timeout(self.interval()) {
                Err(RecvTimeoutError::Timeout) => {}
                received => return received,
            }
            if self.gives_up(beats()) {
                return Err(RecvTimeoutError::Timeout);
            }
        }
    }

    /// The same, for room in a channel.
    pub(crate) fn send<T>(
        mut self,
        channel: &Sender<T>,
        mut message: T,
        beats: impl Fn() -> u64,
    ) -> Result<(), SendTimeoutError<T>> {
        loop {
            match channel.send_timeout(message, self.interval()) {
                Err(SendTimeoutError::Timeout(unsent)) if !self.gives_up(beats()) => {
                    message = unsent
                }
                sent => return sent,
            }
        }
    }

    fn gives_up(&mut self, beats: u64) -> bool {
        self.has_stalled(beats) || interrupt::check().is_err()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Duration = Duration::from_secs(80);

    /// Looks as if `seconds` had passed since the last look.
    fn look_after(watchdog: &mut Watchdog, seconds: u64, beats: u64) -> bool {
        watchdog.last_look -= Duration::from_secs(seconds);
        watchdog.has_stalled(beats)
    }

    #[test]
    fn only_an_unbroken_silence_is_a_stall() {
        let mut watchdog = Watchdog::new(LIMIT);
        for beats in 1..5 {
            for _ in 0..8 {
                assert!(!look_after(&mut watchdog, 10, beats));
            }
        }
        assert!(look_after(&mut watchdog, 10, 4));
    }

    #[test]
    fn a_suspension_costs_an_eighth() {
        let mut watchdog = Watchdog::new(LIMIT);
        assert!(!look_after(&mut watchdog, 1000, 0));
        assert_eq!(watchdog.silence(), LIMIT / 8);
    }
}
