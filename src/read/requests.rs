//! From some rows to the ranges to ask a store for, with neighbours joined.

use std::ops::Range;

use super::bring_in::Announcement;
use super::guard::ReadGuard;
use super::shard_file::ShardFile;
use crate::base::Result;
use crate::order::TokenSpan;
use crate::storage::{Lease, PinnedFile};

/// So many bytes between two documents of a row cost less than a request does.
const GAP_WITHIN_A_ROW: u64 = 16 << 10;
/// Rows are joined across only this share of their length, so shuffled ones fetch little else.
const ROW_TO_GAP: u64 = 16;
const LONGEST_JOINED: u64 = 4 << 20;

type Ranges = Vec<(ShardFile, Range<u64>)>;

#[derive(Default)]
pub struct Requests(Ranges);

impl Requests {
    pub fn add_row(&mut self, spans: &[TokenSpan], guard: &ReadGuard<'_>) -> Result<()> {
        let mut ranges = Vec::new();
        for span in spans {
            guard.for_each_range(span, |file, bytes| {
                ranges.extend((!bytes.is_empty()).then_some((file, bytes)));
                Ok(())
            })?;
        }
        self.0.extend(joined(ranges, |_| GAP_WITHIN_A_ROW));
        Ok(())
    }

    /// Sends them, and does not wait. The bytes are at hand for as long as the leases live.
    pub fn send(self, guard: &ReadGuard<'_>) -> Result<Vec<Lease>> {
        let mut announcement = Announcement::default();
        let send =
            |(file, bytes)| guard.will_need_bytes(file, bytes, &mut announcement).transpose();
        let leases = self.into_ranges().into_iter().filter_map(send).collect();
        guard.announce(announcement);
        leases
    }

    /// The file and the length of each.
    pub fn sizes<'a>(
        self,
        guard: &'a ReadGuard<'_>,
    ) -> impl Iterator<Item = (&'a PinnedFile, u64)> {
        let ranges = self.into_ranges().into_iter();
        ranges.map(|(file, bytes)| (guard.pinned(file), bytes.end - bytes.start))
    }

    fn into_ranges(self) -> Ranges {
        joined(self.0, |next| (next.end - next.start) / ROW_TO_GAP)
    }
}

fn joined(mut ranges: Ranges, widest_gap_before: impl Fn(&Range<u64>) -> u64) -> Ranges {
    ranges.sort_unstable_by_key(|(file, bytes)| (file.0, bytes.start));
    ranges.dedup_by(|(next_file, next), (file, bytes)| {
        let joins = next_file == file
            && next.start <= bytes.end + widest_gap_before(next)
            && next.end - bytes.start <= LONGEST_JOINED;
        if joins {
            bytes.end = bytes.end.max(next.end);
        }
        joins
    });
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_joined_if_they_are_near_in_one_file_and_not_too_long() {
        let long = 120..LONGEST_JOINED + 100;
        let given = [
            (0, 15..30),
            (1, 30..40),
            (0, 0..20),
            (0, 2..4),
            (0, 40..50),
            (0, 61..120),
            (0, long.clone()),
        ];
        let found = joined(given.map(|(file, bytes)| (ShardFile(file), bytes)).into(), |_| 10);
        let expected = [(0, 0..50), (0, 61..120), (0, long), (1, 30..40)];
        assert_eq!(found, expected.map(|(file, bytes)| (ShardFile(file), bytes)));
    }
}
