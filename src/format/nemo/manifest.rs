//! The lines of a manifest.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::base::Result;
use crate::base::text::{bad_line, json_hint, replace_non_numbers};
use crate::format::allowance::OVERHEAD;
use crate::storage::Lines;

pub struct Line {
    pub number: u64,
    pub text: String,
    pub audio_filepath: String,
    pub shard_id: Option<u64>,
    /// In seconds.
    pub duration: Option<f64>,
    pub says_to_skip: bool,
}

#[derive(Deserialize)]
struct Fields {
    audio_filepath: String,
    #[serde(default)]
    shard_id: Value,
    #[serde(default)]
    duration: Value,
    #[serde(default, rename = "_skipme")]
    skip: Value,
}

/// Passes `each` the lines that are not blank.
pub fn read_lines(path: &Path, mut each: impl FnMut(Line) -> Result<()>) -> Result<()> {
    let mut lines = Lines::open(path)?;
    while let Some((number, text)) = lines.next()? {
        each(Line::parse(path, number, text.trim())?)?;
    }
    Ok(())
}

impl Line {
    /// It is line `number` of the manifest at `path`.
    pub(super) fn parse(path: &Path, number: u64, text: &str) -> Result<Self> {
        let bad = |found: String, json: &str| {
            let expected =
                r#"expected one JSON object a line, such as {"audio_filepath": "a.wav"}"#;
            bad_line(path, number, format!("{found:.200}{}; {expected}", json_hint(json)))
        };
        if !text.starts_with('{') {
            return Err(bad(format!("found {text:.40}"), text));
        }
        let fields: Fields = serde_json::from_str(text).or_else(|_| {
            // As strings they are still true, and still parse as numbers.
            let json = replace_non_numbers(text, |word| format!("\"{word}\""));
            serde_json::from_str(&json)
                .map_err(|cause| bad(cause.to_string().replace("line 1 ", ""), &json))
        })?;
        let duration = match &fields.duration {
            Value::String(seconds) => seconds.parse().ok(),
            seconds => seconds.as_f64(),
        };
        Ok(Self {
            number,
            text: text.to_owned(),
            audio_filepath: fields.audio_filepath,
            shard_id: fields.shard_id.as_u64(),
            duration,
            says_to_skip: is_truthy(&fields.skip),
        })
    }

    /// About how many bytes it takes to hold it.
    pub fn memory(&self) -> u64 {
        (self.text.len() + self.audio_filepath.len()) as u64 + OVERHEAD
    }

    /// Its own name, and then that without `-subN`, by which later lines use a member again.
    pub fn member_names(&self) -> impl Iterator<Item = String> {
        let name = self.audio_filepath.trim_start_matches("./");
        let shared = name.rsplit_once("-sub").and_then(|(stem, rest)| {
            let suffix = rest.trim_start_matches(|mark: char| mark.is_ascii_digit());
            let is_counter =
                suffix.len() < rest.len() && (suffix.is_empty() || suffix.starts_with('.'));
            is_counter.then(|| format!("{stem}{suffix}"))
        });
        [name.to_owned()].into_iter().chain(shared)
    }
}

/// As in Python.
fn is_truthy(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(entries) => !entries.is_empty(),
    }
}
