//! When workers may leave rows in place, for the caller to copy straight from their maps.
//!
//! That saves a copy. But the caller must never wait for storage, since only a worker's wait can be
//! given up, and the kernel may evict a page that lies unused. So rows are left in place only while
//! the caller comes for them at once. One that pauses has the workers copy for it, in its pauses.

use std::time::{Duration, Instant};

/// How long pages that were brought in are taken to stay.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// After a pause, so that a caller which takes each step in a burst does not seem quick.
const WARY_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Freshness {
    last_stale: Option<Instant>,
}

impl Freshness {
    /// Whether a load that was `handed_out` then may be copied from its maps `now`. It remembers
    /// one that may not.
    pub fn judge(&mut self, handed_out: Instant, now: Instant) -> bool {
        let is_fresh = now < handed_out + FRESH_FOR;
        if !is_fresh {
            self.last_stale = Some(now);
        }
        is_fresh
    }

    /// Whether a load that is handed out `now` is likely to be fresh when it is taken.
    pub fn is_likely(&self, now: Instant) -> bool {
        self.last_stale.is_none_or(|last| now > last + WARY_FOR)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_ends_it_until_the_caller_has_been_quick_for_long() {
        let start = Instant::now();
        let at = |ms| start + Duration::from_millis(ms);
        let mut freshness = Freshness::default();
        assert!(freshness.judge(at(0), at(900)) && freshness.is_likely(at(900)));
        assert!(!freshness.judge(at(0), at(1100)));
        assert!(freshness.judge(at(5000), at(5001)) && !freshness.is_likely(at(5001)));
        assert!(freshness.is_likely(at(12_000)));
    }
}
