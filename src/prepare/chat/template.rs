//! Running a chat template as transformers does.
//!
//! A template is a program from a stranger. It can reach nothing but its variables, and its steps,
//! its memory and its output are bounded by the size of the conversation.

use std::collections::BTreeMap;
use std::fmt::Write;

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind, State, Value};

use super::conversation::Message;
use super::marks::{self, CLOSE, Located, OPEN};
use super::python::imitate_python;

const NAME: &str = "template";
/// The variable that has `{% generation %}` blocks write their marks.
const IS_MARKING: &str = "pretrain_loader_is_marking";
/// A step takes one unit of fuel, and so do 64 bytes of memory. Public templates need about 10,000
/// for a conversation with tools.
const USUAL_FUEL: u64 = 1 << 20;
const MOST_FUEL: u64 = 1 << 26;
/// Each level takes room on the thread's stack. A call of a macro counts as about 6.
const DEEPEST_RECURSION: usize = 150;
/// What `strftime_now` takes for today, so that every run gives the same tokens. It is the date
/// that Llama 3.1's template has by default.
const TODAY: Option<chrono::NaiveDate> = chrono::NaiveDate::from_ymd_opt(2024, 7, 26);

pub struct Template {
    environment: Environment<'static>,
}

/// All that is rendered, but for the messages.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub tools: Option<&'a Value>,
    /// The bytes of the record.
    pub len: usize,
    pub add_generation_prompt: bool,
}

impl Template {
    /// `variables` are the tokenizer's special tokens, such as `bos_token`.
    pub fn compile(source: &str, variables: &BTreeMap<String, String>) -> Result<Self, String> {
        let mut environment = Environment::new();
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
        environment.set_syntax(syntax.map_err(describe)?);
        environment.set_fuel(Some(USUAL_FUEL));
        environment.set_recursion_limit(DEEPEST_RECURSION);
        imitate_python(&mut environment);
        environment.remove_global("debug");
        environment.add_function("raise_exception", raise_exception);
        environment.add_function("strftime_now", strftime_now);
        environment.add_filter("generation", generation);
        for (name, text) in variables {
            environment.add_global(name.clone(), text.clone());
        }
        environment.add_template_owned(NAME, with_tags_as_filters(source)).map_err(describe)?;
        Ok(Self { environment })
    }

    /// Whether it reads a variable that it does not set itself.
    pub fn reads(&self, variable: &str) -> bool {
        let template = self.environment.get_template(NAME).expect("it was added");
        template.undeclared_variables(false).contains(variable)
    }

    pub fn render(&self, messages: &[Message], context: Context<'_>) -> Result<String, String> {
        self.run(messages.iter().map(|message| message.value.clone()).collect(), context, false)
    }

    /// Renders `messages` with marks. `has_first_mark` says whose start is to be found too.
    pub fn locate(
        &self,
        messages: &[Message],
        context: Context<'_>,
        has_first_mark: impl Fn(usize) -> bool,
    ) -> Result<Located, String> {
        let marked = messages.iter().enumerate().map(|(nth, message)| {
            // Templates ask whether an answer has any text.
            if message.is_answer() && message.is_blank() {
                return message.value.clone();
            }
            marks::marked(message, nth, has_first_mark(nth)).value
        });
        Ok(Located::new(&self.run(marked.collect(), context, true)?, messages.len()))
    }

    /// Renders `messages` with only the marks of `{% generation %}` blocks.
    pub fn locate_tags(
        &self,
        messages: &[Message],
        context: Context<'_>,
    ) -> Result<Located, String> {
        let values = messages.iter().map(|message| message.value.clone()).collect();
        Ok(Located::new(&self.run(values, context, true)?, 0))
    }

    fn run(
        &self,
        messages: Vec<Value>,
        context: Context<'_>,
        marks: bool,
    ) -> Result<String, String> {
        let Context { tools, len, add_generation_prompt } = context;
        let turns = messages.len() as u64;
        // Some templates look at every message, or copy all their text so far, for each message.
        let fuel = (8 + turns / 16) * len as u64 + 2000 * turns + 32 * turns * turns;
        let mut larger = None;
        if fuel > USUAL_FUEL {
            larger.insert(self.environment.clone()).set_fuel(Some(fuel.min(MOST_FUEL)));
        }
        let template = larger.as_ref().unwrap_or(&self.environment).get_template(NAME);
        let variables = Value::from_pairs([
            ("messages", Value::from(messages)),
            ("tools", tools.cloned().into()),
            ("documents", ().into()),
            ("add_generation_prompt", add_generation_prompt.into()),
            (IS_MARKING, marks.into()),
        ]);
        let text = template.expect("it was added").render(variables).map_err(describe)?;
        let longest = (1 << 20) + 16 * len + 1024 * turns as usize;
        if text.len() > longest {
            return Err(format!(
                "it writes {} bytes, which is over the limit of {longest}",
                text.len()
            ));
        }
        Ok(text)
    }
}

/// `minijinja` has no tags of one's own. transformers gives each block a scope, as `with` does.
fn with_tags_as_filters(source: &str) -> String {
    let mut pieces = source.split("{%");
    let mut rewritten = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let tag = piece.split_once("%}").map(|(tag, _)| tag.trim_matches(['-', '+']).trim());
        rewritten += "{%";
        rewritten += &match tag {
            Some(tag @ "generation") => piece.replacen(tag, "with %}{% filter generation", 1),
            Some(tag @ "endgeneration") => piece.replacen(tag, "endfilter %}{% endwith", 1),
            _ => piece.to_owned(),
        };
    }
    rewritten
}

fn generation(state: &State<'_, '_>, text: &Value) -> Value {
    if state.lookup(IS_MARKING).is_some_and(|is_marking| is_marking.is_true()) {
        return format!("{OPEN}{text}{CLOSE}").into();
    }
    text.clone()
}

fn raise_exception(message: &Value) -> Result<Value, Error> {
    Err(Error::new(ErrorKind::InvalidOperation, message.to_string()))
}

fn strftime_now(format: &str) -> Result<String, Error> {
    let now = TODAY.expect("it is a date").and_time(chrono::NaiveTime::MIN);
    let mut text = String::new();
    match write!(text, "{}", now.format(format)) {
        Ok(()) => Ok(text),
        Err(_) => Err(Error::new(ErrorKind::InvalidOperation, "strftime_now has no such format")),
    }
}

fn describe(error: Error) -> String {
    let problem = match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => "it is over the limit of a template's work and memory".into(),
        (ErrorKind::InvalidOperation, Some(detail)) => format!("{detail:.300}"),
        (kind, Some(detail)) => format!("{kind}: {detail:.300}"),
        (kind, None) => kind.to_string(),
    };
    match error.line() {
        Some(line) => format!("{problem} (at its line {line})"),
        None => problem,
    }
}
