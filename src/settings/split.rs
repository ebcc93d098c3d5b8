//! How each shard is cut into training, validation and held-out parts.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};
use serde_untagged::UntaggedEnumVisitor;

use crate::base::{Error, Result};

const EXPECTED: &str = "up to three shares that are not all 0, such as \"99,1\" or \"969,30,1\"";

/// The shares of each shard that go to training, to validation, and to neither.
///
/// ```
/// let mut settings = pretrain_loader::Settings::default();
/// settings.split = Some("969,30,1".parse()?);
/// # Ok::<(), pretrain_loader::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Split([f64; 3]);

impl Split {
    fn new(given: &[f64]) -> Result<Self> {
        let total: f64 = given.iter().sum();
        let valid = given.iter().all(|&share| share >= 0.0) && total > 0.0 && total.is_finite();
        if given.len() > 3 || !valid {
            return Err(Error::settings(format!("expected {EXPECTED}")));
        }
        let mut shares = [0.0; 3];
        shares[..given.len()].copy_from_slice(given);
        Ok(Self(shares))
    }

    pub(crate) fn has_validation(&self) -> bool {
        self.0[1] > 0.0
    }

    /// Where the training and validation parts of `count` items end. The floating-point steps are
    /// Megatron's, so that a job that moves here keeps its validation set.
    pub(crate) fn edges(&self, count: u64) -> [u64; 2] {
        let [train, valid, held_out] = self.0;
        let total = train + valid + held_out;
        let edge_at = |share: f64| ((share * count as f64).round_ties_even() as u64).min(count);
        [edge_at(train / total), edge_at(train / total + valid / total)]
    }
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [train, valid, held_out] = self.0;
        write!(f, "{train},{valid},{held_out}")
    }
}

impl FromStr for Split {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let items = text.split([',', '/', ' ']).filter(|item| !item.is_empty());
        let shares: Result<Vec<f64>, _> = items.map(str::parse).collect();
        let shares = shares.map_err(|_| Error::settings(format!("expected {EXPECTED}")))?;
        Self::new(&shares)
    }
}

impl<'de> Deserialize<'de> for Split {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        UntaggedEnumVisitor::new()
            .expecting(EXPECTED)
            .string(|text| text.parse().map_err(de::Error::custom))
            .seq(|list| {
                let shares: Vec<f64> = list.deserialize()?;
                Self::new(&shares).map_err(de::Error::custom)
            })
            .deserialize(input)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edges(split: &str, count: u64) -> [u64; 2] {
        split.parse::<Split>().unwrap().edges(count)
    }

    #[test]
    fn edges_round_half_to_even() {
        assert_eq!(edges("969,30,1", 1000), [969, 999]);
        assert_eq!(edges("0.9, 0.1", 400), [360, 400]);
        assert_eq!(edges("1,1", 5), [2, 5]);
        assert_eq!(edges("1,1", 7), [4, 7]);
        assert_eq!(edges("100", 7), [7, 7]);
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "0,0", "9,-1", "1,1,1,1", "nan,1", "inf,1", "99;1", "a"] {
            assert!(text.parse::<Split>().is_err(), "{text:?}");
        }
    }
}
