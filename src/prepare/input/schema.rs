//! Which keys of a record are read, and so what documents it gives.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::message::{first_few, warn_of};

pub const PROMPT: &str = "prompt";
pub const MOST_KEYS: usize = 3;
/// Beside `input_ids`, each of these says which tokens are targets.
pub const MASK_KEYS: [&str; 4] = ["labels", "loss_mask", "completion_mask", "assistant_masks"];

/// Beside a `text`, these suggest that it is a prompt and a response run together, or that they
/// hold a mask. Others, such as a `url`, are left out as a matter of course.
const SIGNS_OF_A_MASK: [&str; 19] = [
    "answer",
    "assistant_masks",
    "chosen",
    "completion",
    "completion_mask",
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

/// Beside a conversation, these are what another trainer would have used.
const MEANT_FOR_A_TEMPLATE: [&str; 5] =
    ["chat_template_kwargs", "context", "documents", "functions", "system_prompt"];

/// Beside a conversation, these may be the answer to it.
const ANSWER_KEYS: [&str; 4] = ["answer", "completion", "output", "response"];

/// What kind of thing a record holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layout {
    /// Strings, which are tokenized as they are.
    Texts,
    /// Lists of messages, which a chat template renders.
    Messages,
    /// An instruction and its output, which are two turns of a conversation.
    Alpaca,
    /// Token ids, with any masks.
    Tokens,
    /// Anything: the record is given as it is.
    Entries,
}

/// Where the start of a record's documents is, which is not trained on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Prompt {
    None,
    UnderFirstKey,
    /// It is what the chosen and the rejected begin with.
    Shared,
}

/// The names of cached copies depend on how this is serialized.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema {
    pub layout: Layout,
    pub prompt: Prompt,
    /// Those that every record must have, as the data names them.
    pub keys: Vec<String>,
    /// What `--keys` calls those that a record may have.
    pub other_names: BTreeMap<String, String>,
}

impl Layout {
    /// The keys that a record, or a message in it, may have.
    pub fn optional_keys(self) -> &'static [&'static str] {
        match self {
            Self::Texts | Self::Entries => &[],
            Self::Messages => &["tools", "system", "role", "content", "from", "value"],
            Self::Alpaca => &["tools", "system", "input", "history"],
            Self::Tokens => {
                &["attention_mask", "labels", "loss_mask", "completion_mask", "assistant_masks"]
            }
        }
    }

    pub fn needs_chat_template(self) -> bool {
        matches!(self, Self::Messages | Self::Alpaca)
    }
}

impl Schema {
    pub fn text(field: Option<&str>) -> Self {
        Self::of_texts(vec![field.unwrap_or("text").to_owned()])
    }

    pub fn entries() -> Self {
        Self { layout: Layout::Entries, ..Self::of_texts(Vec::new()) }
    }

    /// The one that these `keys` have when they are not renamed.
    pub fn of_texts(keys: Vec<String>) -> Self {
        let has_prompt = keys.len() > 1 && keys[0] == PROMPT;
        let prompt = if has_prompt { Prompt::UnderFirstKey } else { Prompt::None };
        Self { layout: Layout::Texts, prompt, keys, other_names: BTreeMap::new() }
    }

    /// What goes into the name of a cached copy. One that version 0.1.0 knew keeps its form.
    pub fn identity(&self) -> Value {
        let is_released = *self == Self::of_texts(self.keys.clone());
        if is_released { json!({ "keys": self.keys }) } else { json!(self) }
    }

    /// What the data calls one of the layout's optional keys.
    pub fn name_of<'a>(&'a self, key: &'a str) -> &'a str {
        self.other_names.get(key).map_or(key, String::as_str)
    }

    /// Whether a record's key of this `name` is read.
    pub fn reads(&self, name: &str) -> bool {
        self.layout == Layout::Entries
            || self.keys.iter().any(|key| key == name)
            || self.layout.optional_keys().iter().any(|key| self.name_of(key) == name)
    }

    /// Warns if those of the `found` keys that it does not use may matter.
    pub fn warn_of_left_out(&self, mut found: Vec<&str>) {
        found.retain(|name| !self.reads(name));
        let among = |keys: &'static [&str]| found.iter().filter(move |key| keys.contains(key));
        if found.contains(&"input_ids") {
            let what = "with a tokenizer, the text is read in place of \"input_ids\"; to train on those \
                        and their masks, give --keys input_ids=input_ids. Masks that are left out";
            warn_of(what, among(&MASK_KEYS));
        } else if self.layout.needs_chat_template() {
            let what = "masks that are left out; to leave an answer out, give it \"weight\": 0";
            warn_of(what, among(&MASK_KEYS));
        }
        if self.layout == Layout::Messages && self.keys.len() == 1 {
            let what = format!(
                "keys that are left out; if one is the answer to the conversation, give --keys \
                 prompt={},response=KEY",
                self.keys[0]
            );
            warn_of(&what, among(&ANSWER_KEYS));
        }

        // So that they are among the few that are shown.
        found.sort_by_key(|key| !SIGNS_OF_A_MASK.contains(key));
        match self.layout {
            Layout::Texts if self.is_masked() => {
                warn_of("keys that are left out; put any that belong in \"prompt\"", found);
            }
            Layout::Texts if found.iter().any(|key| SIGNS_OF_A_MASK.contains(key)) => {
                let what = "all of \"text\" is trained on, any prompt in it too; for a mask, give \
                            --train-on assistant, with --keys if the prompt and the response have \
                            unusual names, or else give --field text. Keys that are left out";
                warn_of(what, found);
            }
            Layout::Messages | Layout::Alpaca => {
                found.retain(|key| MEANT_FOR_A_TEMPLATE.contains(key));
                warn_of("keys that are left out, and do not reach the chat template", found);
            }
            Layout::Texts | Layout::Tokens | Layout::Entries => {}
        }
    }

    pub fn is_masked(&self) -> bool {
        self.layout.needs_chat_template() || self.keys.len() > 1
    }

    /// Whether a record gives two documents: a chosen and a rejected one.
    pub fn has_pairs(&self) -> bool {
        let responses = self.keys.len() - usize::from(self.prompt == Prompt::UnderFirstKey);
        matches!(self.layout, Layout::Texts | Layout::Messages) && responses == 2
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.layout == Layout::Messages {
            f.write_str("the conversations under ")?;
        }
        f.write_str(&quoted(&self.keys))
    }
}

pub fn quoted(keys: &[String]) -> String {
    match keys {
        [] => "no keys".to_owned(),
        keys => first_few(keys.iter().map(|key| format!("{:?}", format!("{key:.100}")))),
    }
}
