//! One source's samples: how they are cut, and in what order each pass takes them.

use std::sync::Arc;

use super::pass_order::PassOrder;
use super::source::Source;
use crate::order::packing::{Pack, Packer, Packing, Pass};
use crate::order::{Key, Order, Purpose};
use crate::settings::{RowKind, Settings};

#[derive(Clone, Debug)]
pub struct SourceSampler {
    pub source: Arc<Source>,
    pub(super) packer: Packer,
    pub(super) order: PassOrder,
    /// The groups there are to choose from.
    pub(super) groups: u64,
    /// The groups that a pass takes: all of them, unless validation is capped.
    pub pass_len: u64,
    /// The samples that go once through the tokens. A peer's pass may do so several times.
    pub(super) samples_per_epoch: u64,
    /// The draws before any token can come again.
    pub(super) draws_before_repeats: u64,
}

impl SourceSampler {
    /// Under a peer's order it is as stored, until the peer's tables take over.
    pub(super) fn training(
        settings: &Settings,
        rows: RowKind,
        seed: u64,
        source: &Arc<Source>,
    ) -> Self {
        let packer = packer_of(settings, rows, settings.packing, seed, source);
        let groups = packer.samples() / settings.group_size;
        let order = match settings.order {
            Order::Shuffle => {
                PassOrder::Keyed(Key::new(seed, Purpose::TrainingOrder, &source.name))
            }
            _ => PassOrder::Stored,
        };
        Self {
            source: Arc::clone(source),
            packer,
            order,
            groups,
            pass_len: groups,
            samples_per_epoch: groups * settings.group_size,
            draws_before_repeats: groups,
        }
    }

    /// One pass in stored order that keeps the short last window; or, when capped, the front of a
    /// shuffle, so that a larger cap only adds samples.
    pub(super) fn validation(
        settings: &Settings,
        rows: RowKind,
        seed: u64,
        source: &Arc<Source>,
    ) -> Self {
        let packer = packer_of(settings, rows, settings.packing.for_validation(), seed, source);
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
            packer,
            order,
            groups,
            pass_len,
            samples_per_epoch: groups * settings.group_size,
            draws_before_repeats: pass_len,
        }
    }

    /// The pass and the group of the source's `nth` draw.
    pub(super) fn draw(&self, nth: u128) -> (u64, u64) {
        let pass_len = u128::from(self.pass_len);
        // Dividing 128 bits is slow, and most runs never leave their first pass.
        if nth < pass_len {
            return (0, self.order.at(self.groups, 0, nth as u64));
        }
        // A pass's number only selects a key, so it may wrap.
        let pass = (nth / pass_len) as u64;
        (pass, self.order.at(self.groups, pass, (nth % pass_len) as u64))
    }

    pub(super) fn pass<'a, I>(&'a self, number: u64, index: &'a I) -> Pass<'a, I> {
        Pass { stream: &self.source.stream, number, index }
    }

    /// Where in the first pass the short last window comes, if it is kept.
    pub(super) fn position_of_short(&self) -> Option<u64> {
        let short = self.packer.samples();
        if self.packer.tail() == 0 || short >= self.groups {
            return None;
        }
        let position = self.order.positions_of(self.groups, 0, &[short])[0];
        (position < self.pass_len).then_some(position)
    }
}

fn packer_of(
    settings: &Settings,
    rows: RowKind,
    packing: Packing,
    seed: u64,
    source: &Source,
) -> Packer {
    match rows {
        RowKind::Tokens => {
            let key = Key::new(seed, Purpose::DocumentOrder, &source.name);
            Packer::new(packing, &source.stream, settings.seq_length as u64, key)
        }
        RowKind::Records => Packer::of_records(&source.stream),
    }
}
