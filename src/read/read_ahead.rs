//! Deciding which micro-batches to announce to the kernel.
//!
//! With a cold cache, announcing rows lets the disk fetch many at once, and only those. With a warm
//! one, the system call costs about as much as copying the row. So hints stop when the process has
//! not touched the disk for a while, and start again when it does. (`mincore` would be more direct,
//! but it calls every page resident in a file that the user cannot write to.)
//!
//! The kernel does not count what a network file system reads. So hints are also on whenever rows
//! go by slowly: either the storage is the cause, or they are too rare for their cost to matter.

use std::ops::Range;
use std::time::{Duration, Instant};

use crate::sys::disk_pages_read;

/// For the first micro-batch, which waits while their files are opened, and for large rows.
const FEWEST_ROWS_AHEAD: u64 = 128;
/// With fewer small ones, a fast disk's queue runs dry while rows are being copied.
const MOST_ROWS_AHEAD: u64 = 384;
const BYTES_AHEAD: u64 = 4 << 20;
const ROWS_BETWEEN_LOOKS: u64 = 256;
/// Between two looks. A row or two that miss the cache cost less than hinting all the others.
const PAGES_STILL_QUIET: i64 = 4;
/// In looks. Bounds the time for which a disk that has gone quiet still costs hints.
const MOST_PATIENCE: u64 = 256;

/// A cached row takes less than this, and a nanosecond for each of its bytes.
const SLOW_ROW: Duration = Duration::from_micros(40);

pub struct ReadAhead {
    slow_row: Duration,
    last_look: Instant,
    rows_per_batch: u64,
    rows_ahead: u64,
    /// Micro-batches before this one have been dealt with.
    hinted_until: u64,
    rows_since_look: u64,
    disk_activity: i64,
    quiet_looks: u64,
    /// Hints stop after this many quiet looks. It doubles whenever stopping proves a mistake, as it
    /// does on file systems that do not account for hinted reads.
    patience: u64,
}

impl ReadAhead {
    pub fn new(rows_per_batch: u64, bytes_per_batch: u64) -> Self {
        let bytes_per_row = bytes_per_batch / rows_per_batch;
        Self {
            slow_row: SLOW_ROW + Duration::from_nanos(bytes_per_row),
            last_look: Instant::now(),
            rows_per_batch,
            rows_ahead: (BYTES_AHEAD / bytes_per_row.max(1))
                .clamp(FEWEST_ROWS_AHEAD, MOST_ROWS_AHEAD),
            hinted_until: 0,
            rows_since_look: 0,
            disk_activity: disk_pages_read(),
            quiet_looks: 0,
            patience: 2,
        }
    }

    /// The micro-batches to hint now that `batches` are about to be filled. Threads may ask out of
    /// turn, and then the first to ask hints for the others.
    pub fn before(&mut self, batches: &Range<u64>) -> Range<u64> {
        let start = self.hinted_until;
        let rows_ahead = if start == 0 { FEWEST_ROWS_AHEAD } else { self.rows_ahead };
        let ahead = rows_ahead.div_ceil(self.rows_per_batch);
        if !self.is_on() {
            self.hinted_until = start.max(batches.end);
            return 0..0;
        }
        self.hinted_until = start.max(batches.end.saturating_add(ahead));
        start..self.hinted_until
    }

    /// Only rows that have been read say whether the disk is quiet.
    pub fn after(&mut self, batches: &Range<u64>) {
        self.rows_since_look += (batches.end - batches.start) * self.rows_per_batch;
        if self.rows_since_look >= ROWS_BETWEEN_LOOKS {
            let now = Instant::now();
            let per_row = (now - self.last_look).div_f64(self.rows_since_look as f64);
            self.last_look = now;
            self.look(disk_pages_read(), per_row > self.slow_row);
        }
    }

    fn is_on(&self) -> bool {
        self.quiet_looks < self.patience
    }

    fn look(&mut self, disk_activity: i64, was_slow: bool) {
        let used_disk = disk_activity - self.disk_activity > PAGES_STILL_QUIET;
        if used_disk || was_slow {
            let missed_the_cache = used_disk && !self.is_on();
            // Rows are slow for many reasons, and hints are to blame only if they have just stopped.
            let have_just_stopped = self.quiet_looks == self.patience;
            if missed_the_cache || have_just_stopped {
                self.patience = (self.patience * 2).min(MOST_PATIENCE);
            }
            self.quiet_looks = 0;
        } else {
            self.quiet_looks += 1;
        }
        self.disk_activity = disk_activity;
        self.rows_since_look = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_batch_is_hinted_once_and_well_ahead() {
        let mut ahead = ReadAhead::new(8, 1);
        assert_eq!(ahead.before(&(0..2)), 0..18);
        assert_eq!(ahead.before(&(2..4)), 18..52);
        assert_eq!(ahead.before(&(40..60)), 52..108);
        assert!(ahead.before(&(4..40)).is_empty());
    }

    #[test]
    fn hints_stay_on_however_many_rows_are_begun() {
        let mut ahead = ReadAhead::new(ROWS_BETWEEN_LOOKS, 1);
        assert!((1..100).all(|end| ahead.before(&(end - 1..end)).end > end));
    }

    #[test]
    fn hints_follow_the_disk_and_grow_slower_to_stop() {
        let mut ahead = ReadAhead { disk_activity: 0, ..ReadAhead::new(8, 1) };
        let states = [0, 0, 2, 50, 50, 50, 50, 50].map(|activity| {
            ahead.look(activity, false);
            ahead.is_on()
        });
        assert_eq!(states, [true, false, false, true, true, true, true, false]);
    }

    #[test]
    fn hints_stay_on_while_rows_are_slow_though_no_disk_is_seen() {
        let mut ahead = ReadAhead { disk_activity: 0, ..ReadAhead::new(8, 1) };
        let states = [true, true, true, false, false, false, true, false, false].map(|was_slow| {
            ahead.look(0, was_slow);
            ahead.is_on()
        });
        assert_eq!(states, [true, true, true, true, false, false, true, true, false]);
    }
}
