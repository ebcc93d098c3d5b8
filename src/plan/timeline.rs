//! From a step to its draws. A **draw** is one group of samples, usually a single one. Draws are
//! numbered through the whole run, in 128 bits since steps and their sizes each take up to 64.

use std::ops::Range;

use serde::{Deserialize, Serialize};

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

#[derive(Clone, Debug)]
pub enum Timeline {
    /// Passes of `pass_len` draws, each cut into steps of `size`.
    Epochs { size: u64, pass_len: u64, pads: bool },
    /// One unbroken run of draws, in stretches that differ in size.
    Stream(Vec<SizeSegment>),
}

#[derive(Clone, Copy, Debug)]
pub struct SizeSegment {
    from_step: u64,
    first_draw: u128,
    size: u64,
}

impl Timeline {
    /// `sizes` gives the draws in a step from each step on, beginning with step 0.
    pub fn stream(sizes: impl Iterator<Item = (u64, u64)>, first_draw: u64) -> Self {
        let mut stretches: Vec<SizeSegment> = Vec::new();
        for (from_step, size) in sizes {
            let first_draw =
                stretches.last().map_or(first_draw.into(), |it| it.start_of(from_step));
            stretches.push(SizeSegment { from_step, first_draw, size });
        }
        Self::Stream(stretches)
    }

    pub fn remainder(&self) -> Remainder {
        match self {
            Self::Epochs { pads: true, .. } => Remainder::Pad,
            Self::Epochs { pads: false, .. } => Remainder::Drop,
            Self::Stream(_) => Remainder::Carry,
        }
    }

    /// `None` for a stream, whose passes do not end with a step.
    pub fn steps_per_epoch(&self) -> Option<u64> {
        let Self::Epochs { size, pass_len, pads } = *self else { return None };
        Some(if pads { pass_len.div_ceil(size) } else { pass_len / size })
    }

    /// The draws that the ends of epochs drop within the first `steps`.
    pub fn dropped_in(&self, steps: u64) -> u64 {
        let Self::Epochs { size, pass_len, pads: false } = *self else { return 0 };
        (steps / (pass_len / size)).saturating_mul(pass_len % size)
    }

    pub fn draws(&self, step: u64) -> Range<u128> {
        let (first, len) = match *self {
            Self::Epochs { size, pass_len, .. } => {
                let steps = self.steps_per_epoch().expect("these are epochs");
                let within = step % steps * size;
                let first = u128::from(step / steps) * u128::from(pass_len) + u128::from(within);
                (first, size.min(pass_len - within))
            }
            Self::Stream(ref all) => {
                let stretch = all[all.partition_point(|it| it.from_step <= step) - 1];
                (stretch.start_of(step), stretch.size)
            }
        };
        first..first + u128::from(len)
    }

    /// The step that takes `draw`, and its place there; `None` if no step does.
    pub fn step_of(&self, draw: u128) -> Option<(u64, u64)> {
        let (first_step, within, size) = match *self {
            Self::Epochs { size, pass_len, .. } => {
                let (steps, pass_len) = (u128::from(self.steps_per_epoch()?), u128::from(pass_len));
                let within =
                    Some(draw % pass_len).filter(|within| within / u128::from(size) < steps)?;
                (draw / pass_len * steps, within, size)
            }
            Self::Stream(ref all) => {
                let stretch =
                    all[all.partition_point(|it| it.first_draw <= draw).checked_sub(1)?];
                (stretch.from_step.into(), draw - stretch.first_draw, stretch.size)
            }
        };
        let step = (first_step + within / u128::from(size)).try_into().ok()?;
        Some((step, (within % u128::from(size)) as u64))
    }
}

impl SizeSegment {
    fn start_of(&self, step: u64) -> u128 {
        self.first_draw + u128::from(step - self.from_step) * u128::from(self.size)
    }
}
