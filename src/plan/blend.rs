//! From a draw to its source, and to which of that source's draws it is.

use super::stages::ResolvedStages;
use super::timeline::Timeline;
use crate::comm::Section;
use crate::order::{Mixture, peers};

#[derive(Clone, Debug)]
pub enum Blend {
    /// By weight.
    Weighted(Vec<WeightSegment>),
    /// Each source in turn, from its first draw in this list to the next one's.
    InTurn(Vec<u64>),
    /// As Megatron's tables say.
    Megatron { recipe: peers::Blend, len: u64, sources: Section<u16>, nths: Section<u32> },
}

/// The draws from one change of weights to the next.
#[derive(Clone, Debug)]
pub struct WeightSegment {
    first_draw: u128,
    mixture: Mixture,
    /// By source.
    drawn_before: Vec<u128>,
}

impl Blend {
    pub fn weighted(periods: &ResolvedStages, timeline: &Timeline) -> Self {
        let mut eras: Vec<WeightSegment> = Vec::new();
        for period in periods.reweighted().filter(|period| !period.weights.is_empty()) {
            let first_draw = eras.last().map_or(0, |_| timeline.draws(period.from_step).start);
            let before = |source| eras.last().map_or(0, |last| last.count(source, first_draw));
            let drawn_before = (0..period.weights.len()).map(before).collect();
            eras.push(WeightSegment {
                first_draw,
                mixture: Mixture::new(&period.weights),
                drawn_before,
            });
        }
        Self::Weighted(eras)
    }

    pub fn in_turn(lens: impl Iterator<Item = u64>) -> Self {
        let firsts = lens
            .chain([0])
            .scan(0, |sum: &mut u64, len| Some(std::mem::replace(sum, sum.saturating_add(len))));
        Self::InTurn(firsts.collect())
    }

    pub fn source_of(&self, draw: u128) -> (usize, u128) {
        match self {
            Self::Weighted(eras) => {
                let era = era_of(eras, draw);
                let (source, nth) = era.mixture.source_of(draw - era.first_draw);
                (source, era.drawn_before[source] + nth)
            }
            Self::InTurn(firsts) => {
                let source = firsts.partition_point(|&first| u128::from(first) <= draw) - 1;
                (source, draw - u128::from(firsts[source]))
            }
            Self::Megatron { sources, nths, .. } => {
                (sources[draw as usize].into(), nths[draw as usize].into())
            }
        }
    }

    /// How many of the first `draws` come from each source.
    pub fn counts(&self, draws: u128) -> Vec<u128> {
        match self {
            Self::Weighted(eras) if eras.is_empty() => Vec::new(),
            Self::Weighted(eras) => {
                let era = era_of(eras, draws);
                (0..era.drawn_before.len()).map(|source| era.count(source, draws)).collect()
            }
            Self::InTurn(firsts) => {
                let count = |turn: &[u64]| draws.min(turn[1].into()).saturating_sub(turn[0].into());
                firsts.windows(2).map(count).collect()
            }
            Self::Megatron { recipe, sources, .. } => {
                let mut counts = vec![0; recipe.sizes.len()];
                sources
                    .iter()
                    .take(draws as usize)
                    .for_each(|&source| counts[usize::from(source)] += 1);
                counts
            }
        }
    }

    /// The inverse of [`source_of`](Self::source_of), or `None` if the source never gets there.
    pub fn draw_of(&self, source: usize, nth: u128) -> Option<u128> {
        match self {
            Self::Weighted(eras) => {
                let era = &eras[eras.partition_point(|era| era.drawn_before[source] <= nth) - 1];
                era.first_draw
                    .checked_add(era.mixture.draw_of(source, nth - era.drawn_before[source])?)
            }
            Self::InTurn(firsts) => Some(u128::from(firsts[source]) + nth)
                .filter(|&draw| draw < firsts[source + 1].into()),
            Self::Megatron { sources, nths, .. } => {
                // The source's draws rise through the table, so it can be halved, looking at the
                // first of them from each middle on.
                let (sources, nths): (&[u16], &[u32]) = (sources, nths);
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
    }
}

impl WeightSegment {
    fn count(&self, source: usize, draws: u128) -> u128 {
        self.drawn_before[source] + self.mixture.count(source, draws - self.first_draw)
    }
}

fn era_of(eras: &[WeightSegment], draw: u128) -> &WeightSegment {
    &eras[eras.partition_point(|era| era.first_draw <= draw) - 1]
}
