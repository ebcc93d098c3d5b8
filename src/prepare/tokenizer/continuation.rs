//! Tokenizing a text that goes on from another.
//!
//! A SentencePiece-style tokenizer puts a `▁`, which is a space, in front of every text. Before a
//! response, that is a space which nobody wrote. So responses go through a second copy of the
//! tokenizer, which does not.

use serde::Deserialize;
use serde_json::Value;

/// Whether the tokenizer in this `tokenizer.json` puts anything in front of a text.
pub fn adds_leading_space(json: &str) -> bool {
    #[derive(Deserialize)]
    struct Steps {
        #[serde(default)]
        normalizer: Value,
        #[serde(default)]
        pre_tokenizer: Value,
    }

    // A file that is not JSON is refused when it is loaded.
    serde_json::from_str(json)
        .is_ok_and(|steps: Steps| prepends(&steps.normalizer) || prepends(&steps.pre_tokenizer))
}

fn prepends(step: &Value) -> bool {
    match step["type"].as_str() {
        Some("Prepend") => step["prepend"] != "",
        Some("Metaspace") => step["prepend_scheme"] != "never",
        Some("MetaspaceNormalizer") => step["prepend"] != "never",
        _ => {
            let members = step["normalizers"].as_array().or(step["pretokenizers"].as_array());
            members.is_some_and(|members| members.iter().any(prepends))
        }
    }
}

/// Makes a `normalizer` in canonical form put nothing in front of a text. Says whether it was one
/// that drops all whitespace and marks every word, as T5's does; it can then do only a first word.
pub fn stop_prepending(normalizer: &mut Value) -> bool {
    match normalizer["type"].as_str() {
        Some("Prepend") => {
            normalizer["prepend"] = "".into();
            false
        }
        Some("MetaspaceNormalizer") => {
            let marks_every_word = normalizer["drop_whitespace"] == true;
            normalizer["prepend"] = "never".into();
            normalizer["drop_whitespace"] = false.into();
            marks_every_word
        }
        _ => {
            let mut marks_every_word = false;
            if let Some(Value::Array(members)) = normalizer.get_mut("normalizers") {
                for member in members {
                    marks_every_word |= stop_prepending(member);
                }
            }
            marks_every_word
        }
    }
}
