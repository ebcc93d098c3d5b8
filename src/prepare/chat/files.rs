//! Finding the chat template and its variables, in the order in which transformers looks.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::progress::Heartbeat;
use crate::base::text::without_bom;
use crate::base::{Error, Result};
use crate::prepare::tokenizer::{CONFIGURATION, TokenizerSource};
use crate::settings::Settings;
use crate::storage::{disk, has_extension};

/// The longest public one has 20 kB.
const LONGEST_TEMPLATE: u64 = 1 << 20;

/// The names of cached copies depend on how this is serialized.
#[derive(Default, Serialize, Deserialize)]
pub struct Templates {
    pub default: String,
    /// For conversations that have tools, if there is one of their own.
    pub tool_use: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ChatFiles {
    /// For messages: "the chat template" and where it is from.
    pub name: String,
    pub templates: Templates,
    /// By their variables, such as `bos_token`. `None` is one that the tokenizer says it lacks.
    pub special_tokens: BTreeMap<String, Option<String>>,
}

impl ChatFiles {
    pub fn find(settings: &Settings, heartbeat: &Heartbeat) -> Result<Self> {
        let source = TokenizerSource::of(settings)?;
        let configuration = source.json_beside(CONFIGURATION, heartbeat)?;
        let mut special_tokens = special_tokens_in(&configuration);
        // Newer configurations have all that this file has.
        if configuration["added_tokens_decoder"].is_null() {
            let map = source.json_beside("special_tokens_map.json", heartbeat)?;
            special_tokens.extend(special_tokens_in(&map));
        }
        let (name, templates) = match &settings.chat_template {
            Some(path) => (path.display().to_string(), in_file(path, heartbeat)?),
            None => {
                let tokenizer = TokenizerSource::name_in(settings)?;
                let found = of_tokenizer(&source, &configuration, heartbeat)?;
                (format!("of {tokenizer}"), found.ok_or_else(|| none_in(tokenizer))?)
            }
        };
        let name = format!("the chat template {name}");
        let Templates { default, tool_use } = templates;
        let tidy = |source: String| match source.len() as u64 > LONGEST_TEMPLATE {
            true => Err(Error::settings(format!("{name} is over 1 MiB; give --chat-template"))),
            // Python's Jinja reads every line break so.
            false => Ok(without_bom(&source).replace("\r\n", "\n").replace('\r', "\n")),
        };
        let templates =
            Templates { default: tidy(default)?, tool_use: tool_use.map(tidy).transpose()? };
        Ok(Self { name, templates, special_tokens })
    }
}

fn none_in(tokenizer: &str) -> Error {
    Error::settings(format!(
        "the records are conversations, but the tokenizer {tokenizer} has no default chat \
         template; give --chat-template a file with one, or --tokenizer the folder or name of an \
         instruction-tuned model"
    ))
}

fn of_tokenizer(
    source: &TokenizerSource<'_>,
    configuration: &Value,
    heartbeat: &Heartbeat,
) -> Result<Option<Templates>> {
    if let Some(default) = source.text_beside("chat_template.jinja", heartbeat)? {
        let tool_use = source.text_beside("additional_chat_templates/tool_use.jinja", heartbeat)?;
        return Ok(Some(Templates { default, tool_use }));
    }
    match in_json(configuration) {
        Some(templates) => Ok(Some(templates)),
        None => Ok(in_json(&source.json_beside("chat_template.json", heartbeat)?)),
    }
}

fn in_file(path: &Path, heartbeat: &Heartbeat) -> Result<Templates> {
    let is_json = has_extension(path, "json");
    let unusable = |cause: &dyn std::fmt::Display| {
        let expected = "for --chat-template, expected a Jinja template in UTF-8, or a .json file \
                        with one under \"chat_template\"";
        Error::file(path, format!("{cause}; {expected}"))
    };
    // A tokenizer's configuration has much besides.
    let most = if is_json { 16 * LONGEST_TEMPLATE } else { LONGEST_TEMPLATE };
    let text = heartbeat.on(path.display().to_string(), || disk::read_text(path, most));
    let text = text.map_err(|cause| unusable(&cause))?;
    if !is_json {
        return Ok(Templates { default: text, tool_use: None });
    }
    let json = serde_json::from_str(without_bom(&text)).map_err(|cause| unusable(&cause))?;
    in_json(&json).ok_or_else(|| unusable(&"it has no default template"))
}

/// Under `chat_template` is one template, or a list of named ones.
fn in_json(file: &Value) -> Option<Templates> {
    let found = &file["chat_template"];
    let named = |name: &str| {
        let entry = found.as_array()?.iter().find(|entry| entry["name"] == name)?;
        entry["template"].as_str().map(String::from)
    };
    let default = found.as_str().map(String::from).or_else(|| named("default"))?;
    Some(Templates { default, tool_use: named("tool_use") })
}

fn special_tokens_in(file: &Value) -> BTreeMap<String, Option<String>> {
    let of_the_model = ["extra_special_tokens", "model_specific_special_tokens"];
    let objects = of_the_model.map(|key| &file[key]).into_iter().chain([file]);
    let mut tokens = BTreeMap::new();
    for (name, token) in objects.filter_map(Value::as_object).flatten() {
        let text = token.as_str().or(token["content"].as_str());
        if name.ends_with("_token") && (text.is_some() || token.is_null()) {
            tokens.insert(name.clone(), text.map(String::from));
        }
    }
    tokens
}
