//! What Jinja does in Python, where `minijinja` does otherwise.

use std::fmt::Write;

use minijinja::value::{Kwargs, ValueKind, from_args};
use minijinja::{Environment, Error, ErrorKind, State, Value};

/// Of a value's lists and objects. A template can make one that holds itself.
const DEEPEST: usize = 128;
const WIDEST_INDENT: usize = 64;
/// As `minijinja` charges for its own output.
const BYTES_PER_FUEL: usize = 64;

pub fn imitate_python(environment: &mut Environment<'_>) {
    environment.set_unknown_method_callback(call_method);
    environment.set_formatter(|output, state, value| match value.as_str() {
        Some(text) => Ok(output.write_str(text)?),
        None => Ok(output.write_str(&to_text(state, value)?)?),
    });
    environment.add_filter("tojson", to_json);
    environment.add_filter("string", |state: &State, value: &Value| match value.as_str() {
        Some(_) => Ok(value.clone()),
        None => to_text(state, value).map(Value::from),
    });
    environment.add_filter("trim", |state: &State, value: &Value, letters: Option<&str>| {
        let is_trimmed = |letter| letters.map_or(is_space(letter), |all| all.contains(letter));
        match value.as_str() {
            Some(text) => Ok(Value::from(text.trim_matches(is_trimmed))),
            None => to_text(state, value).map(|text| text.trim_matches(is_trimmed).into()),
        }
    });
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| {
        use ValueKind::{Iterable, Map, Seq, String, Undefined};
        // A slice of a list is an iterable here.
        matches!(value.kind(), Seq | Map | String | Undefined | Iterable)
    });
}

fn call_method(
    state: &mut State<'_, '_>,
    value: &Value,
    method: &str,
    arguments: &[Value],
) -> Result<Value, Error> {
    match (value.as_str(), method, arguments) {
        (Some(text), "strip", []) => Ok(text.trim_matches(is_space).into()),
        (Some(text), "lstrip", []) => Ok(text.trim_start_matches(is_space).into()),
        (Some(text), "rstrip", []) => Ok(text.trim_end_matches(is_space).into()),
        (Some(text), "removeprefix", _) => {
            let (prefix,): (&str,) = from_args(arguments)?;
            Ok(text.strip_prefix(prefix).unwrap_or(text).into())
        }
        (Some(text), "removesuffix", _) => {
            let (suffix,): (&str,) = from_args(arguments)?;
            Ok(text.strip_suffix(suffix).unwrap_or(text).into())
        }
        _ => minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments),
    }
}

/// Python counts the four separators of ASCII too.
fn is_space(letter: char) -> bool {
    letter.is_whitespace() || ('\x1c'..='\x1f').contains(&letter)
}

/// Python's `str`, of what is not a string.
fn to_text(state: &State<'_, '_>, value: &Value) -> Result<String, Error> {
    if value.is_undefined() {
        return Ok(String::new());
    }
    Writer::new(state, Style::default()).finish(value)
}

/// transformers' `tojson`, which is Python's `json.dumps`.
fn to_json(
    state: &State<'_, '_>,
    value: &Value,
    ensure_ascii: Option<bool>,
    options: Kwargs,
) -> Result<String, Error> {
    let indent = match options.get::<Option<Value>>("indent")?.filter(|indent| !indent.is_none()) {
        None => None,
        Some(indent) => Some(match indent.as_usize() {
            Some(width) if width > WIDEST_INDENT => return Err(refused("the indent is too wide")),
            Some(width) => " ".repeat(width),
            None => indent.to_string(),
        }),
    };
    let separators = match options.get::<Option<Vec<String>>>("separators")? {
        Some(given) => given.try_into().map_err(|_| refused("expected two separators"))?,
        None => [if indent.is_some() { "," } else { ", " }.into(), ": ".into()],
    };
    let style = Style {
        is_json: true,
        is_ascii: options.get::<Option<bool>>("ensure_ascii")?.or(ensure_ascii) == Some(true),
        sorts_keys: options.get::<Option<bool>>("sort_keys")? == Some(true),
        indent,
        separators,
    };
    options.assert_all_used()?;
    Writer::new(state, style).finish(value)
}

/// By default, that of `repr`.
#[derive(smart_default::SmartDefault)]
struct Style {
    is_json: bool,
    is_ascii: bool,
    sorts_keys: bool,
    indent: Option<String>,
    /// Between items, and after a key.
    #[default([", ".into(), ": ".into()])]
    separators: [String; 2],
}

struct Writer<'a, 'template, 'env> {
    state: &'a State<'template, 'env>,
    style: Style,
    text: String,
    /// How much of it has been paid for.
    charged: usize,
}

impl<'a, 'template, 'env> Writer<'a, 'template, 'env> {
    fn new(state: &'a State<'template, 'env>, style: Style) -> Self {
        Self { state, style, text: String::new(), charged: 0 }
    }

    fn finish(mut self, value: &Value) -> Result<String, Error> {
        self.value(value, 0)?;
        Ok(self.text)
    }

    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        // A list may hold one large value many times, so the work is paid for as it is done.
        let unpaid = self.text.len() - std::mem::replace(&mut self.charged, self.text.len());
        self.state.consume_fuel(1 + (unpaid / BYTES_PER_FUEL) as u64)?;
        if depth > DEEPEST {
            return Err(refused("a value is nested too deeply"));
        }
        let is_json = self.style.is_json;
        match value.kind() {
            ValueKind::String if is_json => self.json_string(value.as_str().unwrap_or_default()),
            ValueKind::String => self.python_string(value.as_str().unwrap_or_default()),
            ValueKind::None if is_json => self.text += "null",
            ValueKind::Bool if is_json => write!(self.text, "{}", value.is_true())?,
            ValueKind::Number if !value.is_integer() => self.float(value.clone().try_into()?),
            ValueKind::None | ValueKind::Bool | ValueKind::Number => write!(self.text, "{value}")?,
            ValueKind::Seq | ValueKind::Iterable => {
                let brackets = if value.is_tuple() && !is_json { ['(', ')'] } else { ['[', ']'] };
                self.items(brackets, value.try_iter()?, depth, |writer, item| {
                    writer.value(&item, depth + 1)
                })?;
            }
            ValueKind::Map => self.object(value, depth)?,
            other if is_json => return Err(refused(format!("{other} cannot be written as JSON"))),
            _ => write!(self.text, "{value}")?,
        }
        Ok(())
    }

    fn object(&mut self, object: &Value, depth: usize) -> Result<(), Error> {
        let mut keys: Vec<_> = object.try_iter()?.collect();
        if self.style.sorts_keys {
            keys.sort();
        }
        self.items(['{', '}'], keys.into_iter(), depth, |writer, key| {
            match key.as_str() {
                None if writer.style.is_json => writer.json_string(&to_text(writer.state, &key)?),
                _ => writer.value(&key, depth + 1)?,
            }
            writer.text += &writer.style.separators[1];
            writer.value(&object.get_item(&key)?, depth + 1)
        })
    }

    fn items(
        &mut self,
        [open, close]: [char; 2],
        items: impl Iterator<Item = Value>,
        depth: usize,
        write: impl Fn(&mut Self, Value) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.text.push(open);
        let mut is_empty = true;
        for item in items {
            if !is_empty {
                self.text += &self.style.separators[0];
            }
            is_empty = false;
            self.new_line(depth + 1)?;
            write(self, item)?;
        }
        if !is_empty {
            self.new_line(depth)?;
        }
        self.text.push(close);
        Ok(())
    }

    fn new_line(&mut self, depth: usize) -> Result<(), Error> {
        if let Some(indent) = &self.style.indent {
            self.state.consume_fuel((depth * indent.len() / BYTES_PER_FUEL) as u64)?;
            self.text.push('\n');
            self.text += &indent.repeat(depth);
        }
        Ok(())
    }

    /// Both languages give the fewest digits, and turn to an exponent at the same sizes.
    fn float(&mut self, number: f64) {
        let digits = format!("{number:?}");
        self.text += &match (digits.split_once('e'), &*digits, self.style.is_json) {
            (Some((mantissa, exponent)), ..) => {
                format!("{mantissa}e{:+03}", exponent.parse::<i32>().expect("Rust wrote it"))
            }
            (_, "inf" | "-inf", true) => digits.replace("inf", "Infinity"),
            (_, "NaN", false) => "nan".into(),
            _ => digits.clone(),
        };
    }

    fn json_string(&mut self, text: &str) {
        let json = serde_json::to_string(text).expect("a string");
        if !self.style.is_ascii {
            self.text += &json;
            return;
        }
        for unit in json.encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte @ ..0x7f) => self.text.push(byte.into()),
                _ => self.text += &format!("\\u{unit:04x}"),
            }
        }
    }

    fn python_string(&mut self, text: &str) {
        let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
        self.text.push(quote);
        for letter in text.chars() {
            match u32::from(letter) {
                _ if letter == quote || "\\\n\r\t".contains(letter) => {
                    self.text.extend(letter.escape_default());
                }
                _ if is_printable(letter) => self.text.push(letter),
                code @ ..0x100 => self.text += &format!("\\x{code:02x}"),
                code @ ..0x1_0000 => self.text += &format!("\\u{code:04x}"),
                code => self.text += &format!("\\U{code:08x}"),
            }
        }
        self.text.push(quote);
    }
}

/// Rust leaves the same classes of Unicode unescaped as Python does, except at the start of a text.
fn is_printable(letter: char) -> bool {
    if letter.is_ascii() {
        return !letter.is_ascii_control();
    }
    format!("a{letter}").escape_debug().count() == 2
}

fn refused(problem: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, problem.into())
}
