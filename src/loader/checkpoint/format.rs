//! The contents of `checkpoint.json`.

use std::fmt::Display;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twox_hash::XxHash3_64;

use crate::base::text::without_bom;
use crate::base::version::known_version;
use crate::plan::State;

const VERSION: u32 = 1;
pub const MOST_BYTES: u64 = 1 << 29;

#[derive(Deserialize)]
struct Versioned {
    #[serde(deserialize_with = "known_version::<VERSION, _>", rename = "version")]
    _version: u32,
}

pub fn render(state: &State, extra: &impl Serialize) -> Result<String, String> {
    let extra = serde_json::to_value(extra).map_err(|cause| cause.to_string())?;
    let mut all = json!({ "version": VERSION, "state": state, "extra": extra });
    all["checksum"] = checksum(&all).into();
    let text = format!("{all}\n");
    if text.len() as u64 > MOST_BYTES {
        return Err(format!("the checkpoint would be larger than {MOST_BYTES} bytes; save less"));
    }
    Ok(text)
}

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<(State, T), String> {
    let all: Value = serde_json::from_str(without_bom(text)).map_err(damaged)?;
    // Versions come before the checksum: a newer format may compute that in another way.
    for versioned in [&all, &all["state"]] {
        if versioned["version"].is_null() {
            return Err(damaged("it has no format version"));
        }
    }
    Versioned::deserialize(&all).map_err(|cause| cause.to_string())?;
    let state = State::deserialize(&all["state"])
        .map_err(|cause| format!("cannot use its state: {cause}"))?;
    if all["checksum"] != checksum(&all) {
        return Err(damaged("its contents do not match its checksum"));
    }
    let extra = T::deserialize(&all["extra"])
        .map_err(|cause| format!("the checkpoint was saved by another program: {cause}"))?;
    Ok((state, extra))
}

/// Of the values rather than the text, so that a reformatted file is still good.
fn checksum(all: &Value) -> String {
    let mut contents = json!([all["state"], all["extra"]]);
    contents.sort_all_objects();
    format!("{:016x}", XxHash3_64::oneshot(contents.to_string().as_bytes()))
}

pub fn damaged(cause: impl Display) -> String {
    format!(
        "the checkpoint is damaged: {cause}; restore it from a copy, or delete it to start afresh"
    )
}

/// The checksum that `text` states, which tells one checkpoint from another.
pub fn stated_checksum(text: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Summed {
        checksum: String,
    }

    let summed: Summed = serde_json::from_str(without_bom(text)).ok()?;
    Some(summed.checksum)
}
