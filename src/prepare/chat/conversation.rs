//! Messages, as a chat template is given them.

use minijinja::Value;
use minijinja::value::ValueKind;

pub const ASSISTANT: &str = "assistant";
const USUAL_ROLES: [&str; 4] = ["system", "user", ASSISTANT, "tool"];

pub struct Conversation {
    pub messages: Vec<Message>,
    /// A list of their schemas.
    pub tools: Option<Value>,
    /// The bytes of the record that it came from. They bound the template's work.
    pub len: usize,
}

#[derive(Clone)]
pub struct Message {
    /// An object with all its keys, as OpenAI names them.
    pub value: Value,
    role: Value,
    /// A string, a list of text parts, or nothing.
    content: Value,
    /// Whether it is trained on, if it is the assistant's.
    pub is_wanted: bool,
}

/// The forms of content that a template writes out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ContentForm {
    Strings,
    Parts,
    Either,
}

impl Message {
    pub fn said(role: &str, text: &str) -> Self {
        let value = Value::from_pairs([("role", role), ("content", text)]);
        Self { value, role: role.into(), content: text.into(), is_wanted: true }
    }

    /// The error goes on from "this message".
    pub fn new(value: Value) -> Result<Self, String> {
        let role = field(&value, "role");
        let content = field(&value, "content");
        let Some(name) = role.as_str() else {
            return Err("has no \"role\" or \"from\"; give another name in --keys role=NAME".into());
        };
        // A template would write such a turn as a stranger's, and it would not be trained on.
        let bare = name.trim_matches(|letter: char| !letter.is_alphabetic());
        if let Some(meant) =
            USUAL_ROLES.iter().find(|&&usual| usual != name && usual.eq_ignore_ascii_case(bare))
        {
            return Err(format!("has the role {:?}; expected {meant:?}", format!("{name:.40}")));
        }
        let is_wanted = is_wanted(&value)?;
        let message = Self { value, role, content, is_wanted };
        match message.content.kind() {
            ValueKind::String => {}
            ValueKind::Seq if message.parts().iter().all(is_text_part) => {}
            ValueKind::Seq => {
                return Err(
                    "has a part that is not text; expected {\"type\": \"text\", \"text\": …}"
                        .into(),
                );
            }
            ValueKind::Undefined if message.has_calls() => {}
            ValueKind::Undefined => {
                return Err(
                    "has no \"content\" or \"value\"; give another name in --keys content=NAME"
                        .into(),
                );
            }
            // Some templates write a tool's result as JSON.
            _ if message.role() == "tool" => {}
            other => return Err(format!("has a {other} as its content; expected text")),
        }
        Ok(message)
    }

    pub fn role(&self) -> &str {
        self.role.as_str().expect("checked when it was made")
    }

    pub fn is_answer(&self) -> bool {
        self.role() == ASSISTANT
    }

    pub fn has_usual_role(&self) -> bool {
        USUAL_ROLES.contains(&self.role())
    }

    pub fn has_calls(&self) -> bool {
        field(&self.value, "tool_calls").is_true()
    }

    /// The name of the last function that it calls.
    pub fn last_call(&self) -> Option<String> {
        let calls = field(&self.value, "tool_calls").try_iter().ok();
        function_name(calls.and_then(Iterator::last).unwrap_or(field(&self.value, "function_call")))
    }

    /// Whether `rendered` lacks its text, judging by one word, since a template may escape the rest.
    pub fn is_left_out_of(&self, rendered: &str) -> bool {
        let own = self.text().to_string();
        let words = own.split(|letter: char| !letter.is_ascii_alphanumeric());
        words.max_by_key(|word| word.len()).is_some_and(|word| !rendered.contains(word))
    }

    /// Its content, with any parts joined.
    pub fn text(&self) -> Value {
        if self.content.kind() != ValueKind::Seq {
            return self.content.as_str().map_or("".into(), |_| self.content.clone());
        }
        self.parts().iter().map(|part| field(part, "text").to_string()).collect::<String>().into()
    }

    pub fn is_blank(&self) -> bool {
        self.text().as_str().is_none_or(|text| text.trim_start().is_empty())
    }

    pub fn says_same_as(&self, other: &Self) -> bool {
        self.role == other.role && self.text().to_string().trim() == other.text().to_string().trim()
    }

    /// A template that is given a form which it does not know writes nothing, or Python's `repr`.
    pub fn in_form(&self, form: ContentForm) -> Self {
        match (self.content.kind(), form) {
            (ValueKind::Seq, ContentForm::Strings) => self.with_content(self.text()),
            (ValueKind::String, ContentForm::Parts) => {
                let part = Value::from_pairs([("type", "text".into()), ("text", self.text())]);
                self.with_content(vec![part].into())
            }
            _ => self.clone(),
        }
    }

    /// With `before` and `after` around its text. They go inside any whitespace, which a template
    /// may trim.
    pub fn surrounded(&self, before: &str, after: &str) -> Self {
        let surround = |text: &str, before: &str, after: &str| {
            let (rest, trailing) = text.split_at(text.trim_end().len());
            let (leading, core) = rest.split_at(rest.len() - rest.trim_start().len());
            Value::from([leading, before, core, after, trailing].concat())
        };
        if let Some(text) = self.content.as_str() {
            return self.with_content(surround(text, before, after));
        }
        let mut parts = self.parts();
        let Some(last) = parts.len().checked_sub(1) else { return self.clone() };
        for (nth, before, after) in [(0, before, ""), (last, "", after)] {
            let text = surround(&field(&parts[nth], "text").to_string(), before, after);
            parts[nth] = with_field(&parts[nth], "text", text);
        }
        self.with_content(parts.into())
    }

    fn parts(&self) -> Vec<Value> {
        let parts = self.content.try_iter().ok().filter(|_| self.content.kind() == ValueKind::Seq);
        parts.into_iter().flatten().collect()
    }

    fn with_content(&self, content: Value) -> Self {
        let value = with_field(&self.value, "content", content.clone());
        Self { value, role: self.role.clone(), content, is_wanted: self.is_wanted }
    }
}

/// Whether no switch in the `message` turns its training off. Each trainer has its own.
fn is_wanted(message: &Value) -> Result<bool, String> {
    const OFF: [(&str, bool); 6] = [
        ("weight", false),
        ("train", false),
        ("training", false),
        ("loss", false),
        ("loss_mask", false),
        ("masked", true),
    ];
    let mut is_wanted = true;
    for (key, off) in OFF {
        let switch = field(message, key);
        let is_0_or_1 =
            switch.kind() == ValueKind::Bool || [0, 1].map(Value::from).contains(&switch);
        if is_0_or_1 {
            is_wanted &= switch.is_true() != off;
        } else if !switch.is_undefined() {
            return Err(format!("has the {key} {:.40}; expected 0 or 1", switch.to_string()));
        }
    }
    Ok(is_wanted)
}

/// Of a call or a tool, with or without OpenAI's wrapping.
pub fn function_name(call: Value) -> Option<String> {
    let function = Some(field(&call, "function")).filter(Value::is_true).unwrap_or(call);
    field(&function, "name").as_str().map(String::from)
}

fn is_text_part(part: &Value) -> bool {
    field(part, "type").as_str() == Some("text") && field(part, "text").as_str().is_some()
}

fn field(object: &Value, name: &str) -> Value {
    object.get_attr(name).unwrap_or_default()
}

/// The keys keep their order, which `tojson` shows.
fn with_field(object: &Value, name: &str, new: Value) -> Value {
    let pairs = object.as_object().and_then(|object| object.try_iter_pairs());
    Value::from_pairs(pairs.into_iter().flatten().map(|(key, old)| {
        let value = if key.as_str() == Some(name) { new.clone() } else { old };
        (key, value)
    }))
}
