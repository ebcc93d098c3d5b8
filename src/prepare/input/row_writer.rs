//! Writing a row of a table as JSON, so that a layout is read in one way from every container.

use std::fmt::Display;
use std::io::Write;

use chrono::NaiveDateTime;

use super::chunk::{LONGEST_RECORD, too_long};
use super::schema::{Layout, Schema};

/// The error is what is wrong with the row.
pub type Written = Result<(), String>;

pub struct RowWriter {
    json: Vec<u8>,
    /// A table gives each object the keys that any has, with null for those that it lacked.
    keeps_null_fields: bool,
}

impl RowWriter {
    pub fn new(schema: &Schema) -> Self {
        Self { json: Vec::new(), keeps_null_fields: schema.layout == Layout::Entries }
    }

    /// The JSON of a row that has these named `cells`.
    pub fn row<'a, T>(
        &mut self,
        cells: impl Iterator<Item = (&'a str, T)>,
        mut write: impl FnMut(&mut Self, T) -> Written,
    ) -> Result<&str, String> {
        self.json.clear();
        self.joined(*b"{}", cells, |writer, (name, cell)| {
            writer.key(name)?;
            write(writer, cell).map_err(|problem| format!("in {name:?}, {problem}"))
        })?;
        Ok(str::from_utf8(&self.json).expect("only text was written"))
    }

    /// Each of `fields` has its name, and says whether it is null.
    pub fn object<'a, T>(
        &mut self,
        fields: impl Iterator<Item = (&'a str, bool, T)>,
        mut write: impl FnMut(&mut Self, T) -> Written,
    ) -> Written {
        let keeps_null_fields = self.keeps_null_fields;
        let kept = fields.filter(|&(_, is_null, _)| !is_null || keeps_null_fields);
        self.joined(*b"{}", kept, |writer, (name, _, field)| {
            writer.key(name)?;
            write(writer, field)
        })
    }

    pub fn list<T>(
        &mut self,
        items: impl Iterator<Item = T>,
        write: impl FnMut(&mut Self, T) -> Written,
    ) -> Written {
        self.joined(*b"[]", items, write)
    }

    pub fn string(&mut self, text: &str) -> Written {
        self.check_room_for(text.len())?;
        serde_json::to_writer(&mut self.json, text).map_err(|cause| cause.to_string())
    }

    /// A cell whose type is JSON.
    pub fn json(&mut self, json: &str) -> Written {
        self.check_room_for(json.len())?;
        self.literal(json)
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> Written {
        self.string(str::from_utf8(bytes).map_err(|_| "found bytes that are not UTF-8 text")?)
    }

    /// What JSON spells as Rust does: a whole number, a truth or null.
    pub fn literal(&mut self, value: impl Display) -> Written {
        write!(self.json, "{value}").map_err(|cause| cause.to_string())
    }

    /// As Python's `json` writes it.
    pub fn float(&mut self, number: f64) -> Written {
        match number {
            f64::INFINITY => self.literal("Infinity"),
            f64::NEG_INFINITY => self.literal("-Infinity"),
            _ => self.literal(format_args!("{number:?}")),
        }
    }

    /// In ISO 8601, as UTC.
    pub fn time(&mut self, time: Option<NaiveDateTime>) -> Written {
        self.string(&format!("{:?}", time.ok_or("found a date that no calendar has")?))
    }

    fn key(&mut self, name: &str) -> Written {
        self.string(name)?;
        self.literal(':')
    }

    fn joined<T>(
        &mut self,
        [open, close]: [u8; 2],
        items: impl Iterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> Written,
    ) -> Written {
        self.json.push(open);
        for (nth, item) in items.enumerate() {
            self.check_room_for(1)?;
            if nth > 0 {
                self.json.push(b',');
            }
            write(self, item)?;
        }
        self.json.push(close);
        Ok(())
    }

    fn check_room_for(&self, len: usize) -> Written {
        if self.json.len() + len > LONGEST_RECORD { Err(too_long()) } else { Ok(()) }
    }
}
