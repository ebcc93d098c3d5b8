//! The seed of the sample order.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};
use serde_untagged::UntaggedEnumVisitor;

use crate::base::{Error, Result};

const EXPECTED: &str = "a whole number from 0 up, or \"random\"";

/// Where the sample order's seed comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Seed {
    /// This number.
    Fixed(u64),
    /// Drawn by rank 0 at the first launch, and taken from the saved state after that.
    Random,
}

impl Seed {
    pub(crate) fn draw(self) -> u64 {
        match self {
            Self::Fixed(seed) => seed,
            // 32 bits are easy to type back in, and survive tools that read JSON numbers as floats.
            Self::Random => RandomState::new().hash_one(()) >> 32,
        }
    }
}

impl fmt::Display for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(seed) => seed.fmt(f),
            Self::Random => f.write_str("random"),
        }
    }
}

impl FromStr for Seed {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text == "random" {
            return Ok(Self::Random);
        }
        text.parse().map(Self::Fixed).map_err(|_| Error::settings(format!("expected {EXPECTED}")))
    }
}

impl<'de> Deserialize<'de> for Seed {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let from_text = |text: &str| text.parse().map_err(de::Error::custom);
        UntaggedEnumVisitor::new()
            .expecting(EXPECTED)
            .i128(|number| from_text(&number.to_string()))
            .string(from_text)
            .deserialize(input)
    }
}
