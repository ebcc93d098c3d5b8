//! From a conversation to its text and the targets in that.

use std::collections::BTreeMap;
use std::ops::Range;

use super::answers::Answers;
use super::conversation::{ContentForm, Conversation, Message, function_name};
use super::files::ChatFiles;
use super::frame::{Frame, Specials, Trial};
use super::template::{Context, Template};
use crate::base::{Error, Result};
use crate::prepare::tokenizer::Tokenizer;
use crate::settings::TrainOn;

const ADVICE: &str = "give --chat-template a copy with {% generation %} and {% endgeneration %} \
                      around each answer, or give --train-on all";

/// A tokenizer's chat templates, ready for use.
pub struct Chat {
    default: Renderer,
    /// What is wrong with it matters only to a conversation that has tools.
    tool_use: Option<Result<Renderer, String>>,
    /// The special tokens that the default template reads, and that nothing has given.
    pub unknown_tokens: Vec<&'static str>,
}

pub struct Rendered {
    pub text: String,
    /// The bytes that are trained on, in order.
    pub targets: Vec<Range<usize>>,
    /// Whether it had tools, calls or results that the template does not write.
    pub has_lost_calls: bool,
}

struct Renderer {
    name: String,
    template: Template,
    form: ContentForm,
    train_on: TrainOn,
    method: Method,
}

/// How targets are found.
enum Method {
    Everything,
    Tags,
    Frame(Frame),
}

impl Chat {
    /// `bos_token` and `eod_token` stand in for those that the tokenizer's files do not name.
    pub fn new(
        files: &ChatFiles,
        train_on: TrainOn,
        tokenizer: &Tokenizer,
        [bos_token, eod_token]: [Option<u32>; 2],
    ) -> Result<Self> {
        let mut named = files.special_tokens.clone();
        let eos_token = eod_token.or_else(|| tokenizer.end_token(None).ok());
        for (name, id) in [("bos_token", bos_token), ("eos_token", eos_token)] {
            if let Some(id) = id {
                named.entry(name.to_owned()).or_insert_with(|| Some(tokenizer.text_of(id)));
            }
        }
        let variables: BTreeMap<_, _> =
            named.iter().filter_map(|(name, text)| Some((name.clone(), text.clone()?))).collect();
        let specials = Specials {
            all: tokenizer.added_tokens().collect(),
            eos: variables.get("eos_token").map(String::as_str),
        };
        let renderer = |source: &str, has_tools| {
            let template = Template::compile(source, &variables).map_err(|problem| {
                format!("{} is not valid Jinja: {problem}; correct it", files.name)
            })?;
            Renderer::new(&files.name, template, has_tools, train_on, &specials)
        };
        let default = renderer(&files.templates.default, false).map_err(Error::settings)?;
        let mut unknown_tokens = vec!["bos_token", "eos_token"];
        unknown_tokens.retain(|&name| !named.contains_key(name) && default.template.reads(name));
        let tool_use = files.templates.tool_use.as_deref().map(|source| renderer(source, true));
        Ok(Self { default, tool_use, unknown_tokens })
    }

    pub fn render(&self, conversation: &Conversation) -> Result<Rendered, String> {
        match (&conversation.tools, &self.tool_use) {
            (Some(_), Some(Ok(renderer))) => renderer.render(conversation),
            (Some(_), Some(Err(problem))) => Err(format!("it has tools, and for those {problem}")),
            _ => self.default.render(conversation),
        }
    }
}

impl Renderer {
    fn new(
        name: &str,
        template: Template,
        has_tools: bool,
        train_on: TrainOn,
        specials: &Specials<'_>,
    ) -> Result<Self, String> {
        let trial = Trial::new(&template, has_tools).map_err(|problem| {
            format!(
                "{name} cannot render a plain conversation of two questions and answers: \
                 {problem}; correct it, or give another in --chat-template"
            )
        })?;
        let method = match train_on {
            TrainOn::All => Method::Everything,
            _ if trial.has_tags() => Method::Tags,
            _ => Method::Frame(trial.frame(specials).ok_or_else(|| {
                format!("{name} does not show where an answer begins and ends; {ADVICE}")
            })?),
        };
        let form = trial.form;
        Ok(Self { name: name.to_owned(), template, form, train_on, method })
    }

    fn render(&self, conversation: &Conversation) -> Result<Rendered, String> {
        let Conversation { messages, tools, len } = conversation;
        let mut messages: Vec<_> = messages.iter().map(|turn| turn.in_form(self.form)).collect();
        self.choose_answers(&mut messages)?;
        let context = Context { tools: tools.as_ref(), len: *len, add_generation_prompt: false };
        let text = (self.template.render(&messages, context))
            .map_err(|problem| format!("{} fails on it: {problem}", self.name))?;

        self.check_unusual_roles(&messages, &text)?;

        let answers = || Answers::new(&self.template, &messages, context, &text);
        let wants_all = messages.iter().all(|turn| turn.is_wanted || !turn.is_answer());
        let targets = match &self.method {
            Method::Everything => Ok(Vec::from_iter(Some(0..text.len()))),
            Method::Frame(frame) => answers().by_frame(frame),
            Method::Tags if !wants_all => answers().by_tags(),
            Method::Tags => match self.template.locate_tags(&messages, context) {
                Ok(located) if located.text == text => Ok(located.tagged),
                _ => Err(messages.iter().position(Message::is_answer).unwrap_or(0)),
            },
        };
        let targets = targets.map_err(|nth| {
            let name = &self.name;
            let advice = match self.method {
                Method::Tags => "give --train-on all",
                _ => ADVICE,
            };
            format!(
                "it cannot be told where {name} puts message {nth}, from 0 (to keep the record, \
                 {advice})"
            )
        })?;
        let mut calls =
            messages.iter().filter(|turn| turn.is_wanted).filter_map(Message::last_call);
        let is_trained_on =
            |name: &str| targets.iter().any(|range| text[range.clone()].contains(name));
        let last_tool =
            tools.as_ref().and_then(|tools| function_name(tools.try_iter().ok()?.last()?));
        let has_lost_calls = calls.any(|name| !is_trained_on(&name))
            || last_tool.is_some_and(|name| !text.contains(&name))
            || messages.iter().any(|turn| turn.role() == "tool" && turn.is_left_out_of(&text));
        Ok(Rendered { text, targets, has_lost_calls })
    }

    /// Many templates pass over a role that they do not know.
    fn check_unusual_roles(&self, messages: &[Message], text: &str) -> Result<(), String> {
        for message in messages.iter().filter(|message| !message.has_usual_role()) {
            if message.is_left_out_of(text) {
                let role = format!("{:.40}", message.role());
                return Err(format!("{} leaves out its message in the role {role:?}", self.name));
            }
        }
        Ok(())
    }

    /// Leaves only those wanted that `--train-on` means.
    fn choose_answers(&self, messages: &mut [Message]) -> Result<(), String> {
        let last = messages.iter().rposition(|turn| turn.is_answer() && turn.is_wanted);
        match (self.train_on, last) {
            _ if messages.is_empty() => return Err("it has no messages".to_owned()),
            (TrainOn::All, _) | (TrainOn::Assistant, Some(_)) => {}
            (_, Some(last)) => messages[..last].iter_mut().for_each(|turn| turn.is_wanted = false),
            (_, None) => return Err("it has no turn of the \"assistant\" to train on".to_owned()),
        }
        Ok(())
    }
}
