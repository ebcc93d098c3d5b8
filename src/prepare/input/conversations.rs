//! Records that hold conversations: OpenAI's messages, ShareGPT, Alpaca, and prompts with one
//! response or two. All become OpenAI's messages, which is what chat templates expect.

use minijinja::Value;
use minijinja::value::ValueKind;

use super::json;
use super::schema::{Layout, Prompt, Schema};
use crate::prepare::chat::{ASSISTANT, Conversation, Message};

/// One for each of the record's documents.
pub fn read(record: &str, schema: &Schema) -> Result<Vec<Conversation>, String> {
    const OPTIONAL: [&str; 4] = ["tools", "system", "input", "history"];
    let mut names: Vec<_> = schema.keys.iter().map(String::as_str).collect();
    names.extend(OPTIONAL.map(|key| schema.name_of(key)));
    let mut values = json::pick::<Value>(record, &names)?;
    let optional = values.split_off(schema.keys.len());
    let [tools, system, input, history] = optional.try_into().expect("one for each key");
    let mut required = Vec::new();
    for (name, value) in names.into_iter().zip(values) {
        required.push((name, value.ok_or_else(|| json::lacking(record, name))?));
    }

    let reader = Reader { schema };
    let mut dialogues = match schema.layout {
        Layout::Alpaca => vec![reader.alpaca(&required, input, history)?],
        _ => reader.dialogues(&required)?,
    };
    let system = system.map(|system| text_under(schema.name_of("system"), &system)).transpose()?;
    let tools = reader.tools(tools)?;
    for dialogue in &mut dialogues {
        let has_its_own = dialogue.first().is_some_and(|first| first.role() == "system");
        if let Some(system) = system.as_deref().filter(|text| !text.is_empty() && !has_its_own) {
            dialogue.insert(0, Message::said("system", system));
        }
    }
    let conversation =
        |messages| Conversation { messages, tools: tools.clone(), len: record.len() };
    Ok(dialogues.into_iter().map(conversation).collect())
}

/// A key's name and its value.
type Entry<'a> = (&'a str, Value);

struct Reader<'a> {
    schema: &'a Schema,
}

impl Reader<'_> {
    fn dialogues(&self, entries: &[Entry<'_>]) -> Result<Vec<Vec<Message>>, String> {
        let (prompt, responses) = match (self.schema.prompt, entries) {
            (Prompt::UnderFirstKey, [prompt, responses @ ..]) => {
                let is_blank = prompt.1.as_str().is_some_and(|text| text.trim().is_empty());
                (
                    if is_blank { Vec::new() } else { self.messages(prompt, Some("user"))? },
                    responses,
                )
            }
            _ => (Vec::new(), entries),
        };
        let speaker = (self.schema.prompt == Prompt::UnderFirstKey).then_some(ASSISTANT);
        let mut dialogues = Vec::new();
        let mut repeats_prompt = prompt.is_empty();
        for entry in responses {
            let name = entry.0;
            let response = self.messages(entry, speaker)?;
            let is_repeated = |turn| response.iter().any(|again| again.says_same_as(turn));
            match (prompt.last().map(Message::role), response.first().map(Message::role)) {
                // As in UltraFeedback, where each response is the whole conversation.
                (_, Some("system" | "user")) if prompt.iter().all(is_repeated) => {
                    repeats_prompt = true;
                    dialogues.push(response);
                }
                (_, Some("system")) | (Some("user"), Some("user")) => {
                    return Err(format!(
                        "{name:?} begins a conversation, but not with the prompt; expected only \
                         what follows the prompt, or else all of it again"
                    ));
                }
                (None, Some(ASSISTANT)) if self.schema.prompt == Prompt::Shared => {
                    return Err(format!(
                        "{name:?} begins with an answer, and there is no \"prompt\"; name its key \
                         in --keys prompt=NAME"
                    ));
                }
                _ => dialogues.push([&prompt[..], &response].concat()),
            }
        }

        let prompt_len = match &dialogues[..] {
            [chosen, rejected] if repeats_prompt => shared_start(chosen, rejected),
            _ => prompt.len(),
        };
        for message in dialogues.iter_mut().flat_map(|turns| turns.iter_mut().take(prompt_len)) {
            message.is_wanted = false;
        }
        Ok(dialogues)
    }

    fn alpaca(
        &self,
        entries: &[Entry<'_>],
        input: Option<Value>,
        history: Option<Value>,
    ) -> Result<Vec<Message>, String> {
        let text = |nth: usize| text_under(entries[nth].0, &entries[nth].1);
        let mut question = text(0)?;
        let input = input.map(|input| text_under(self.schema.name_of("input"), &input));
        if let Some(input) = input.transpose()?.filter(|input| !input.is_empty()) {
            question = if question.is_empty() { input } else { format!("{question}\n\n{input}") };
        }

        let name = self.schema.name_of("history");
        let mut messages = Vec::new();
        let history = history.filter(is_given);
        for exchange in history.map_or(Ok(Vec::new()), |history| list_under(name, &history))? {
            let [question, answer] = &list_under(name, &exchange)?[..] else {
                return Err(format!("{name:?} must be a list of [question, answer] pairs"));
            };
            messages.push(Message::said("user", &text_under(name, question)?));
            messages.push(Message::said(ASSISTANT, &text_under(name, answer)?));
        }
        messages.extend([Message::said("user", &question), Message::said(ASSISTANT, &text(1)?)]);
        Ok(messages)
    }

    /// A string is what `speaker` says, if there is one.
    fn messages(&self, entry: &Entry<'_>, speaker: Option<&str>) -> Result<Vec<Message>, String> {
        let (name, value) = entry;
        let list = match (value.as_str(), speaker) {
            (Some(text), Some(speaker)) if !self.spells_messages(text) => {
                return Ok(vec![Message::said(speaker, text)]);
            }
            _ if value.kind() == ValueKind::Map => vec![value.clone()],
            _ => list_under(name, value)?,
        };
        let in_place = |nth, problem| format!("message {nth} of {name:?}, from 0, {problem}");
        let numbered = list.iter().enumerate();
        numbered.map(|(nth, turn)| self.message(turn).map_err(|why| in_place(nth, why))).collect()
    }

    /// Whether `text` is a list of messages as JSON, rather than what somebody said.
    fn spells_messages(&self, text: &str) -> bool {
        let has_speaker = |turn: &serde_json::Map<_, _>| {
            ["role", "from"].iter().any(|key| turn.contains_key(self.schema.name_of(key)))
        };
        text.starts_with('[')
            && serde_json::from_str::<Vec<_>>(text)
                .is_ok_and(|turns| !turns.is_empty() && turns.iter().all(has_speaker))
    }

    fn message(&self, turn: &Value) -> Result<Message, String> {
        let object = turn.as_object().filter(|_| turn.kind() == ValueKind::Map);
        let Some(pairs) = object.and_then(|turn| turn.try_iter_pairs()) else {
            return Err(format!("is {}; expected an object", described(turn)));
        };
        let has_text = |key| turn.get_attr(key).is_ok_and(|field| field.as_str().is_some());
        let is_share_gpt =
            !has_text(self.schema.name_of("role")) && has_text(self.schema.name_of("from"));
        let keys = if is_share_gpt { ["from", "value"] } else { ["role", "content"] };
        let [role_name, content_name] = keys.map(|key| self.schema.name_of(key));
        let mut fields: Vec<(Value, Value)> = Vec::new();
        // As in transformers. Templates ask whether a key is there, and APIs write null for none.
        for (key, field) in pairs.filter(|(_, field)| !field.is_none()) {
            let key = match key.as_str() {
                Some(name) if name == content_name => "content".into(),
                Some(name) if name == role_name => "role".into(),
                _ => key,
            };
            let field = if key.as_str() == Some("tool_calls") { unwrapped(&field) } else { field };
            fields.push((key, field));
        }
        let role = turn.get_attr(role_name).unwrap_or_default();
        if is_share_gpt || matches!(role.as_str(), Some("human" | "gpt")) {
            translate_share_gpt(&mut fields)?;
        }
        Message::new(Value::from_pairs(fields))
    }

    fn tools(&self, tools: Option<Value>) -> Result<Option<Value>, String> {
        let name = self.schema.name_of("tools");
        let Some(tools) = tools.filter(is_given) else { return Ok(None) };
        let list = list_under(name, &tools)?.into_iter().map(|tool| unwrapped(&tool));
        let list: Vec<_> = list.collect();
        match list.iter().find(|tool| tool.kind() != ValueKind::Map) {
            Some(tool) => Err(format!("{name:?} holds {}; expected objects", described(tool))),
            None => Ok(Some(list.into())),
        }
    }
}

/// ShareGPT has its own names for the roles, and a role for a call of a tool.
fn translate_share_gpt(fields: &mut Vec<(Value, Value)>) -> Result<(), String> {
    let place_of = |name| fields.iter().position(|(key, _)| key.as_str() == Some(name));
    let role = place_of("role").expect("it has a speaker");
    let speaker = fields[role].1.to_string();
    if let ("function_call", Some(content)) = (&*speaker, place_of("content")) {
        let calls = unwrapped(&std::mem::replace(&mut fields[content].1, "".into()));
        let calls = match calls.kind() {
            ValueKind::Map => vec![calls],
            _ => list_under("function_call", &calls).map_err(|why| format!("is a call: {why}"))?,
        };
        let wrap = |call| Value::from_pairs([("type", "function".into()), ("function", call)]);
        fields.push(("tool_calls".into(), calls.into_iter().map(wrap).collect()));
    }
    fields[role].1 = match &*speaker {
        "system" => "system",
        "human" | "user" => "user",
        "gpt" | "assistant" | "chatgpt" | "bing" | "bard" | "model" | "function_call" => ASSISTANT,
        "observation" | "tool" | "function_response" => "tool",
        _ => {
            return Err(format!(
                "is from {:?}; expected system, human, gpt, function_call or observation",
                format!("{speaker:.100}")
            ));
        }
    }
    .into();
    Ok(())
}

/// How many messages both begin with. The last answer of each is its own.
fn shared_start(chosen: &[Message], rejected: &[Message]) -> usize {
    let last_answer = |turns: &[Message]| turns.iter().rposition(Message::is_answer).unwrap_or(0);
    let shared = chosen.iter().zip(rejected).take_while(|(one, other)| one.value == other.value);
    shared.count().min(last_answer(chosen)).min(last_answer(rejected))
}

/// A column of strings has these for a list that is not there.
fn is_given(list: &Value) -> bool {
    !matches!(list.as_str(), Some("" | "null"))
}

/// Tables often keep what has no fixed shape as a string of JSON.
fn unwrapped(value: &Value) -> Value {
    let parsed = value.as_str().and_then(|json| serde_json::from_str(json).ok());
    parsed.unwrap_or_else(|| value.clone())
}

fn list_under(name: &str, value: &Value) -> Result<Vec<Value>, String> {
    let list = unwrapped(value);
    match list.try_iter() {
        Ok(items) if list.kind() == ValueKind::Seq => Ok(items.collect()),
        _ => Err(format!("{name:?} is {}; expected a list", described(value))),
    }
}

fn text_under(name: &str, value: &Value) -> Result<String, String> {
    let text = value.as_str().map(String::from);
    text.ok_or_else(|| format!("{name:?} is {}; expected a string", described(value)))
}

fn described(value: &Value) -> &'static str {
    match value.kind() {
        ValueKind::String => "a string",
        ValueKind::Seq => "a list",
        ValueKind::Map => "an object",
        ValueKind::Number => "a number",
        ValueKind::Bool => "true or false",
        _ => "null",
    }
}
