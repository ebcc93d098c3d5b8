//! The lines of a manifest.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::base::Result;
use crate::base::text::{bad_line, json_hint};
use crate::storage::Lines;

pub struct Line {
    pub number: u64,
    pub text: String,
    pub audio_filepath: String,
    pub shard_id: Option<u64>,
    pub is_skipped: bool,
}

#[derive(Deserialize)]
struct Fields {
    audio_filepath: String,
    #[serde(default)]
    shard_id: Value,
    #[serde(default, rename = "_skipme")]
    skip: Value,
}

pub fn read_lines(path: &Path, mut each: impl FnMut(Line) -> Result<()>) -> Result<()> {
    let mut lines = Lines::open(path)?;
    while let Some((number, text)) = lines.next()? {
        let text = text.trim();
        let expected = r#"expected one JSON object a line, such as {"audio_filepath": "a.wav"}"#;
        let bad = |found: String| {
            bad_line(path, number, format!("{found:.200}{}; {expected}", json_hint(text)))
        };
        if !text.starts_with('{') {
            return Err(bad(format!("found {text:.40}")));
        }
        let Fields { audio_filepath, shard_id, skip } = serde_json::from_str(text)
            .map_err(|cause| bad(cause.to_string().replace("line 1 ", "")))?;
        let (text, shard_id) = (text.to_owned(), shard_id.as_u64());
        each(Line { number, text, audio_filepath, shard_id, is_skipped: is_truthy(&skip) })?;
    }
    Ok(())
}

impl Line {
    /// Its own name, and then that without `-subN`, by which later lines use a member again.
    pub fn member_names(&self) -> impl Iterator<Item = String> {
        let name = self.audio_filepath.trim_start_matches("./");
        let shared = name.rsplit_once("-sub").and_then(|(stem, rest)| {
            let suffix = rest.trim_start_matches(|it: char| it.is_ascii_digit());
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
        Value::Bool(it) => *it,
        Value::Number(it) => it.as_f64() != Some(0.0),
        Value::String(it) => !it.is_empty(),
        Value::Array(it) => !it.is_empty(),
        Value::Object(it) => !it.is_empty(),
    }
}
