//! Telling a file's schema from the keys of its first record.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::schema::{Layout, MASK_KEYS, PROMPT, Prompt, Schema, quoted};
use crate::base::message::warn_of;
use crate::base::{Error, Result};
use crate::settings::Settings;

/// The keys that make a layout, from those that tell the most about targets to those that tell the
/// least. `Texts` with a list under one of their keys are `Messages`.
const KNOWN: [(Layout, &[&str]); 12] = [
    (Layout::Texts, &[PROMPT, "chosen", "rejected"]),
    (Layout::Messages, &["messages", "chosen", "rejected"]),
    (Layout::Messages, &["conversations", "chosen", "rejected"]),
    (Layout::Texts, &["chosen", "rejected"]),
    (Layout::Messages, &["messages"]),
    (Layout::Messages, &["conversations"]),
    (Layout::Messages, &["conversation"]),
    (Layout::Texts, &[PROMPT, "response"]),
    (Layout::Texts, &[PROMPT, "completion"]),
    (Layout::Alpaca, &["instruction", "output"]),
    (Layout::Tokens, &["input_ids"]),
    (Layout::Texts, &["text"]),
];

/// What the settings say about the choice.
#[derive(Default)]
pub struct SchemaChoice {
    /// The only one, if the settings leave no choice.
    fixed: Option<Schema>,
    names: BTreeMap<String, String>,
    /// Whether there is a setting that only conversations have.
    expects_conversations: bool,
    has_tokenizer: bool,
}

/// The keys of a record, or the columns of a table.
pub struct Found<'a> {
    pub names: &'a [String],
    /// Whether a key holds a list or an object.
    pub is_nested: &'a dyn Fn(&str) -> bool,
}

impl SchemaChoice {
    pub fn of(settings: &Settings) -> Result<Self> {
        let names = settings.keys.clone().unwrap_or_default().0;
        let known: BTreeSet<_> = (KNOWN.iter())
            .flat_map(|(layout, keys)| keys.iter().chain(layout.optional_keys()).copied())
            .collect();
        if let Some(unknown) = names.keys().find(|key| !known.contains(key.as_str())) {
            return Err(Error::settings(format!(
                "--keys names {unknown:?}, which no layout has; before each \"=\" put one of {}",
                Vec::from_iter(known).join(", ")
            )));
        }
        Ok(Self {
            fixed: settings.field.as_deref().map(|field| Schema::text(Some(field))),
            names,
            expects_conversations: settings.train_on.is_some() || settings.chat_template.is_some(),
            has_tokenizer: settings.tokenizer.is_some(),
        })
    }

    pub fn of_entries() -> Self {
        Self { fixed: Some(Schema::entries()), ..Self::default() }
    }

    /// That of a file which has no keys.
    pub fn for_plain_text(&self) -> Schema {
        self.fixed.clone().unwrap_or_else(|| Schema::text(None))
    }

    pub fn among(&self, found: &Found<'_>) -> Result<Schema, String> {
        let shown = || quoted(found.names);
        if let Some(fixed) = &self.fixed {
            return match fixed.keys.iter().all(|key| found.names.contains(key)) {
                true => Ok(fixed.clone()),
                false => Err(format!(
                    "found {}; expected {fixed}; name the one with the text in --field",
                    shown()
                )),
            };
        }
        let fitting = KNOWN.iter().filter_map(|&(layout, keys)| {
            let schema = self.fit(layout, keys, found)?;
            let renamed = self.names.values().filter(|name| schema.keys.contains(name)).count();
            Some((Reverse(renamed), self.rank_of(layout, keys), schema))
        });
        let best = fitting.min_by_key(|&(renamed, rank, _)| (renamed, rank));
        best.map(|(.., schema)| schema).ok_or_else(|| {
            format!(
                "found {}; expected \"text\", or \"messages\", or \"prompt\" and \"response\", or \
                 \"chosen\" and \"rejected\", or \"instruction\" and \"output\", or \"input_ids\"; \
                 name the one with the text in --field, or give other names in --keys",
                shown()
            )
        })
    }

    /// The lowest wins. Unless a setting asks for more, a record that version 0.1.0 took for texts
    /// is still taken so, and gives the same tokens.
    fn rank_of(&self, layout: Layout, keys: &[&str]) -> u8 {
        match layout {
            Layout::Tokens if !self.has_tokenizer => 0,
            _ if self.expects_conversations => 1,
            Layout::Texts => 1,
            Layout::Messages if keys.len() > 1 => 1,
            Layout::Tokens => 2,
            _ => 3,
        }
    }

    fn fit(&self, layout: Layout, known: &[&str], found: &Found<'_>) -> Option<Schema> {
        let mut keys: Vec<_> =
            known.iter().map(|key| self.name_in(found, key)).collect::<Option<_>>()?;
        let has_lists = keys.len() > 1 && keys.iter().any(|key| (found.is_nested)(key));
        let layout = match layout {
            Layout::Texts if has_lists => Layout::Messages,
            // These are the texts of a pair, with something else beside them.
            Layout::Messages
                if keys.len() > 1
                    && !self.expects_conversations
                    && !(found.is_nested)(&keys[1]) =>
            {
                return None;
            }
            layout => layout,
        };
        let prompt = match known {
            ["chosen", _] if has_lists || self.expects_conversations => Prompt::Shared,
            ["chosen" | "instruction", _] | [_] => Prompt::None,
            _ => Prompt::UnderFirstKey,
        };
        let mut other_names = self.names.clone();
        other_names.retain(|key, _| layout.optional_keys().contains(&key.as_str()));
        if layout == Layout::Tokens {
            let masks = MASK_KEYS.map(|key| other_names.get(key).map_or(key, String::as_str));
            keys.extend(
                masks.into_iter().map(String::from).filter(|key| found.names.contains(key)),
            );
        }
        Some(Schema { layout, prompt, keys, other_names })
    }

    /// `--keys` is for all sources, and some may have the usual name.
    fn name_in(&self, found: &Found<'_>, key: &str) -> Option<String> {
        let mut names = self.names.get(key).map(String::as_str).into_iter().chain([key]);
        names.find(|name| found.names.iter().any(|found| found == name)).map(String::from)
    }

    /// Warns of what the user may not expect of `schema`, for records that have the `found` keys.
    pub fn warn_of_surprises(&self, schema: &Schema, found: Vec<&str>) {
        if self.fixed.is_some() {
            return;
        }
        let is_of_a_message = |key: &str| ["role", "content", "from", "value"].contains(&key);
        let unused = self.names.iter().filter(|(key, name)| {
            !schema.reads(name) || !is_of_a_message(key) && !found.contains(&name.as_str())
        });
        let what = format!("what is read is {schema}, and these of --keys are not used");
        warn_of(&what, unused.map(|(key, name)| format!("{key}={name}")));
        if schema.has_pairs() && schema.prompt == Prompt::None {
            log::warn!(
                "the pairs have no \"prompt\", so all of {schema} is trained on; to mask the start \
                 that they share, give --train-on assistant"
            );
        }
        schema.warn_of_left_out(found);
    }
}
