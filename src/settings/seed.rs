use std::hash::{BuildHasher, RandomState};
use std::str::FromStr;

use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer};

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
        struct NumberOrText;

        impl Visitor<'_> for NumberOrText {
            type Value = Seed;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(EXPECTED)
            }

            fn visit_u64<E: de::Error>(self, seed: u64) -> Result<Seed, E> {
                Ok(Seed::Fixed(seed))
            }

            fn visit_i64<E: de::Error>(self, seed: i64) -> Result<Seed, E> {
                self.visit_str(&seed.to_string())
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Seed, E> {
                text.parse().map_err(E::custom)
            }
        }

        input.deserialize_any(NumberOrText)
    }
}
