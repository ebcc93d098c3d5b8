//! The arithmetic of sample order: integers in, integers out.
//!
//! What these functions return is a stored format, since every checkpoint depends on it. Fixed
//! vectors in the tests pin it, and a change that moves them needs a new [`VERSION`].

mod key;
mod permutation;
mod windows;

pub use self::key::{Key, Purpose, mix};
pub use self::permutation::Permutation;
pub use self::windows::Windows;

/// Saved in every state.
pub const VERSION: u32 = 1;
