//! What every layer needs: the error type, token types, deadlines, and the wording of values.

pub mod deadline;
mod error;
pub mod interrupt;
pub mod message;
#[cfg(test)]
pub mod testing;
pub mod text;
pub mod tokens;

pub use self::error::{Error, ErrorKind, Result};
