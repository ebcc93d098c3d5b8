//! Sets of steps, for `--skip-steps` and `--step`.

use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::str::FromStr;

use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::base::{Error, Result};

const EXPECTED: &str = "step numbers and rising ranges, such as 5-7,20";

/// A set of steps, written as `5-7,20`. Ranges include both ends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepSet {
    /// In order, and neither empty nor touching.
    runs: Vec<Range<u64>>,
}

impl StepSet {
    /// Whether `step` is in the set.
    pub fn contains(&self, step: u64) -> bool {
        let runs_before = self.runs.partition_point(|run| run.end <= step);
        self.runs.get(runs_before).is_some_and(|run| run.contains(&step))
    }

    /// The steps, in order.
    pub fn iter(&self) -> impl Iterator<Item = u64> {
        self.runs.iter().cloned().flatten()
    }

    /// How many of the steps in `range` are in the set.
    pub fn count_in(&self, range: Range<u64>) -> u64 {
        let mut count = 0;
        for run in &self.runs {
            let start = run.start.max(range.start);
            let end = run.end.min(range.end);
            count += end.saturating_sub(start);
        }
        count
    }

    /// The first step of the set that is not before `step`, or `u64::MAX`.
    pub(crate) fn first_from(&self, step: u64) -> u64 {
        match self.runs.iter().find(|run| run.end > step) {
            Some(run) => run.start.max(step),
            None => u64::MAX,
        }
    }

    pub(crate) fn union(&self, other: &Self) -> Self {
        Self::of_runs([&self.runs[..], &other.runs].concat())
    }

    /// The runs of `range` that are not in the set.
    pub(crate) fn gaps_in(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        // A gap starts where one run ends, and ends where the next starts.
        let starts = [0].into_iter().chain(self.runs.iter().map(|run| run.end));
        let ends = self.runs.iter().map(|run| run.start).chain([u64::MAX]);
        starts
            .zip(ends)
            .map(move |(start, end)| start.max(range.start)..end.min(range.end))
            .filter(|gap| !gap.is_empty())
    }

    fn of_runs(mut runs: Vec<Range<u64>>) -> Self {
        runs.retain(|run| !run.is_empty());
        runs.sort_by_key(|run| run.start);
        let mut joined: Vec<Range<u64>> = Vec::new();
        for run in runs {
            match joined.last_mut() {
                Some(last) if run.start <= last.end => last.end = last.end.max(run.end),
                _ => joined.push(run),
            }
        }
        Self { runs: joined }
    }
}

impl FromIterator<RangeInclusive<u64>> for StepSet {
    fn from_iter<I: IntoIterator<Item = RangeInclusive<u64>>>(ranges: I) -> Self {
        let runs = ranges.into_iter().map(|range| *range.start()..range.end().saturating_add(1));
        Self::of_runs(runs.collect())
    }
}

impl FromStr for StepSet {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut ranges = Vec::new();
        for item in text.split(',').filter(|item| !item.trim().is_empty()) {
            let Some(range) = parse_range(item) else {
                return Err(Error::settings(format!("found {item:?}; expected {EXPECTED}")));
            };
            ranges.push(range);
        }
        Ok(Self::from_iter(ranges))
    }
}

/// Reads `5-7` or `20`.
fn parse_range(item: &str) -> Option<RangeInclusive<u64>> {
    let (first, last) = item.split_once('-').unwrap_or((item, item));
    let first = first.trim().parse().ok()?;
    let last = last.trim().parse().ok()?;
    (first <= last).then_some(first..=last)
}

impl fmt::Display for StepSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut items = Vec::new();
        for run in &self.runs {
            let last = run.end - 1;
            if last == run.start {
                items.push(last.to_string());
            } else {
                items.push(format!("{}-{last}", run.start));
            }
        }
        f.write_str(&items.join(","))
    }
}

impl Serialize for StepSet {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for StepSet {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        // Not `serde_untagged`, which would lose the line of a bad item in a list of many lines.
        struct TextNumberOrList;

        impl<'de> Visitor<'de> for TextNumberOrList {
            type Value = StepSet;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(EXPECTED)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<StepSet, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_u64<E: de::Error>(self, step: u64) -> Result<StepSet, E> {
                self.visit_str(&step.to_string())
            }

            fn visit_i64<E: de::Error>(self, step: i64) -> Result<StepSet, E> {
                self.visit_str(&step.to_string())
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<StepSet, A::Error> {
                let mut runs = Vec::new();
                while let Some(StepSet { runs: more }) = items.next_element()? {
                    runs.extend(more);
                }
                Ok(StepSet::of_runs(runs))
            }
        }

        input.deserialize_any(TextNumberOrList)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_sorted_and_joined() {
        let set: StepSet = "20, 5-7,8,6-6,0,".parse().unwrap();
        assert_eq!(set.to_string(), "0,5-8,20");
        assert_eq!(set.gaps_in(0..21).collect::<Vec<_>>(), [1..5, 9..20]);
        assert_eq!(set.count_in(6..20), 3);
        assert!(set.contains(8));
        assert!(!set.contains(9));
        for bad in ["7-5", "-1", "1-", "a", "1-2-3", "1.5"] {
            assert!(bad.parse::<StepSet>().is_err(), "{bad}");
        }
    }
}
