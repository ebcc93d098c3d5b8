//! Text to tokens, once: JSON, Parquet and plain text, through a Hugging Face tokenizer.
//!
//! Text becomes a Megatron pair. Prompts with responses, and chosen with rejected responses, become
//! datatrove's files, which have a loss mask. The bytes depend on neither ranks nor threads.
//!
//! This needs the `prepare` feature, which is on by default. Without it, these functions give an
//! error that says so.

#![cfg_attr(not(feature = "prepare"), allow(dead_code))]

#[cfg(not(feature = "prepare"))]
mod absent;
mod api;
#[cfg(feature = "prepare")]
mod input;
#[cfg(feature = "prepare")]
mod output;
mod provenance;
mod request;
#[cfg(feature = "prepare")]
mod run;
mod syntax;
#[cfg(all(test, feature = "prepare"))]
mod tests;
#[cfg(feature = "prepare")]
mod tokenizer;

#[cfg(not(feature = "prepare"))]
pub use self::absent::Tokenizer;
pub(crate) use self::api::in_cache;
pub use self::api::prepare;
pub use self::provenance::Preparation;
pub(crate) use self::provenance::Provenance;
pub use self::request::{Activity, Report};
pub(crate) use self::syntax::is_input;
#[cfg(feature = "prepare")]
pub use self::tokenizer::Tokenizer;
