//! One source's samples: how they are cut, and in what order each pass takes them.

use std::sync::Arc;

use super::packer::Packer;
use super::pass_order::PassOrder;
use crate::catalogue::Source;
use crate::order::peers::Gpt;
use crate::order::{Key, Purpose, Windows};
use crate::settings::{Order, Packing, Settings};

#[derive(Clone, Debug)]
pub struct SourceSampler {
    pub source: Arc<Source>,
    pub packer: Packer,
    pub order: PassOrder,
    /// The groups there are to choose from.
    pub groups: u64,
    /// The groups that a pass takes: all of them, unless validation is capped.
    pub pass_len: u64,
}

impl SourceSampler {
    pub fn training(settings: &Settings, seed: u64, source: &Arc<Source>) -> Self {
        let windows = Windows::new(source.tokens(), settings.seq_length);
        let key = |purpose| Key::new(seed, purpose, &source.name);
        let (packer, samples) = match settings.packing {
            Packing::Windows => (Packer::Windows(windows), windows.whole()),
            Packing::ShuffledDocuments => {
                (Packer::ShuffledDocuments(windows, key(Purpose::DocumentOrder)), windows.whole())
            }
            Packing::Documents => (Packer::documents(settings), source.items()),
        };
        let order = match settings.order {
            Order::Shuffle => PassOrder::Keyed(key(Purpose::TrainingOrder)),
            Order::Sequential => PassOrder::Stored,
            Order::Torch | Order::Megatron => PassOrder::unlisted(),
        };
        let groups = samples / settings.group_size;
        Self { source: Arc::clone(source), packer, order, groups, pass_len: groups }
    }

    /// Megatron shuffles all its epochs together, so they are one pass here.
    pub fn megatron(source: &Arc<Source>, gpt: Gpt) -> Self {
        let packer = Packer::Megatron { gpt, order: Default::default(), cuts: Default::default() };
        let (source, order) = (Arc::clone(source), PassOrder::unlisted());
        Self { source, packer, order, groups: gpt.samples, pass_len: gpt.samples }
    }

    /// One pass in stored order that keeps the short last window; or, when capped, the front of a
    /// shuffle, so that a larger cap only adds samples.
    pub fn validation(settings: &Settings, seed: u64, source: &Arc<Source>) -> Self {
        let windows = Windows::new(source.tokens(), settings.seq_length);
        let (packer, samples) = match settings.packing {
            Packing::Documents => (Packer::documents(settings), source.items()),
            _ => (Packer::Windows(windows), windows.whole() + u64::from(windows.tail() > 0)),
        };
        let groups = samples / settings.group_size;
        let pass_len =
            settings.eval_samples.map_or(groups, |cap| groups.min(cap / settings.group_size));
        let order = match pass_len < groups {
            true => PassOrder::Keyed(Key::new(seed, Purpose::ValidationSubset, &source.name)),
            false => PassOrder::Stored,
        };
        Self { source: Arc::clone(source), packer, order, groups, pass_len }
    }

    /// The pass and the group of the source's `nth` draw.
    pub fn draw(&self, nth: u128) -> (u64, u64) {
        let pass_len = u128::from(self.pass_len);
        // A pass's number only selects a key, so it may wrap.
        let (pass, position) =
            if nth < pass_len { (0, nth) } else { (nth / pass_len, nth % pass_len) };
        (pass as u64, self.order.at(self.groups, pass as u64, position as u64))
    }

    /// The labels after the last full-length window of a pass.
    pub fn tail(&self) -> u64 {
        match &self.packer {
            Packer::Windows(windows) | Packer::ShuffledDocuments(windows, _) => windows.tail(),
            Packer::Megatron { gpt, .. } => gpt.tail,
            Packer::Documents(_) => 0,
        }
    }

    /// Where in the first pass the short last window comes, if it is kept.
    pub fn position_of_short(&self) -> Option<u64> {
        let Packer::Windows(windows) = self.packer else { return None };
        let short = Some(windows.whole()).filter(|&short| short < self.groups)?;
        Some(self.order.positions_of(self.groups, 0, &[short])[0].0)
            .filter(|&at| at < self.pass_len)
    }

    /// The samples in one pass over the tokens, and the draws before any token can come again.
    pub fn coverage(&self, group_size: u64) -> (u64, u64) {
        match &self.packer {
            Packer::Megatron { gpt, .. } => (gpt.samples_per_epoch, gpt.before_repeats()),
            _ => (self.groups * group_size, self.pass_len),
        }
    }
}
