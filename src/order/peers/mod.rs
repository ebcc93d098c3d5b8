//! The exact orders of PyTorch and Megatron. Unlike ours they are sequential, so they need tables.

mod blend;
mod gpt;
mod twister;

pub use self::blend::{Blend, normalised};
pub use self::gpt::Gpt;
pub use self::twister::torch_randperm;

/// Unless told otherwise, Megatron asks each dataset of a blend for this much more than its share.
pub const DEFAULT_SURPLUS: f64 = 0.005;
