use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::message::name_of;

/// The little-endian integer type in which a file stores its tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Dtype {
    Uint8,
    Int8,
    Uint16,
    Int16,
    Uint32,
    Int32,
    Uint64,
    Int64,
}

impl Dtype {
    /// Bytes in a token.
    pub fn width(self) -> u64 {
        match self {
            Self::Uint8 | Self::Int8 => 1,
            Self::Uint16 | Self::Int16 => 2,
            Self::Uint32 | Self::Int32 => 4,
            Self::Uint64 | Self::Int64 => 8,
        }
    }

    pub(crate) fn of_width(width: u64, is_signed: bool) -> Option<Self> {
        let sign = if is_signed { "" } else { "u" };
        Self::named(&format!("{sign}int{}", width.checked_mul(8)?))
    }

    /// The type that NumPy calls `name`.
    pub(crate) fn named(name: &str) -> Option<Self> {
        serde_plain::from_str(name).ok()
    }

    fn is_signed(self) -> bool {
        matches!(self, Self::Int8 | Self::Int16 | Self::Int32 | Self::Int64)
    }

    /// Whether every value of `other` is one of its own.
    pub(crate) fn contains(self, other: Self) -> bool {
        self == other || self.width() > other.width() && (self.is_signed() || !other.is_signed())
    }

    pub(crate) fn holds(self, token: u32) -> bool {
        u128::from(token) < 1 << (8 * self.width() - u64::from(self.is_signed()))
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&name_of(self))
    }
}
