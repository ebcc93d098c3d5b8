//! The arithmetic of sample order: integers in, integers out.
//!
//! What these functions return is a stored format, since every checkpoint depends on it. Fixed
//! vectors in the tests pin it, and a change that moves them needs a new [`VERSION`].

mod dispatch;
mod key;
mod mixture;
pub mod peers;
mod permutation;
mod search;
mod shuffled_documents;
mod windows;

pub use self::dispatch::dispatch;
pub use self::key::{Key, Purpose, mix};
pub use self::mixture::{Mixture, integer_weights};
pub use self::permutation::Permutation;
pub use self::search::last_not_above;
pub use self::shuffled_documents::{DocumentIndex, DocumentShuffle};
pub use self::windows::Windows;

/// Saved in every state.
pub const VERSION: u32 = 1;
