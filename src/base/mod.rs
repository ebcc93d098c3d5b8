//! What every layer needs: the error type, token types, deadlines, and the wording of values.

mod error;
pub mod interrupt;
pub mod message;
pub mod printable;
pub mod progress;
pub mod random;
pub mod table;
#[cfg(test)]
pub mod testing;
pub mod text;
pub mod threads;
pub mod tokens;
pub mod url;
pub mod version;

pub use self::error::{Error, ErrorKind, Result};
