//! From the JSON of a record to what its schema reads of it.

use std::borrow::Cow;

use super::chunk::{LONG_RECORD, Problem, Record};
use super::json::{self, Values};
use super::memory::can_allocate;
use super::schema::{Layout, Schema};
use super::{conversations, tokens};

/// Parsed, a list of small values takes this many times the bytes of its JSON.
const GROWTH: u64 = 40;

pub struct Parser<'a> {
    schema: &'a Schema,
    texts: Values<'a>,
}

impl<'a> Parser<'a> {
    pub fn new(schema: &'a Schema) -> Self {
        Self { schema, texts: Values::new(schema) }
    }

    pub fn parse<'b>(&'b mut self, json: &'b str) -> Result<Record<'b>, Problem> {
        let record = match self.schema.layout {
            Layout::Texts => self.texts.read(json).map(Record::Texts),
            Layout::Entries => json::check_object(json).map(|()| Record::Entry(on_one_line(json))),
            Layout::Messages | Layout::Alpaca => {
                check_memory_for(json)?;
                conversations::read(json, self.schema).map(Record::Conversations)
            }
            Layout::Tokens => {
                check_memory_for(json)?;
                tokens::read(json, self.schema).map(Record::Tokens)
            }
        };
        record.map_err(Problem::Skippable)
    }
}

/// The output must not depend on the host, so such a record is not skipped.
fn check_memory_for(json: &str) -> Result<(), Problem> {
    let needed = GROWTH * json.len() as u64;
    if json.len() <= LONG_RECORD || can_allocate(needed) {
        return Ok(());
    }
    Err(Problem::Fatal(format!(
        "reading its {} MiB may take {} MiB, which is over the limit of this process's memory; cut \
         it into shorter records, or give the job more memory",
        json.len() >> 20,
        needed >> 20
    )))
}

/// JSON has line breaks only between its values.
fn on_one_line(json: &str) -> Cow<'_, str> {
    let json = json.trim_ascii();
    match memchr::memchr2(b'\n', b'\r', json.as_bytes()) {
        None => json.into(),
        Some(_) => json.split(['\n', '\r']).map(str::trim_ascii).collect(),
    }
}
