//! Finding a Hugging Face tokenizer, and using it.

mod engine;
mod fingerprint;
mod source;

pub use self::engine::Tokenizer;
pub use self::source::TokenizerSource;
