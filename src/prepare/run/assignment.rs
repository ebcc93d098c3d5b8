//! Which rank tokenizes which chunk.
//!
//! The splits are laid end to end by weight, and the line is cut evenly among the ranks. Those that
//! share a split each read all of it, and tokenize only their own chunks. So many files are each
//! decompressed about once, and a single one still keeps all ranks busy.

use std::ops::Range;

/// One split's place on the line.
#[derive(Clone, Copy)]
pub struct Assignment {
    start: u64,
    weight: u64,
    total_weight: u64,
    ranks: usize,
}

impl Assignment {
    /// One for each of the splits that have these `weights`, which are above 0.
    pub fn all(weights: &[u64], ranks: usize) -> Vec<Self> {
        let total_weight = weights.iter().sum();
        let mut assignments = Vec::new();
        let mut start = 0;
        for &weight in weights {
            assignments.push(Self { start, weight, total_weight, ranks });
            start += weight;
        }
        assignments
    }

    /// Those that read the split.
    pub fn ranks(self) -> Range<usize> {
        self.rank_at(0)..self.rank_at(self.weight - 1) + 1
    }

    /// How many chunks there are is not known, but multiples of the golden ratio spread any number
    /// of them evenly.
    pub fn rank_of(self, chunk: u64) -> usize {
        let fraction = chunk.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.rank_at(((u128::from(fraction) * u128::from(self.weight)) >> 64) as u64)
    }

    fn rank_at(self, offset: u64) -> usize {
        let place = u128::from(self.start + offset);
        (place * self.ranks as u128 / u128::from(self.total_weight)) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_get_even_shares_and_seldom_read_the_same_split() {
        for (weights, ranks) in [(vec![1000], 7), (vec![10; 100], 3), (vec![900, 1, 99], 5)] {
            let mut chunks = vec![0_u64; ranks];
            let mut readings = 0;
            for assignment in Assignment::all(&weights, ranks) {
                readings += assignment.ranks().len();
                for chunk in 0..assignment.weight {
                    let rank = assignment.rank_of(chunk);
                    assert!(assignment.ranks().contains(&rank));
                    chunks[rank] += 1;
                }
            }
            let even_share = 1000 / ranks as u64;
            assert!(chunks.iter().all(|share| share.abs_diff(even_share) <= 3), "{chunks:?}");
            assert!(readings < weights.len() + ranks);
        }
    }
}
