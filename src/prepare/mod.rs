//! Text to tokens, once: JSON, Parquet, Arrow and plain text, through a Hugging Face tokenizer.
//!
//! Text becomes a Megatron pair. Conversations, prompts with responses, and chosen with rejected
//! responses become datatrove's files, which have a loss mask. The bytes depend on neither ranks
//! nor threads.
//!
//! This needs the `prepare` feature, which is on by default. Without it, these functions give an
//! error that says so.

#![cfg_attr(not(feature = "prepare"), allow(dead_code))]

#[cfg(not(feature = "prepare"))]
mod absent;
mod api;
#[cfg(feature = "prepare")]
mod chat;
#[cfg(feature = "prepare")]
mod input;
#[cfg(feature = "prepare")]
mod output;
mod provenance;
mod request;
#[cfg(feature = "prepare")]
mod run;
mod statistics;
mod syntax;
#[cfg(all(test, feature = "prepare"))]
mod tests;
#[cfg(feature = "prepare")]
mod tokenizer;

#[cfg(not(feature = "prepare"))]
pub use self::absent::Tokenizer;
#[cfg(not(feature = "prepare"))]
pub(crate) use self::absent::{holds_tokens, read_entries};
pub(crate) use self::api::in_cache;
pub use self::api::prepare;
#[cfg(feature = "prepare")]
pub(crate) use self::input::{holds_tokens, read_entries};
pub use self::provenance::Preparation;
pub(crate) use self::provenance::Provenance;
pub use self::request::{Activity, Report};
pub(crate) use self::statistics::LengthCounts;
pub use self::statistics::{Lengths, Statistics};
pub(crate) use self::syntax::{is_input, is_input_of_folder};
#[cfg(feature = "prepare")]
pub use self::tokenizer::Tokenizer;
