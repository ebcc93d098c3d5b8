//! Other names for the keys of a record, for `--keys`.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};
use serde_untagged::UntaggedEnumVisitor;

use crate::base::{Error, Result};

const EXPECTED: &str = "pairs of a key and its name in the data, such as prompt=question";

/// The names that the data has for the keys which a layout expects.
///
/// ```
/// let mut settings = pretrain_loader::Settings::default();
/// settings.keys = Some("prompt=question,response=answer".parse()?);
/// # Ok::<(), pretrain_loader::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyNames(pub(crate) BTreeMap<String, String>);

impl FromStr for KeyNames {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut names = BTreeMap::new();
        for pair in text.split(',') {
            let Some((key, name)) = pair.split_once('=') else {
                return Err(Error::settings(format!("found {pair:?}; expected {EXPECTED}")));
            };
            if names.insert(key.trim().to_owned(), name.trim().to_owned()).is_some() {
                return Err(Error::settings(format!("found {key:?} twice; give it one name")));
            }
        }
        Ok(Self(names))
    }
}

impl fmt::Display for KeyNames {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> = self.0.iter().map(|(key, name)| format!("{key}={name}")).collect();
        f.write_str(&pairs.join(","))
    }
}

impl<'de> Deserialize<'de> for KeyNames {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        UntaggedEnumVisitor::new()
            .expecting(EXPECTED)
            .string(|text| text.parse().map_err(de::Error::custom))
            .map(|table| table.deserialize().map(Self))
            .deserialize(input)
    }
}
