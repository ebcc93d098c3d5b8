//! Taking the text out of a line of JSON, and passing over the rest without building it.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};

use super::chunk::Texts;
use super::schema::{PROMPT, Schema, quoted};
use crate::base::text::json_hint;

pub fn keys(line: &str) -> Result<Vec<String>, String> {
    let object: BTreeMap<String, IgnoredAny> = serde_json::from_str(line).map_err(|cause| {
        let expected = "expected a JSON object on each line, or plain text in a file named *.txt";
        format!("{}; {expected}", describe(&cause, line))
    })?;
    Ok(object.into_keys().collect())
}

/// The values of a schema's keys. They are kept from line to line, so as to allocate once.
pub struct Values<'a> {
    schema: &'a Schema,
    texts: Vec<String>,
    key: String,
    /// A bit for each key that the line has had so far.
    seen: u32,
}

impl<'a> Values<'a> {
    pub fn new(schema: &'a Schema) -> Self {
        Self { schema, texts: vec![String::new(); schema.keys.len()], key: String::new(), seen: 0 }
    }

    pub fn read(&mut self, line: &str) -> Result<Texts<'_>, String> {
        self.seen = 0;
        let mut input = serde_json::Deserializer::from_str(line);
        input.deserialize_map(&mut *self).and_then(|()| input.end()).map_err(|cause| {
            format!("{}; correct or remove the line, and run again", describe(&cause, line))
        })?;
        match self.schema.keys.get(self.seen.trailing_ones() as usize) {
            None => Ok(self.texts.iter().map(String::as_str).collect()),
            Some(key) => Err(format!(
                "found {}; expected {key:?}, as in the first record; correct or remove the line, \
                 and run again",
                quoted(&keys(line)?)
            )),
        }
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
            } else if schema.is_masked() && key == PROMPT {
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

/// To the parser every line is line 1, and it quotes a stray string whatever its length.
fn describe(cause: &serde_json::Error, line: &str) -> String {
    let whole = cause.to_string();
    let problem = whole.rsplit_once(" at line ").map_or(&*whole, |(problem, _)| problem);
    let hint = if problem.starts_with("invalid type: sequence") {
        " (apply any chat template first)"
    } else if problem.contains("hex escape") {
        " (half of a surrogate pair is not text)"
    } else if cause.is_syntax() {
        json_hint(line)
    } else {
        ""
    };
    format!("{problem:.200} at column {}{hint}", cause.column())
}
