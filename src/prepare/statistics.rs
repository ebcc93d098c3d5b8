//! How much of the data is trained on, and how long its documents are.

use serde::{Deserialize, Serialize};

/// Lengths below this are counted one by one.
const EXACT: u64 = 1 << 16;
/// Longer ones are counted by this many of their leading bits, which is to a thousandth.
const LEADING_BITS: u32 = 11;

/// What to know of some data before choosing a sequence length.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Statistics {
    /// The tokens that no mask keeps from being trained on.
    pub targets: u64,
    /// Their share of all the tokens, from 0 to 1.
    pub target_share: f64,
    /// `None` if nothing says where the documents are.
    pub lengths: Option<Lengths>,
    /// Whether some of these come from a sample of the data.
    pub is_sampled: bool,
}

/// The tokens in a document.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Lengths {
    /// Half of the documents have at most so many.
    pub median: u64,
    /// 99 in 100 have at most so many.
    pub p99: u64,
    /// None has more.
    pub longest: u64,
}

impl Statistics {
    pub(crate) fn new(
        targets: u64,
        tokens: u64,
        lengths: Option<Lengths>,
        is_sampled: bool,
    ) -> Self {
        Self { targets, target_share: targets as f64 / tokens.max(1) as f64, lengths, is_sampled }
    }
}

/// How many documents there are of each length, in a size that ranks can sum.
#[derive(Default)]
pub struct LengthCounts(pub Vec<i64>);

impl LengthCounts {
    pub fn add(&mut self, length: u64) {
        let bucket = bucket_of(length);
        if bucket >= self.0.len() {
            self.0.resize(bucket + 1, 0);
        }
        self.0[bucket] += 1;
    }

    /// `longest` is that of the longest document, exactly.
    pub fn summary(&self, longest: u64) -> Lengths {
        let all: i64 = self.0.iter().sum();
        let percentile = |percent: i64| {
            let mut seen = 0;
            let is_enough = |&count: &i64| {
                seen += count;
                100 * seen >= percent * all
            };
            greatest_in(self.0.iter().position(is_enough).unwrap_or(0)).min(longest)
        };
        Lengths { median: percentile(50), p99: percentile(99), longest }
    }
}

const FIRST_SHIFT: u32 = EXACT.ilog2() + 1 - LEADING_BITS;
const IN_AN_OCTAVE: u64 = 1 << (LEADING_BITS - 1);

fn bucket_of(length: u64) -> usize {
    if length < EXACT {
        return length as usize;
    }
    let octave = length.ilog2() - EXACT.ilog2();
    let within = (length >> (FIRST_SHIFT + octave)) - IN_AN_OCTAVE;
    (EXACT + u64::from(octave) * IN_AN_OCTAVE + within) as usize
}

fn greatest_in(bucket: usize) -> u64 {
    let Some(beyond) = (bucket as u64).checked_sub(EXACT) else { return bucket as u64 };
    let shift = u64::from(FIRST_SHIFT) + beyond / IN_AN_OCTAVE;
    (IN_AN_OCTAVE + beyond % IN_AN_OCTAVE) << shift | ((1 << shift) - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_exact_for_usual_lengths_and_to_a_thousandth_for_others() {
        let of = |scale: u64| {
            let mut counts = LengthCounts::default();
            (1..=200).for_each(|nth| counts.add(nth * scale));
            counts.summary(200 * scale)
        };
        assert_eq!(of(1), Lengths { median: 100, p99: 198, longest: 200 });
        assert_eq!(of(300), Lengths { median: 30_000, p99: 59_400, longest: 60_000 });
        for scale in [656, 12_345, 1 << 40] {
            let Lengths { median, p99, .. } = of(scale);
            assert!((100 * scale..100 * scale + scale / 10).contains(&median));
            assert!((198 * scale..198 * scale + scale / 5).contains(&p99));
        }
    }
}
