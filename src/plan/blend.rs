//! From a draw to its source, and to which of that source's draws it is.

use super::stages::ResolvedStages;
use super::timeline::Timeline;
use crate::base::table::SharedSlice;
use crate::order::Mixture;

#[derive(Clone, Debug)]
pub enum Blend {
    /// By weight.
    Weighted(Vec<WeightSegment>),
    /// Each source in turn, from its first draw in this list to the next one's.
    InTurn(Vec<u64>),
    Listed(ListedBlend),
}

/// The draws from one change of weights to the next.
#[derive(Clone, Debug)]
pub struct WeightSegment {
    first_draw: u128,
    mixture: Mixture,
    /// By source.
    drawn_before: Vec<u128>,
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
    pub fn weighted(stages: &ResolvedStages, timeline: &Timeline) -> Self {
        let mut segments: Vec<WeightSegment> = Vec::new();
        for stage in stages.reweighted().filter(|stage| !stage.weights.is_empty()) {
            let mixture = Mixture::new(&stage.weights);
            let sources = 0..stage.weights.len();
            segments.push(match segments.last() {
                None => {
                    WeightSegment { first_draw: 0, mixture, drawn_before: vec![0; sources.end] }
                }
                Some(last) => {
                    let first_draw = timeline.draws(stage.from_step).start;
                    let drawn_before =
                        sources.map(|source| last.count(source, first_draw)).collect();
                    WeightSegment { first_draw, mixture, drawn_before }
                }
            });
        }
        Self::Weighted(segments)
    }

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
            Self::Weighted(segments) => {
                let segment = segment_of(segments, draw);
                let (source, nth) = segment.mixture.source_of(draw - segment.first_draw);
                (source, segment.drawn_before[source] + nth)
            }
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
            Self::Weighted(segments) if segments.is_empty() => Vec::new(),
            Self::Weighted(segments) => {
                let segment = segment_of(segments, draws);
                let sources = 0..segment.drawn_before.len();
                sources.map(|source| segment.count(source, draws)).collect()
            }
            Self::InTurn(firsts) => {
                let count = |turn: &[u64]| draws.min(turn[1].into()).saturating_sub(turn[0].into());
                firsts.windows(2).map(count).collect()
            }
            Self::Listed(listed) => {
                let mut counts = vec![0; listed.source_count];
                for &source in listed.sources.iter().take(draws as usize) {
                    counts[usize::from(source)] += 1;
                }
                counts
            }
        }
    }

    /// The inverse of [`source_of`](Self::source_of), or `None` if the source never gets there.
    pub fn draw_of(&self, source: usize, nth: u128) -> Option<u128> {
        match self {
            Self::Weighted(segments) => {
                let begun = segments.partition_point(|segment| segment.drawn_before[source] <= nth);
                let segment = &segments[begun - 1];
                let within = segment.mixture.draw_of(source, nth - segment.drawn_before[source])?;
                segment.first_draw.checked_add(within)
            }
            Self::InTurn(firsts) => {
                let draw = u128::from(firsts[source]) + nth;
                (draw < firsts[source + 1].into()).then_some(draw)
            }
            Self::Listed(listed) => listed.draw_of(source, nth),
        }
    }
}

impl WeightSegment {
    /// How many of the run's first `draws` come from `source`.
    fn count(&self, source: usize, draws: u128) -> u128 {
        self.drawn_before[source] + self.mixture.count(source, draws - self.first_draw)
    }
}

impl ListedBlend {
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

fn segment_of(segments: &[WeightSegment], draw: u128) -> &WeightSegment {
    &segments[segments.partition_point(|segment| segment.first_draw <= draw) - 1]
}
