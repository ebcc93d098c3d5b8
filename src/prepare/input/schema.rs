//! Which keys of a record hold text, and so what documents it gives.

use std::fmt;
use std::sync::Once;

use serde::{Deserialize, Serialize};

use crate::base::message::{first_few, warn_of};

pub const PROMPT: &str = "prompt";
pub const MOST_KEYS: usize = 3;

/// Tried in turn. Records with a prompt often have a `text` too, but only they can give a mask.
const KNOWN: [&[&str]; 5] = [
    &[PROMPT, "chosen", "rejected"],
    &["chosen", "rejected"],
    &[PROMPT, "response"],
    &[PROMPT, "completion"],
    &["text"],
];

/// Each key but the prompt gives a document, which begins with the prompt if there is one. The
/// names of cached copies depend on how this is serialized.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema {
    pub keys: Vec<String>,
}

impl Schema {
    pub fn text(field: Option<&str>) -> Self {
        Self { keys: vec![field.unwrap_or("text").to_owned()] }
    }

    /// The schema of a record that has these keys.
    pub fn among(found: &[String], field: Option<&str>) -> Result<Self, String> {
        static WARNED: Once = Once::new();
        let given = field.as_slice();
        let candidates = if given.is_empty() { &KNOWN[..] } else { &[given] };
        let is_found = |key: &&str| found.iter().any(|present| present == key);
        if let Some(keys) = candidates.iter().find(|keys| keys.iter().all(is_found)) {
            let unused = found.iter().filter(|key| keys.len() > 1 && !keys.contains(&key.as_str()));
            WARNED.call_once(|| {
                warn_of("keys that are left out; put any that belong in \"prompt\"", unused)
            });
            return Ok(Self { keys: keys.iter().map(|&key| key.to_owned()).collect() });
        }
        let expected = match field {
            Some(field) => format!("{field:?}"),
            None => r#""text", or "prompt" and "response", or "chosen" and "rejected""#.to_owned(),
        };
        let found = quoted(found);
        Err(format!("found {found}; expected {expected}; name the one with the text in --field"))
    }

    pub fn is_masked(&self) -> bool {
        self.keys.len() > 1
    }

    pub fn has_prompt(&self) -> bool {
        self.is_masked() && self.keys[0] == PROMPT
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&quoted(&self.keys))
    }
}

pub fn quoted(keys: &[String]) -> String {
    match keys {
        [] => "no keys".to_owned(),
        keys => first_few(keys.iter().map(|key| format!("{key:?}"))),
    }
}
