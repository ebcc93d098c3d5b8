//! The exact orders of PyTorch and Megatron. Unlike ours they are sequential, so they need tables.

mod blend;
mod gpt;
mod twister;

pub use self::blend::{Blend, normalised};
pub use self::gpt::Gpt;
pub use self::twister::{numpy_shuffle, torch_randperm};
