//! One source's samples: how they are cut, and in what order each pass takes them.

use std::sync::Arc;

use super::pass_order::PassOrder;
use super::source::Source;
use super::stages::Shape;
use crate::order::packing::{Pack, Packer, Packing, Pass};
use crate::order::{Key, Order, Permutation, Purpose};
use crate::settings::{RowKind, Settings};

/// It serves for as long as the rows keep one length. A pass shuffles windows, and where those are
/// cut into rows, it takes the rows of each in turn.
#[derive(Clone, Debug)]
pub struct SourceSampler {
    pub source: Arc<Source>,
    pub shape: Shape,
    /// Of the rows.
    pub(super) packer: Packer,
    pub(super) order: PassOrder,
    /// The groups of windows there are to choose from.
    pub(super) groups: u64,
    /// Under a `fraction`, those are the first of this shuffle of all the groups.
    share: Option<Permutation>,
    /// The groups that a pass takes: all of them, unless validation is capped.
    pub pass_len: u64,
    /// The windows that go once through the tokens. A peer's pass may do so several times.
    pub(super) samples_per_epoch: u64,
    /// The groups before any token can come again.
    pub(super) draws_before_repeats: u64,
    /// The labels after the last whole window.
    pub(super) tail: u64,
    pub(super) start: Start,
}

/// Where a sampler takes over from the one before it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Start {
    /// The source's draws so far.
    pub draw: u128,
    /// The first pass over windows of this length.
    pub pass: u64,
    /// How far into those passes, in rows of this length.
    row: u128,
    /// The passes that the source gave in windows of other lengths.
    passes_given: f64,
    /// The labels of a window that the change of length leaves out.
    pub leftover: u64,
}

impl SourceSampler {
    /// Under a peer's order it is as stored, until the peer's tables take over.
    pub(super) fn training(run: Run<'_>, source: &Arc<Source>, shape: Shape) -> Self {
        let Run { settings, seed, .. } = run;
        let key = |purpose| Key::new(seed, purpose, &source.name);
        let windows = run.packer(settings.packing, source, shape.window);
        let all = windows.samples() / settings.group_size;
        let fraction = settings.fraction_of(&source.name);
        let groups =
            fraction.map_or(all, |share| ((share * all as f64).round() as u64).max(1).min(all));
        Self {
            source: Arc::clone(source),
            shape,
            order: match settings.order {
                Order::Shuffle => PassOrder::Keyed(key(Purpose::TrainingOrder)),
                _ => PassOrder::Stored,
            },
            groups,
            share: fraction.map(|_| Permutation::new(all, key(Purpose::Fraction))),
            pass_len: groups,
            samples_per_epoch: groups * settings.group_size,
            draws_before_repeats: groups,
            tail: windows.tail(),
            packer: match shape.rows_per_window() {
                1 => windows,
                _ => windows.cut_into(&source.stream, shape.seq_length as u64),
            },
            start: Start::default(),
        }
    }

    /// The one that takes over with rows of another `shape`, once the source has given so many
    /// `draws`.
    pub(super) fn reshaped(&self, run: Run<'_>, shape: Shape, draws: u128) -> Self {
        let row = self.row_of(draws);
        let labels = row * self.shape.seq_length as u128;
        let up_to = |length: usize| (labels.next_multiple_of(length as u128) - labels) as u64;
        let start = if self.has_row_per_document() {
            Start { draw: draws, row, ..self.start }
        } else if shape.window == self.shape.window {
            let row = labels.div_ceil(shape.seq_length as u128);
            Start { draw: draws, row, leftover: up_to(shape.seq_length), ..self.start }
        } else {
            Start {
                draw: draws,
                pass: self.passes_begun(draws) as u64,
                row: 0,
                passes_given: self.start.passes_given + row as f64 / self.rows_per_pass() as f64,
                leftover: up_to(self.shape.window),
            }
        };
        Self { start, ..Self::training(run, &self.source, shape) }
    }

    /// One pass in stored order that keeps the short last window; or, when capped, the front of a
    /// shuffle, so that a larger cap only adds samples.
    pub(super) fn validation(run: Run<'_>, source: &Arc<Source>) -> Self {
        let Run { settings, seed, .. } = run;
        let packing = settings.packing.for_validation();
        let packer = run.packer(packing, source, settings.seq_length);
        let samples = packer.samples() + u64::from(packer.tail() > 0);
        let groups = samples / settings.group_size;
        let cap = settings.eval_samples.map_or(u64::MAX, |samples| samples / settings.group_size);
        let order = if cap < groups {
            PassOrder::Keyed(Key::new(seed, Purpose::ValidationSubset, &source.name))
        } else {
            PassOrder::Stored
        };
        let pass_len = groups.min(cap);
        Self {
            source: Arc::clone(source),
            shape: Shape::uncut(settings.seq_length),
            tail: packer.tail(),
            packer,
            order,
            groups,
            share: None,
            pass_len,
            samples_per_epoch: groups * settings.group_size,
            draws_before_repeats: pass_len,
            start: Start::default(),
        }
    }

    /// The pass and the group of rows of the source's `nth` draw.
    pub(super) fn draw(&self, nth: u128) -> (u64, u64) {
        // Dividing is slow, and most runs neither cut their windows nor leave their first pass.
        let row = self.row_of(nth);
        if self.shape.window == self.shape.seq_length {
            return self.window_at(row);
        }
        let rows = self.shape.rows_per_window();
        let (pass, window) = self.window_at(row / u128::from(rows));
        (pass, window * rows + (row % u128::from(rows)) as u64)
    }

    fn window_at(&self, place: u128) -> (u64, u64) {
        let pass_len = u128::from(self.pass_len);
        let (pass, position) =
            if place < pass_len { (0, place) } else { (place / pass_len, place % pass_len) };
        // A pass's number only selects a key, so it may wrap.
        let pass = self.start.pass.wrapping_add(pass as u64);
        let group = self.order.at(self.groups, pass, position as u64);
        (pass, self.share.as_ref().map_or(group, |share| share.at(group)))
    }

    /// The inverse of [`draw`](Self::draw), for those of some sorted `groups` of rows that this
    /// sampler would come to in that `pass`.
    pub(super) fn draws_of(&self, pass: u64, groups: &[u64]) -> Vec<u128> {
        let Some(passes) = pass.checked_sub(self.start.pass) else { return Vec::new() };
        let rows = self.shape.rows_per_window();
        let mut windows: Vec<_> = groups.iter().map(|group| group / rows).collect();
        windows.dedup();
        let in_share = |window: u64| match &self.share {
            Some(share) => (window < share.len()).then(|| share.position_of(window)),
            None => Some(window),
        };
        let mut places: Vec<_> = windows.into_iter().filter_map(in_share).collect();
        places.retain(|&place| place < self.groups);

        let mut draws = Vec::new();
        for position in self.order.positions_of(self.groups, pass, &places) {
            let place = u128::from(passes) * u128::from(self.pass_len) + u128::from(position);
            let (_, window) = self.window_at(place);
            let first = groups.partition_point(|group| group / rows < window);
            for group in groups[first..].iter().take_while(|&group| group / rows == window) {
                let row = place * u128::from(rows) + u128::from(group % rows);
                draws.extend(row.checked_sub(self.start.row).map(|row| self.start.draw + row));
            }
        }
        draws
    }

    /// The draws after which the source has given so many `passes`.
    pub(super) fn draws_in(&self, passes: f64) -> u128 {
        let rows = (passes - self.start.passes_given) * self.rows_per_pass() as f64;
        self.draw_at(rows.round() as u128)
    }

    /// The source's first draw that can hold a token for a second time, if this sampler gets there.
    pub(super) fn first_repeat(&self) -> u128 {
        let windows = if self.start.pass > 0 { 0 } else { self.draws_before_repeats };
        self.draw_at(u128::from(windows) * u128::from(self.shape.rows_per_window()))
    }

    /// By the source's first so many `draws`.
    pub(super) fn passes_begun(&self, draws: u128) -> u128 {
        u128::from(self.start.pass) + self.row_of(draws).div_ceil(self.rows_per_pass())
    }

    /// How many times so many `samples` go through the source.
    pub(super) fn passes_in(&self, samples: u128) -> f64 {
        samples as f64 / (self.samples_per_epoch * self.shape.rows_per_window()).max(1) as f64
    }

    pub(super) fn pass<'a, I>(&'a self, number: u64, index: &'a I) -> Pass<'a, I> {
        // If documents moved between the windows, a share of the windows would in time hold all.
        let number = if self.share.is_some() { 0 } else { number };
        Pass { stream: &self.source.stream, number, index }
    }

    /// Where in the first pass the short last window comes, if it is kept.
    pub(super) fn position_of_short(&self) -> Option<u64> {
        let short = self.packer.samples();
        if self.tail == 0 || short >= self.groups {
            return None;
        }
        let position = self.order.positions_of(self.groups, 0, &[short])[0];
        (position < self.pass_len).then_some(position)
    }

    pub(super) fn has_row_per_document(&self) -> bool {
        matches!(self.packer, Packer::Documents(_))
    }

    fn rows_per_pass(&self) -> u128 {
        u128::from(self.pass_len.max(1)) * u128::from(self.shape.rows_per_window())
    }

    fn row_of(&self, draw: u128) -> u128 {
        self.start.row + (draw - self.start.draw)
    }

    /// The inverse, or its first draw for a row before its start.
    fn draw_at(&self, row: u128) -> u128 {
        self.start.draw.saturating_add(row.saturating_sub(self.start.row))
    }
}

/// What all of a plan's samplers are made from.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub settings: &'a Settings,
    pub seed: u64,
    /// To ask the settings takes a look at every source.
    rows: RowKind,
}

impl<'a> Run<'a> {
    pub fn new(settings: &'a Settings, seed: u64) -> Self {
        Self { settings, seed, rows: settings.row_kind() }
    }

    fn packer(self, packing: Packing, source: &Source, seq_length: usize) -> Packer {
        match self.rows {
            RowKind::Tokens => {
                let key = Key::new(self.seed, Purpose::DocumentOrder, &source.name);
                Packer::new(packing, &source.stream, seq_length as u64, key)
            }
            RowKind::Records => Packer::of_records(&source.stream),
        }
    }
}
