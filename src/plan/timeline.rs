//! From a step to its draws. A **draw** is one group of samples, usually a single one. Draws are
//! numbered through the whole run, in 128 bits since steps and their sizes each take up to 64.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::stages::ResolvedStages;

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
    /// One unbroken run of draws, in segments that differ in size.
    Stream(Vec<SizeSegment>),
}

/// The steps from one change of size to the next.
#[derive(Clone, Copy, Debug)]
pub struct SizeSegment {
    from_step: u64,
    first_draw: u128,
    size: u64,
}

impl Timeline {
    /// One whose step 0 begins at `first_draw`.
    pub fn stream(stages: &ResolvedStages, group_size: u64, first_draw: u64) -> Self {
        let mut segments: Vec<SizeSegment> = Vec::new();
        for stage in stages.all() {
            let from_step = stage.from_step;
            let first_draw =
                segments.last().map_or(first_draw.into(), |last| last.start_of(from_step));
            segments.push(SizeSegment {
                from_step,
                first_draw,
                size: stage.global_batch_size / group_size,
            });
        }
        Self::Stream(segments)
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
        match *self {
            Self::Epochs { size, pass_len, .. } => {
                let steps = self.steps_per_epoch().expect("these are epochs");
                let within = step % steps * size;
                let first = u128::from(step / steps) * u128::from(pass_len) + u128::from(within);
                first..first + u128::from(size.min(pass_len - within))
            }
            Self::Stream(ref segments) => {
                let begun = segments.partition_point(|segment| segment.from_step <= step);
                let segment = &segments[begun - 1];
                let first = segment.start_of(step);
                first..first + u128::from(segment.size)
            }
        }
    }

    /// The step that takes `draw`, and its place there; `None` if no step does.
    pub fn step_of(&self, draw: u128) -> Option<(u64, u64)> {
        // For a draw that is so far into steps of one `size`, which begin at `first_step`.
        let place = |first_step: u128, within: u128, size: u64| {
            let step = (first_step + within / u128::from(size)).try_into().ok()?;
            Some((step, (within % u128::from(size)) as u64))
        };
        match *self {
            Self::Epochs { size, pass_len, .. } => {
                let steps = u128::from(self.steps_per_epoch()?);
                let epoch = draw / u128::from(pass_len);
                let within = draw % u128::from(pass_len);
                let is_dropped = within / u128::from(size) >= steps;
                if is_dropped { None } else { place(epoch * steps, within, size) }
            }
            Self::Stream(ref segments) => {
                let begun = segments.partition_point(|segment| segment.first_draw <= draw);
                let segment = &segments[begun.checked_sub(1)?];
                place(segment.from_step.into(), draw - segment.first_draw, segment.size)
            }
        }
    }
}

impl SizeSegment {
    fn start_of(&self, step: u64) -> u128 {
        self.first_draw + u128::from(step - self.from_step) * u128::from(self.size)
    }
}
