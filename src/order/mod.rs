//! The arithmetic of shuffles, mixtures and packings: integers in, integers out.
//!
//! What these functions return is a stored format, since every checkpoint depends on it. Fixed
//! vectors in the tests pin it, and a change that moves them needs a new [`VERSION`].

mod choice;
mod dispatch;
mod document_shuffle;
mod key;
mod mixture;
pub mod packing;
pub mod peers;
mod permutation;
mod search;
mod selection;
mod shard_index;
mod stream;

pub use self::choice::{Order, RankSplit};
pub use self::dispatch::dispatch;
pub use self::key::{Key, Purpose, mix};
pub use self::mixture::{Mixture, integer_weights, size_factor};
pub use self::permutation::Permutation;
pub use self::selection::Selection;
pub use self::shard_index::ShardIndex;
pub use self::stream::{Cut, Part, TokenSpan, TokenStream, Unit};

/// Saved in every state.
pub const VERSION: u32 = 1;
