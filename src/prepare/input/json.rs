//! Taking values out of a JSON record, and passing over the rest without building it.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::marker::PhantomData;

use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor,
};

use super::chunk::{Problem, Texts};
use super::schema::{PROMPT, Prompt, Schema, quoted};
use crate::base::text::{json_hint, replace_non_numbers, without_bom};

/// Whether a file that begins with `head` is one array of records. A line of a log, or of other
/// JSON, may begin with a bracket too.
pub fn begins_an_array(head: &str) -> bool {
    let Some(inside) = without_bom(head).trim_ascii_start().strip_prefix('[') else { return false };
    let is_alone_on_its_line = inside.lines().next().is_none_or(|rest| rest.trim().is_empty());
    is_alone_on_its_line || inside.trim_start().starts_with(['{', ']'])
}

/// Whether an `element` of an array that has this `problem` can be skipped. If it is not JSON, it
/// may have been cut in the wrong place, and may hide any number of others.
pub fn in_array(problem: String, element: &str) -> Problem {
    match as_python_reads(element, |json| serde_json::from_str(json)) {
        Ok(IgnoredAny) => Problem::Skippable(problem),
        Err(_) => Problem::Fatal(format!("{problem}; an array must be valid JSON; correct it")),
    }
}

/// In alphabetical order.
pub fn keys(record: &str) -> Result<Vec<String>, String> {
    let keys = as_python_reads(record, |json| read_object(json, Keys))?;
    Ok(keys.into_iter().collect())
}

pub fn check_object(record: &str) -> Result<(), String> {
    pick::<IgnoredAny>(record, &[]).map(drop)
}

/// The value under each of `names`. A null is as good as none.
pub fn pick<T: DeserializeOwned>(record: &str, names: &[&str]) -> Result<Vec<Option<T>>, String> {
    as_python_reads(record, |json| read_object(json, Picker { names, kind: PhantomData }))
}

/// Whether `record` has a list or an object under `name`.
pub fn is_nested(record: &str, name: &str) -> bool {
    pick::<Vec<IgnoredAny>>(record, &[name]).is_ok_and(|found| found[0].is_some())
        || pick::<BTreeMap<String, IgnoredAny>>(record, &[name])
            .is_ok_and(|found| found[0].is_some())
}

/// What is wrong with a `record` that has no value under `name`.
pub fn lacking(record: &str, name: &str) -> String {
    match keys(record) {
        Ok(keys) if keys.iter().any(|key| key == name) => format!("{name:?} is null"),
        Ok(keys) => format!("found {}; expected {name:?}, as in the first record", quoted(&keys)),
        Err(problem) => problem,
    }
}

fn read_object<'a, V: Visitor<'a>>(json: &'a str, visitor: V) -> serde_json::Result<V::Value> {
    let mut input = serde_json::Deserializer::from_str(json);
    let value = input.deserialize_map(visitor)?;
    input.end().map(|()| value)
}

/// Python's `json` writes and reads `NaN`, `Infinity` and `-Infinity`. They are looked for only
/// once `parse` has failed, so other records cost nothing.
fn as_python_reads<T>(
    record: &str,
    mut parse: impl FnMut(&str) -> serde_json::Result<T>,
) -> Result<T, String> {
    let cause = match parse(record) {
        Ok(value) => return Ok(value),
        Err(cause) => cause,
    };
    match replace_non_numbers(record, |_| "null".into()) {
        Cow::Owned(json) => parse(&json).map_err(|cause| describe(&cause, &json)),
        Cow::Borrowed(_) => Err(describe(&cause, record)),
    }
}

struct Keys;

impl<'de> Visitor<'de> for Keys {
    type Value = BTreeSet<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        // Each takes many times its length in memory.
        const MOST: usize = 100_000;
        let mut keys = BTreeSet::new();
        while let Some((key, IgnoredAny)) = object.next_entry()? {
            if keys.len() < MOST {
                keys.insert(key);
            }
        }
        Ok(keys)
    }
}

struct Picker<'a, T> {
    names: &'a [&'a str],
    kind: PhantomData<T>,
}

impl<'de, T: DeserializeOwned> Visitor<'de> for Picker<'_, T> {
    type Value = Vec<Option<T>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut values: Vec<_> = self.names.iter().map(|_| None).collect();
        let mut key = String::new();
        while object.next_key_seed(Text { into: &mut key, under: "" })?.is_some() {
            match self.names.iter().position(|&name| name == key) {
                Some(place) => values[place] = object.next_value()?,
                None => object.next_value().map(|IgnoredAny| ())?,
            }
        }
        Ok(values)
    }
}

/// The strings under a schema's keys. They are kept from record to record, so as to allocate once.
pub struct Values<'a> {
    schema: &'a Schema,
    texts: Vec<String>,
    key: String,
    /// A bit for each key that the record has had so far.
    seen: u32,
}

impl<'a> Values<'a> {
    pub fn new(schema: &'a Schema) -> Self {
        Self { schema, texts: vec![String::new(); schema.keys.len()], key: String::new(), seen: 0 }
    }

    pub fn read(&mut self, record: &str) -> Result<Texts<'_>, String> {
        as_python_reads(record, |json| {
            self.seen = 0;
            read_object(json, &mut *self)
        })?;
        if let Some(key) = self.schema.keys.get(self.seen.trailing_ones() as usize) {
            return Err(lacking(record, key));
        }
        Ok(self.texts.iter().map(String::as_str).collect())
    }
}

impl<'de> Visitor<'de> for &mut Values<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let Values { schema, texts, key, seen } = self;
        while object.next_key_seed(Text { into: key, under: "" })?.is_some() {
            if let Some(place) = schema.keys.iter().position(|wanted| wanted == key) {
                object.next_value_seed(Text { into: &mut texts[place], under: key })?;
                *seen |= 1 << place;
            } else if key == PROMPT && schema.has_pairs() && schema.prompt != Prompt::UnderFirstKey
            {
                return Err(de::Error::custom("found a \"prompt\", which the first record lacks"));
            } else {
                object.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}

struct Text<'a> {
    into: &'a mut String,
    under: &'a str,
}

impl<'de> DeserializeSeed<'de> for Text<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_str(self)
    }
}

impl Visitor<'_> for Text<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a string under {:?}", self.under)
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        text.clone_into(self.into);
        Ok(())
    }
}

/// The parser counts lines from the start of the record, and quotes a stray string whatever its
/// length.
fn describe(cause: &serde_json::Error, record: &str) -> String {
    let whole = cause.to_string();
    let problem = whole.rsplit_once(" at line ").map_or(&*whole, |(problem, _)| problem);
    let hint = if problem.starts_with("invalid type: sequence, expected a string") {
        " (if it holds messages, name it in --keys, as in messages=NAME)"
    } else if problem.contains("hex escape") {
        " (half of a surrogate pair is not text)"
    } else if cause.is_syntax() {
        json_hint(record)
    } else {
        ""
    };
    match cause.line() {
        0 | 1 => format!("{problem:.200} at column {}{hint}", cause.column()),
        line => format!("{problem:.200} in its line {line}, at column {}{hint}", cause.column()),
    }
}
