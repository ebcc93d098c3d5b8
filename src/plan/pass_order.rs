//! The order in which one pass over a source takes its groups.

use crate::base::table::SharedSlice;
use crate::order::{Key, Permutation};

#[derive(Clone, Debug)]
pub enum PassOrder {
    Stored,
    Keyed(Key),
    /// With the passes from `first_pass` on written out one after another.
    Listed {
        first_pass: u64,
        table: SharedSlice<u32>,
    },
}

impl PassOrder {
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

    /// The inverse of [`at`](Self::at): the positions of the `wanted` groups, which are sorted.
    pub fn positions_of(&self, groups: u64, pass: u64, wanted: &[u64]) -> Vec<u64> {
        match self {
            Self::Stored => wanted.to_vec(),
            Self::Keyed(key) => {
                let permutation = Permutation::new(groups, key.with(pass));
                wanted.iter().map(|&group| permutation.position_of(group)).collect()
            }
            Self::Listed { first_pass, table } => {
                let start = pass.wrapping_sub(*first_pass) * groups;
                let listed = &table[start as usize..][..groups as usize];
                let is_wanted = |group: u32| wanted.binary_search(&group.into()).is_ok();
                (0..groups).filter(|&position| is_wanted(listed[position as usize])).collect()
            }
        }
    }
}
