//! From a draw to its source, and to which of that source's draws it is.

use std::sync::Arc;

use super::weighted_blend::WeightedBlend;
use crate::base::table::SharedSlice;

#[derive(Clone, Debug)]
pub enum Blend {
    /// By weight.
    Weighted(Arc<WeightedBlend>),
    /// Each source in turn, from its first draw in this list to the next one's.
    InTurn(Vec<u64>),
    Listed(ListedBlend),
}

/// As tables say, which are empty until they have been built.
#[derive(Clone, Debug)]
pub struct ListedBlend {
    pub source_count: usize,
    /// Each draw's source.
    pub sources: SharedSlice<u16>,
    /// Which of that source's draws it is.
    pub nths: SharedSlice<u32>,
}

impl Blend {
    /// `lens` has the draws of each source.
    pub fn in_turn(lens: impl Iterator<Item = u64>) -> Self {
        let mut firsts = vec![0u64];
        for len in lens {
            firsts.push(firsts[firsts.len() - 1].saturating_add(len));
        }
        Self::InTurn(firsts)
    }

    pub fn source_of(&self, draw: u128) -> (usize, u128) {
        match self {
            Self::Weighted(blend) => blend.source_of(draw),
            Self::InTurn(firsts) => {
                let source = firsts.partition_point(|&first| u128::from(first) <= draw) - 1;
                (source, draw - u128::from(firsts[source]))
            }
            Self::Listed(listed) => {
                (listed.sources[draw as usize].into(), listed.nths[draw as usize].into())
            }
        }
    }

    /// How many of the first `draws` come from each source.
    pub fn counts(&self, draws: u128) -> Vec<u128> {
        match self {
            Self::Weighted(blend) => blend.counts(draws),
            Self::InTurn(firsts) => {
                let count = |turn: &[u64]| draws.min(turn[1].into()).saturating_sub(turn[0].into());
                firsts.windows(2).map(count).collect()
            }
            Self::Listed(listed) => listed.counts(draws),
        }
    }

    /// The inverse of [`source_of`](Self::source_of), or `None` if the source never gets there.
    pub fn draw_of(&self, source: usize, nth: u128) -> Option<u128> {
        match self {
            Self::Weighted(blend) => blend.draw_of(source, nth),
            Self::InTurn(firsts) => {
                let draw = u128::from(firsts[source]) + nth;
                (draw < firsts[source + 1].into()).then_some(draw)
            }
            Self::Listed(listed) => listed.draw_of(source, nth),
        }
    }
}

impl ListedBlend {
    /// A source's last draw says how many it has had, so the search goes back only as far as those.
    fn counts(&self, draws: u128) -> Vec<u128> {
        let mut counts = vec![0; self.source_count];
        let mut unseen = self.source_count;
        for draw in (0..self.sources.len().min(draws as usize)).rev() {
            let count = &mut counts[usize::from(self.sources[draw])];
            if *count == 0 {
                *count = u128::from(self.nths[draw]) + 1;
                unseen -= 1;
            }
            if unseen == 0 {
                break;
            }
        }
        counts
    }

    /// A source's draws rise through the table. So the table can be halved, by looking at the first
    /// of them from its middle on.
    fn draw_of(&self, source: usize, nth: u128) -> Option<u128> {
        let sources: &[u16] = &self.sources;
        let nths: &[u32] = &self.nths;
        let mut draws = 0..sources.len();
        while !draws.is_empty() {
            let middle = draws.start.midpoint(draws.end);
            match (middle..draws.end).find(|&draw| usize::from(sources[draw]) == source) {
                Some(draw) if u128::from(nths[draw]) == nth => return Some(draw as u128),
                Some(draw) if u128::from(nths[draw]) < nth => draws.start = draw + 1,
                _ => draws.end = middle,
            }
        }
        None
    }
}
