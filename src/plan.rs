//! From a step to its samples. A pure function: no ranks, threads or files come into it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::order::{Key, Permutation, Purpose, Windows};
use crate::{Error, Order, Result, Settings};

/// The name of the source that `--data-path` or `--valid-data-path` gives.
pub const SOURCE_NAME: &str = "0";

/// What happens to the samples of a pass that do not fill a whole step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Remainder {
    /// They are left over, and counted.
    Drop,
    /// They make a last, short step.
    Pad,
    /// The next pass fills their step.
    Carry,
}

/// All that decides what each step of training, or of one validation, holds.
#[derive(Clone, Debug)]
pub struct Plan {
    pub windows: Windows,
    pub global_batch_size: u64,
    pub remainder: Remainder,
    pub steps: u64,
    /// The samples there are to choose from.
    pub samples: u64,
    /// The samples that a pass takes: all of them, unless validation is capped.
    pass_len: u64,
    shuffle: Option<Key>,
    seq_length: u64,
}

impl Plan {
    pub fn training(settings: &Settings, seed: u64, tokens: u64) -> Result<Self> {
        let windows = Windows::new(tokens, settings.seq_length);
        let mut plan = Self {
            windows,
            global_batch_size: settings.global_batch_size,
            remainder: match settings.train_iters {
                Some(_) => Remainder::Carry,
                None if settings.no_drop_last => Remainder::Pad,
                None => Remainder::Drop,
            },
            steps: 0,
            samples: windows.whole(),
            pass_len: windows.whole(),
            shuffle: (settings.order == Order::Shuffle)
                .then(|| Key::new(seed, Purpose::TrainingOrder, SOURCE_NAME)),
            seq_length: settings.seq_length as u64,
        };
        if settings.train_iters != Some(0) {
            plan.check_fills_a_step(tokens)?;
        }
        let epochs = settings.epochs.unwrap_or(1);
        let steps = settings.train_iters.or(plan.steps_per_pass().checked_mul(epochs));
        plan.steps = steps.ok_or_else(|| {
            Error::settings(format!("--epochs {epochs} makes more than 2^64 steps; lower it"))
        })?;
        Ok(plan)
    }

    /// One pass in stored order that keeps the short last sample; or, when capped, the front of a
    /// shuffle, so that a larger cap only adds samples.
    pub fn validation(settings: &Settings, seed: u64, tokens: u64) -> Result<Self> {
        let windows = Windows::new(tokens, settings.seq_length);
        let samples = windows.whole() + u64::from(windows.tail() > 0);
        if samples == 0 {
            let advice = match settings.split {
                Some(split) if split.has_validation() => {
                    format!("give it a larger share than --split {split} does")
                }
                _ => "check --valid-data-path".to_owned(),
            };
            return Err(Error::settings(format!(
                "the validation data is empty: it has no targets, since it holds {tokens} tokens \
                 and one target takes 2; {advice}"
            )));
        }
        let pass_len = settings.eval_samples.map_or(samples, |cap| cap.min(samples));
        Ok(Self {
            windows,
            global_batch_size: settings.global_batch_size,
            remainder: Remainder::Pad,
            steps: pass_len.div_ceil(settings.global_batch_size),
            samples,
            pass_len,
            shuffle: (pass_len < samples)
                .then(|| Key::new(seed, Purpose::ValidationSubset, SOURCE_NAME)),
            seq_length: settings.seq_length as u64,
        })
    }

    fn check_fills_a_step(&self, tokens: u64) -> Result<()> {
        let Self { samples, global_batch_size, seq_length, .. } = *self;
        let problem = match self.remainder {
            _ if samples == 0 => format!(
                "the training data is smaller than one step: it has {tokens} tokens, and even one \
                 sample takes {}; lower --seq-length or add data",
                seq_length + 1
            ),
            Remainder::Drop if samples < global_batch_size => format!(
                "the training data is smaller than one step: it has {samples} samples of \
                 {seq_length} tokens, and a step takes {global_batch_size}; lower \
                 --global-batch-size or --seq-length, or pad the step with --no-drop-last"
            ),
            _ => return Ok(()),
        };
        Err(Error::settings(problem))
    }

    fn steps_per_pass(&self) -> u64 {
        match self.remainder {
            Remainder::Pad => self.pass_len.div_ceil(self.global_batch_size),
            Remainder::Drop | Remainder::Carry => self.pass_len / self.global_batch_size,
        }
    }

    /// `None` for an unbroken stream, whose passes do not end with a step.
    pub fn steps_per_epoch(&self) -> Option<u64> {
        (self.remainder != Remainder::Carry).then(|| self.steps_per_pass())
    }

    /// The samples that the ends of epochs drop, over the whole plan.
    pub fn leftover_samples(&self) -> u64 {
        match self.remainder {
            Remainder::Drop => (self.steps / self.steps_per_pass())
                .saturating_mul(self.pass_len % self.global_batch_size),
            Remainder::Pad | Remainder::Carry => 0,
        }
    }

    /// The samples of step `number`, which is below `self.steps`.
    pub fn step(&self, number: u64) -> StepPlan<'_> {
        let size = self.global_batch_size;
        let (pass, first, len) = match self.steps_per_epoch() {
            Some(steps) => {
                let first = number % steps * size;
                (number / steps, first, size.min(self.pass_len - first))
            }
            None => {
                let drawn = u128::from(number) * u128::from(size);
                let pass_len = u128::from(self.pass_len);
                // A pass's number only selects a key, so it may wrap.
                ((drawn / pass_len) as u64, (drawn % pass_len) as u64, size)
            }
        };
        StepPlan { plan: self, pass, first, len, permutation: self.permutation(pass) }
    }

    /// The targets of one whole pass.
    pub fn targets_per_pass(&self) -> u64 {
        self.targets(self.permutation(0).as_ref(), 0..self.pass_len)
    }

    fn permutation(&self, pass: u64) -> Option<Permutation> {
        self.shuffle.map(|key| Permutation::new(self.samples, key.with(pass)))
    }

    /// Only the short last sample has fewer than L targets, so only it has to be found.
    fn targets(&self, permutation: Option<&Permutation>, positions: Range<u64>) -> u64 {
        let short = self.windows.whole();
        let holds_short = short < self.samples
            && positions.contains(&permutation.map_or(short, |order| order.position_of(short)));
        let missing = if holds_short { self.seq_length - self.windows.tail() } else { 0 };
        (positions.end - positions.start) * self.seq_length - missing
    }
}

/// The samples of one step, in slots `0..len`.
pub struct StepPlan<'a> {
    plan: &'a Plan,
    pass: u64,
    /// The position in the pass of slot 0.
    first: u64,
    pub len: u64,
    permutation: Option<Permutation>,
}

impl StepPlan<'_> {
    pub fn sample(&self, slot: u64) -> u64 {
        let at = |order: Option<&Permutation>, position| order.map_or(position, |o| o.at(position));
        let (position, pass_len) = (self.first + slot, self.plan.pass_len);
        if position < pass_len {
            return at(self.permutation.as_ref(), position);
        }
        let later_pass = self.pass.wrapping_add(position / pass_len);
        at(self.plan.permutation(later_pass).as_ref(), position % pass_len)
    }

    pub fn targets(&self) -> u64 {
        self.plan.targets(self.permutation.as_ref(), self.first..self.first + self.len)
    }
}

#[cfg(test)]
mod tests;
