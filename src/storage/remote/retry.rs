//! Trying again, and sending a second request beside a slow one.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::failure::Failure;
use crate::base::progress::traffic::RETRIES;
use crate::base::random::random;
use crate::base::threads::lock;

/// Each pause is drawn from below a bound, which doubles from the first of these to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(5)];
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// A store that has never answered is more likely misspelled than down.
const PATIENCE_AT_FIRST: Duration = Duration::from_secs(10);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(30);

/// A request is slow once it has taken this many times the mean, and no less than the next.
const SLOW_FACTOR: u32 = 4;
const NEVER_SLOW: Duration = Duration::from_millis(250);
/// A long range has this much more time for each byte, as at 10 MB/s.
const NANOSECONDS_PER_BYTE: u64 = 100;
/// A store that is slow because it is overloaded must not get twice the requests. So a second
/// request has to be earned by this many answers, and only so many can be saved up.
const ANSWERS_PER_HEDGE: u32 = 10;
const MOST_SAVED_HEDGES: u32 = 32;

/// How the requests to one bucket are made.
pub struct Retrier {
    root: String,
    /// A permit for each request that the process may have under way.
    permits: Arc<Semaphore>,
    deadline: Duration,
    has_answered: AtomicBool,
    /// Of the last hundred or so requests that succeeded.
    mean_time: Mutex<Option<Duration>>,
    /// Answers that have not been spent on second requests.
    credit: AtomicU32,
    last_warning: Mutex<Option<Instant>>,
}

impl Retrier {
    pub fn new(root: &str, permits: Arc<Semaphore>, deadline: Duration) -> Self {
        Self {
            root: root.to_owned(),
            permits,
            deadline,
            has_answered: false.into(),
            mean_time: Mutex::default(),
            credit: (MOST_SAVED_HEDGES * ANSWERS_PER_HEDGE).into(),
            last_warning: Mutex::default(),
        }
    }

    /// With the [`patience`](Self::patience) it comes to less than the deadline, so that the job
    /// ends with the store's own error, and not with a bare "no answer".
    pub fn longest_silence(&self) -> Duration {
        self.deadline.mul_f64(0.3).min(LONGEST_SILENCE)
    }

    fn patience(&self) -> Duration {
        let patience = self.deadline.mul_f64(0.6);
        if self.has_answered.load(Relaxed) { patience } else { patience.min(PATIENCE_AT_FIRST) }
    }

    /// Makes the `request`, for about `len` bytes, until it succeeds or there is no hope.
    pub async fn persist<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        len: u64,
        request: impl Fn() -> F,
    ) -> Result<T, Failure> {
        // It is held through the pauses, so a store that throttles is sent less.
        let _permit = self.permits.acquire().await;
        let mut failing_for = Duration::ZERO;
        let mut longest_pause = PAUSES[0];
        loop {
            let started = Instant::now();
            let failure = match self.hedged(len, &request).await {
                Err(failure) if failure.may_pass(self.has_answered.load(Relaxed)) => failure,
                result => return result,
            };
            // Any more than that, and the job was suspended, which is not the store's fault.
            failing_for += started.elapsed().min(self.longest_silence());
            let pause = longest_pause.mul_f64(random() as f64 / u64::MAX as f64);
            if failing_for + pause >= self.patience() {
                return Err(Failure::GaveUp(failing_for, failure.into()));
            }
            if failing_for > PATIENCE_AT_FIRST {
                self.warn(&failure);
            }
            sleep(pause).await;
            failing_for += pause;
            longest_pause = (2 * longest_pause).min(PAUSES[1]).min(self.patience() / 4);
            RETRIES.fetch_add(1, Relaxed);
        }
    }

    /// The first answer, to the `request` or to a second one that is sent if that is slow.
    async fn hedged<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        len: u64,
        request: &impl Fn() -> F,
    ) -> Result<T, Failure> {
        let second = async {
            sleep(self.time_until_slow(len)).await;
            let spend = |credit: u32| credit.checked_sub(ANSWERS_PER_HEDGE);
            while self.credit.fetch_update(Relaxed, Relaxed, spend).is_err() {
                sleep(NEVER_SLOW).await;
            }
            let _permit = self.permits.acquire().await;
            RETRIES.fetch_add(1, Relaxed);
            self.timed(request()).await
        };
        tokio::select! {
            biased;
            answer = self.timed(request()) => answer,
            answer = second => answer,
        }
    }

    fn time_until_slow(&self, len: u64) -> Duration {
        let mean = lock(&self.mean_time).unwrap_or(NEVER_SLOW);
        (SLOW_FACTOR * mean).max(NEVER_SLOW) + Duration::from_nanos(len * NANOSECONDS_PER_BYTE)
    }

    async fn timed<T>(
        &self,
        request: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let started = Instant::now();
        // Thousands of requests wait for a permit, and only those that have one need this room.
        let answer = Box::pin(request).await;
        if matches!(answer, Ok(_) | Err(Failure::Status(..))) {
            self.has_answered.store(true, Relaxed);
        }
        if answer.is_ok() {
            let has_room = |credit: &u32| *credit <= MOST_SAVED_HEDGES * ANSWERS_PER_HEDGE;
            let _ = self
                .credit
                .fetch_update(Relaxed, Relaxed, |credit| Some(credit + 1).filter(has_room));
            let time = started.elapsed().min(self.longest_silence());
            let mut mean = lock(&self.mean_time);
            *mean = Some(mean.map_or(time, |mean| (63 * mean + time) / 64));
        }
        answer
    }

    fn warn(&self, failure: &Failure) {
        let mut last = lock(&self.last_warning);
        if last.is_none_or(|last| last.elapsed() > BETWEEN_WARNINGS) {
            *last = Some(Instant::now());
            let patience = self.patience().as_secs();
            log::warn!("{}: {failure}; trying again for up to {patience} s", self.root);
        }
    }
}
