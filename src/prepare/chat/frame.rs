//! What a template puts around an answer, learnt by having it render made-up conversations.
//!
//! An answer is what a model would write: it begins where the generation prompt ends, and ends with
//! the token that ends its turn. With ChatML, the frame is this:
//!
//! ```text
//! question<|im_end|>\n<|im_start|>assistant\nanswer<|im_end|>\n
//!         └──────────────── lead ──────────┘      └─ending─┘└┘ epilogue
//! ```

use std::ops::Range;

use minijinja::Value;
use serde_json::json;

use super::conversation::{ASSISTANT, ContentForm, Message};
use super::marks::Located;
use super::template::{Context, Template};

const FUNCTION: &str = "made_up_function";

#[derive(Default)]
pub struct Frame {
    /// By the role of the message before an answer: all from the end of its text to the end of the
    /// generation prompt.
    leads: Vec<(&'static str, String)>,
    /// The end of a generation prompt that finished answers may lack, such as `<think>\n`.
    prefill: String,
    /// What opens an answer, if the template has no generation prompt to say so.
    header: String,
    /// What closes an answer, the longest first. It may depend on whether more follows.
    pub endings: Vec<String>,
    /// The tokens that close a call of a tool, if the template writes calls.
    pub call_endings: Option<Vec<String>>,
    /// What follows the ending of the last answer.
    pub epilogue: String,
}

/// A template, with a made-up conversation that it accepts.
pub struct Trial<'a> {
    template: &'a Template,
    tools: Option<Value>,
    pub form: ContentForm,
    /// Any system message that it needs.
    opening: Vec<Message>,
}

/// The texts of a tokenizer's added tokens.
pub struct Specials<'a> {
    pub all: Vec<&'a str>,
    pub eos: Option<&'a str>,
}

impl<'a> Trial<'a> {
    /// The error is why the template takes no plain conversation.
    pub fn new(template: &'a Template, needs_tools: bool) -> Result<Self, String> {
        let mut first_problem = None;
        for opening in [Vec::new(), vec![Message::said("system", "Rules")]] {
            let tools = needs_tools.then(made_up_tools);
            let mut trial = Self { template, tools, form: ContentForm::Strings, opening };
            let takes_strings = trial.check_form(ContentForm::Strings);
            trial.form = match (&takes_strings, trial.check_form(ContentForm::Parts)) {
                (Ok(()), Ok(())) => ContentForm::Either,
                (Ok(()), Err(_)) => ContentForm::Strings,
                (Err(_), Ok(())) => ContentForm::Parts,
                (Err(problem), Err(_)) => {
                    first_problem.get_or_insert_with(|| problem.clone());
                    continue;
                }
            };
            return Ok(trial);
        }
        Err(first_problem.expect("each has failed"))
    }

    pub fn has_tags(&self) -> bool {
        self.locate(&dialogue(), false).is_ok_and(|found| !found.tagged.is_empty())
    }

    fn check_form(&mut self, form: ContentForm) -> Result<(), String> {
        self.form = form;
        let found = self.locate(&dialogue(), false)?;
        let has_all = (0..4).all(|nth| found.text.contains(&format!("Words{nth}")));
        let shows_parts = ["'text'", "\"text\":"].iter().any(|key| found.text.contains(key));
        match has_all && !(form == ContentForm::Parts && shows_parts) {
            true => Ok(()),
            false => Err("it leaves out the text of some messages".to_owned()),
        }
    }

    fn locate(&self, turns: &[Message], add_generation_prompt: bool) -> Result<Located, String> {
        let messages = self.opening.iter().chain(turns).map(|turn| turn.in_form(self.form));
        let context = Context { tools: self.tools.as_ref(), len: 0, add_generation_prompt };
        self.template.locate(&messages.collect::<Vec<_>>(), context, |_| true)
    }

    /// `None` if the template's generation prompt does not fit what it puts before an answer.
    pub fn frame(&self, specials: &Specials<'_>) -> Option<Frame> {
        let turns = dialogue();
        let first = self.opening.len();
        let whole = self.locate(&turns, false).ok()?;
        let asked = self.locate(&turns[..3], true).ok()?;
        let unasked = self.locate(&turns[..3], false).ok()?;
        let prompted = asked.after(first + 2)?;
        let unprompted = unasked.after(first + 2)?;
        let before_answers = [whole.between(first)?, whole.between(first + 2)?];

        let mut frame = Frame::default();
        let has_prompt = prompted != unprompted;
        if has_prompt {
            let kept = before_answers.map(|found| shared_start(prompted, found).len());
            let (kept, prefill) = prompted.split_at(kept[0].min(kept[1]));
            let is_tag = prefill.trim().is_empty() || prefill.trim().starts_with(['<', '[']);
            if !is_tag || kept.len() < shared_start(prompted, unprompted.trim_end()).len() {
                return None;
            }
            frame.prefill = prefill.to_owned();
        } else {
            // A space is the start of the answer's first word.
            let lead = shared_start(before_answers[0], before_answers[1]).trim_end_matches(' ');
            let kept = shared_start(prompted, lead).len();
            frame.prefill = prompted[kept..].to_owned();
            frame.header = lead[kept..].to_owned();
        }
        frame.leads.push(("user", prompted.to_owned()));

        let after_last = whole.after(first + 3)?;
        let after_answers = [whole.between(first + 1)?, after_last];
        let [middle, last] = endings(after_answers, prompted, has_prompt, specials);
        frame.epilogue = after_last[last.len()..].to_owned();
        frame.endings = vec![middle.to_owned(), last.to_owned()];
        frame.endings.sort_by_key(|ending| std::cmp::Reverse(ending.trim().len()));
        self.learn_calls(&mut frame, specials);
        Some(frame)
    }

    /// A question and a call of a tool, in a form that the template writes out; and their text.
    fn call(&self) -> Option<(Vec<Message>, Located)> {
        let arguments = json!({"city": "Oslo"});
        for arguments in [arguments.clone(), arguments.to_string().into()] {
            let function = json!({"name": FUNCTION, "arguments": arguments});
            let calls = [json!({"id": "a1b2c3d4e", "type": "function", "function": function})];
            let call = json!({"role": ASSISTANT, "content": "", "tool_calls": calls});
            let turns = vec![Message::said("user", "Words0"), message_of(call)];
            if let Ok(found) = self.locate(&turns, false)
                && found.after(self.opening.len()).is_some_and(|text| text.contains(FUNCTION))
            {
                return Some((turns, found));
            }
        }
        None
    }

    fn learn_calls(&self, frame: &mut Frame, specials: &Specials<'_>) {
        let Some((mut turns, called)) = self.call() else { return };
        let closed = called.text.strip_suffix(&frame.epilogue).unwrap_or(&called.text).trim_end();
        let last_token = specials.in_text(closed).pop().filter(|token| token.end == closed.len());
        let mut endings: Vec<_> =
            last_token.map(|token| closed[token].to_owned()).into_iter().collect();

        let result = json!({
            "role": "tool", "tool_call_id": "a1b2c3d4e", "name": FUNCTION, "content": "Words2"
        });
        turns.push(message_of(result));
        if let Ok(answered) = self.locate(&turns, true) {
            let lead = answered.after(self.opening.len() + 2);
            frame.leads.extend(lead.map(|lead| ("tool", lead.to_owned())));
            // Where nothing closes the last answer, the next role's token is what ends a turn.
            if frame.endings.contains(&String::new())
                && let Some(next) = answered.text.strip_prefix(closed).map(str::trim_start)
                && let Some(token) = specials.in_text(next).into_iter().find(|at| at.start == 0)
            {
                endings.push(next[token].to_owned());
            }
        }
        frame.call_endings = Some(endings);
    }
}

impl Frame {
    /// Where the answer begins in the `text` that follows that of a message in this `role`.
    pub fn start_after(&self, role: &str, text: &str) -> Option<usize> {
        let (_, lead) = self.leads.iter().find(|(own, _)| *own == role)?;
        self.start_by(lead, text)
    }

    /// Where the answer begins in a `text` that should begin with `prompt`.
    pub fn start_by(&self, prompt: &str, text: &str) -> Option<usize> {
        let kept = shared_start(prompt, text).len();
        let fits =
            self.prefill.ends_with(&prompt[kept..]) && text[kept..].starts_with(&self.header);
        fits.then_some(kept + self.header.len())
    }
}

/// The start of what follows a middle answer, and of what follows the last, that closes them.
fn endings<'a>(
    after: [&'a str; 2],
    lead: &str,
    has_prompt: bool,
    specials: &Specials<'_>,
) -> [&'a str; 2] {
    let [middle, last] = after;
    let shared = shared_start(middle, last);
    let tokens = specials.in_text(shared);
    let ends_question = specials.in_text(lead).first().map(|token| &lead[token.clone()]);
    let is_known = |token: &&Range<usize>| {
        [specials.eos, ends_question].contains(&Some(&shared[(*token).clone()]))
    };
    // A template with no generation prompt may open another answer after the last.
    let closing = match has_prompt {
        true => tokens.last(),
        false => tokens.iter().find(is_known).or(tokens.first()),
    };
    if let Some(token) = closing {
        return [&shared[..token.end]; 2];
    }
    after.map(|text| match specials.in_text(text).first() {
        Some(token) if text[shared.len().min(token.start)..token.start].trim().is_empty() => {
            &text[..token.end]
        }
        _ if shared.trim().is_empty() => shared,
        _ => shared.trim_end(),
    })
}

impl Specials<'_> {
    /// Where they are in `text`, in order. What looks like a tag counts too, since a template may
    /// be used with a tokenizer that was not made for it.
    fn in_text(&self, text: &str) -> Vec<Range<usize>> {
        let present: Vec<_> = self.all.iter().filter(|token| text.contains(**token)).collect();
        let mut found: Vec<Range<usize>> = Vec::new();
        for (start, letter) in text.char_indices() {
            if found.last().is_some_and(|last| start < last.end) {
                continue;
            }
            let rest = &text[start..];
            let added = present.iter().filter(|token| rest.starts_with(**token));
            let tag = || {
                let inside = rest.strip_prefix('<')?;
                let len = inside.find(['<', '>', ' ', '\n'])?;
                inside[len..].starts_with('>').then_some(len + 2)
            };
            let len = added.map(|token| token.len()).max().filter(|_| !letter.is_whitespace());
            found.extend(len.or_else(tag).map(|len| start..start + len));
        }
        found
    }
}

/// The start of `text` that `other` has too. A tag of `text` is shared as a whole or not at all.
fn shared_start<'a>(text: &'a str, other: &str) -> &'a str {
    if other.starts_with(text) {
        return text;
    }
    let same = text.chars().zip(other.chars()).take_while(|(one, other)| one == other);
    let shared = &text[..same.map(|(letter, _)| letter.len_utf8()).sum()];
    match shared.rfind(['<', '[', '>', ']', '\n']) {
        Some(at) if shared[at..].starts_with(['<', '[']) => &shared[..at],
        _ => shared,
    }
}

fn dialogue() -> Vec<Message> {
    let turn = |nth: usize| Message::said(["user", ASSISTANT][nth % 2], &format!("Words{nth}"));
    (0..4).map(turn).collect()
}

fn made_up_tools() -> Value {
    let properties = json!({"city": {"type": "string", "description": "A city"}});
    let parameters = json!({"type": "object", "properties": properties, "required": ["city"]});
    let function = json!({"name": FUNCTION, "description": "A tool", "parameters": parameters});
    value_of(json!([{"type": "function", "function": function}]))
}

fn message_of(json: serde_json::Value) -> Message {
    Message::new(value_of(json)).expect("it is well made")
}

fn value_of(json: serde_json::Value) -> Value {
    serde_json::from_value(json).expect("any JSON is a value")
}
