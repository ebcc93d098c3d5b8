//! Which keys of a record hold text, and so what documents it gives.

use std::fmt;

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

/// Beside a `text`, these suggest that it is a prompt and a response run together, or that they
/// hold a mask. Others, such as a `url`, are left out as a matter of course.
const SIGNS_OF_A_MASK: [&str; 17] = [
    "answer",
    "chosen",
    "completion",
    "context",
    "conversation",
    "conversations",
    "input",
    "instruction",
    "labels",
    "loss_mask",
    "messages",
    "output",
    PROMPT,
    "question",
    "rejected",
    "response",
    "system",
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
        let given = field.as_slice();
        let candidates = if given.is_empty() { &KNOWN[..] } else { &[given] };
        let is_found = |key: &&str| found.iter().any(|present| present == key);
        if let Some(keys) = candidates.iter().find(|keys| keys.iter().all(is_found)) {
            return Ok(Self { keys: keys.iter().map(|&key| key.to_owned()).collect() });
        }
        let expected = match field {
            Some(field) => format!("{field:?}"),
            None => r#""text", or "prompt" and "response", or "chosen" and "rejected""#.to_owned(),
        };
        let found = quoted(found);
        Err(format!("found {found}; expected {expected}; name the one with the text in --field"))
    }

    /// Warns if those of the `found` keys that it does not use may matter.
    pub fn warn_of_left_out(&self, mut found: Vec<&str>) {
        found.retain(|key| !self.keys.iter().any(|used| used == key));
        // So that they are among the few that are shown.
        found.sort_by_key(|key| !SIGNS_OF_A_MASK.contains(key));
        if self.is_masked() {
            warn_of("keys that are left out; put any that belong in \"prompt\"", found);
        } else if found.iter().any(|key| SIGNS_OF_A_MASK.contains(key)) {
            let what = "all of \"text\" is trained on, any prompt in it too; for a mask, give the \
                        records a \"prompt\" and a \"response\", or else give --field text. Keys \
                        that are left out";
            warn_of(what, found);
        }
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
        keys => first_few(keys.iter().map(|key| format!("{:?}", format!("{key:.100}")))),
    }
}
