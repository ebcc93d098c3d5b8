//! Finding a Hugging Face tokenizer, and using it.

mod continuation;
mod engine;
mod fingerprint;
mod source;
mod spelling;

pub use self::continuation::adds_leading_space;
pub use self::engine::Tokenizer;
pub use self::source::{CONFIGURATION, TokenizerSource};
