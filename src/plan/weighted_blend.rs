//! Our own blend: a mixture for each run of draws between two changes of weights.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::base::threads::lock;
use crate::order::Mixture;

/// A mixture takes about 100 bytes a source. The last is kept, and the first up to this many sources
/// in all, which is every one of an ordinary plan. The others are made when they are used.
const MOST_SOURCES_KEPT: usize = 1 << 16;
/// Of those. Threads that read ahead may be in a later stage than the caller.
const RECENT_MIXTURES: usize = 8;

#[derive(Debug, Default)]
pub struct WeightedBlend {
    segments: Vec<WeightSegment>,
    /// Each with the first draw of its segment, latest first.
    recent: Mutex<VecDeque<(u128, Arc<Mixture>)>>,
}

/// The draws from one change of weights to the next.
#[derive(Debug)]
struct WeightSegment {
    first_draw: u128,
    weights: Arc<[u64]>,
    kept_mixture: Option<Mixture>,
    /// By source.
    drawn_before: Vec<u128>,
}

impl WeightedBlend {
    /// Changes the weights from `first_draw` on, which is not before the last change.
    pub fn reweight(&mut self, first_draw: u128, weights: Arc<[u64]>) {
        let mut drawn_before = self.counts(first_draw);
        drawn_before.resize(weights.len(), 0);
        let is_last_kept = self.segments.len() * weights.len() <= MOST_SOURCES_KEPT;
        match self.segments.last_mut() {
            Some(last) if last.first_draw == first_draw => drop(self.segments.pop()),
            Some(last) if !is_last_kept => last.kept_mixture = None,
            _ => {}
        }
        let kept_mixture = Some(Mixture::new(&weights));
        self.segments.push(WeightSegment { first_draw, weights, kept_mixture, drawn_before });
    }

    /// Under the latest weights: the source that is first to have given its `most` draws, and the
    /// draw from which it has.
    pub fn first_to_give(&self, most: &[u128]) -> Option<(u128, usize)> {
        let WeightSegment { first_draw, weights, drawn_before, .. } = self.segments.last()?;
        let has_given =
            |&source: &usize| weights[source] > 0 && drawn_before[source] >= most[source];
        if let Some(source) = (0..most.len()).find(has_given) {
            return Some((*first_draw, source));
        }
        let last_of = |source: usize| (most[source] - drawn_before[source] - 1).try_into().ok();
        let segment = self.segments.last()?;
        let (draw, source) = self.with_mixture(segment, |mixture| mixture.earliest(last_of))?;
        Some((first_draw.checked_add(draw)? + 1, source))
    }

    /// Each run of draws before `end` that has one set of weights, and those weights.
    pub fn weights_before(&self, end: u128) -> impl Iterator<Item = (Range<u128>, &[u64])> {
        let ends = self.segments.iter().skip(1).map(|next| next.first_draw).chain([end]);
        let runs = self.segments.iter().zip(ends);
        runs.map(move |(segment, until)| (segment.first_draw..until.min(end), &*segment.weights))
            .filter(|(draws, _)| !draws.is_empty())
    }

    /// The source of `draw`, and which of that source's draws it is.
    pub fn source_of(&self, draw: u128) -> (usize, u128) {
        let segment = self.segment_of(draw);
        let (source, nth) =
            self.with_mixture(segment, |mixture| mixture.source_of(draw - segment.first_draw));
        (source, segment.drawn_before[source] + nth)
    }

    /// How many of the first `draws` come from each source.
    pub fn counts(&self, draws: u128) -> Vec<u128> {
        if self.segments.is_empty() {
            return Vec::new();
        }
        let segment = self.segment_of(draws);
        let mut counts = segment.drawn_before.clone();
        if draws > segment.first_draw {
            self.with_mixture(segment, |mixture| {
                let within = mixture.counts(draws - segment.first_draw);
                for (count, more) in counts.iter_mut().zip(within) {
                    *count += more;
                }
            });
        }
        counts
    }

    /// The inverse of [`source_of`](Self::source_of), or `None` if the source never gets there.
    pub fn draw_of(&self, source: usize, nth: u128) -> Option<u128> {
        let begun = self.segments.partition_point(|segment| segment.drawn_before[source] <= nth);
        let segment = &self.segments[begun - 1];
        let within = self.with_mixture(segment, |mixture| {
            mixture.draw_of(source, nth - segment.drawn_before[source])
        })?;
        segment.first_draw.checked_add(within)
    }

    fn segment_of(&self, draw: u128) -> &WeightSegment {
        &self.segments[self.segments.partition_point(|segment| segment.first_draw <= draw) - 1]
    }

    fn with_mixture<T>(&self, segment: &WeightSegment, ask: impl FnOnce(&Mixture) -> T) -> T {
        match &segment.kept_mixture {
            Some(mixture) => ask(mixture),
            None => ask(&self.recent_mixture(segment)),
        }
    }

    #[cold]
    fn recent_mixture(&self, segment: &WeightSegment) -> Arc<Mixture> {
        let mut recent = lock(&self.recent);
        if let Some((_, mixture)) = recent.iter().find(|(first, _)| *first == segment.first_draw) {
            return Arc::clone(mixture);
        }
        let mixture = Arc::new(Mixture::new(&segment.weights));
        recent.truncate(RECENT_MIXTURES - 1);
        recent.push_front((segment.first_draw, Arc::clone(&mixture)));
        mixture
    }
}
