//! Tokens as integers: their types, converting between those, and finding special ones.

mod dtype;
mod limit;
mod separators;
mod token;
mod widen;

pub use self::dtype::Dtype;
pub use self::limit::TokenLimit;
pub use self::separators::Separators;
pub(crate) use self::token::with_token_type;
pub use self::token::{IGNORE_LABEL, Token};
pub use self::widen::{extremes, first_outside, widen, widen_checked};
