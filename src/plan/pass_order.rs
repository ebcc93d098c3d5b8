//! The order in which one pass over a source takes its groups.

use crate::comm::Section;
use crate::order::{Key, Permutation};

#[derive(Clone, Debug)]
pub enum PassOrder {
    Stored,
    Keyed(Key),
    /// A peer's, with the passes from `first_pass` on written out one after another.
    Listed {
        first_pass: u64,
        table: Section<u32>,
    },
}

impl PassOrder {
    /// A peer's order, before its table is built.
    pub fn unlisted() -> Self {
        Self::Listed { first_pass: 0, table: Section::default() }
    }

    /// Which of `groups` comes at `position` in the pass.
    pub fn at(&self, groups: u64, pass: u64, position: u64) -> u64 {
        match self {
            Self::Stored => position,
            Self::Keyed(key) => Permutation::new(groups, key.with(pass)).at(position),
            Self::Listed { first_pass, table } => {
                table[(pass.wrapping_sub(*first_pass) * groups + position) as usize].into()
            }
        }
    }

    /// The inverse of [`at`](Self::at) for each of `wanted`, which is sorted, as (position, group).
    pub fn positions_of(&self, groups: u64, pass: u64, wanted: &[u64]) -> Vec<(u64, u64)> {
        match self {
            Self::Stored => wanted.iter().map(|&group| (group, group)).collect(),
            Self::Keyed(key) => {
                let permutation = Permutation::new(groups, key.with(pass));
                wanted.iter().map(|&group| (permutation.position_of(group), group)).collect()
            }
            Self::Listed { first_pass, table } => {
                let listed =
                    &table[(pass.wrapping_sub(*first_pass) * groups) as usize..][..groups as usize];
                let all = (0..).zip(listed.iter().copied().map(u64::from));
                all.filter(|(_, group)| wanted.binary_search(group).is_ok()).collect()
            }
        }
    }
}
