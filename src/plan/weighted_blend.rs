//! Our own blend: a mixture for each run of draws between two changes of weights.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use super::stages::ResolvedStages;
use super::timeline::Timeline;
use crate::base::threads::lock;
use crate::order::Mixture;

/// A mixture takes about 100 bytes a source. Those of the first segments are kept, up to this many
/// sources in all, which is every one of an ordinary plan. The others are made when they are used.
const MOST_SOURCES_KEPT: usize = 1 << 16;
/// Of those. Threads that read ahead may be in a later stage than the caller.
const RECENT_MIXTURES: usize = 8;

#[derive(Debug)]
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
    pub fn new(stages: &ResolvedStages, timeline: &Timeline) -> Self {
        let mut blend = Self { segments: Vec::new(), recent: Mutex::default() };
        for stage in stages.reweighted().filter(|stage| !stage.weights.is_empty()) {
            let weights = Arc::clone(&stage.weights);
            let (first_draw, drawn_before) = if blend.segments.is_empty() {
                (0, vec![0; weights.len()])
            } else {
                let first_draw = timeline.draws(stage.from_step).start;
                (first_draw, blend.counts(first_draw))
            };
            let is_kept = blend.segments.len() * weights.len() < MOST_SOURCES_KEPT;
            let kept_mixture = is_kept.then(|| Mixture::new(&weights));
            blend.segments.push(WeightSegment { first_draw, weights, kept_mixture, drawn_before });
        }
        blend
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
                for (source, count) in counts.iter_mut().enumerate() {
                    *count += mixture.count(source, draws - segment.first_draw);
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
