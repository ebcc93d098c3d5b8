//! Where a record is in its file, and saying so to people.

use std::io::{BufRead, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::progress::Heartbeat;
use crate::base::{Error, Result};
use crate::storage::open_text;

/// Offsets are in the file's text, after any decompression. Journals hold these.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Position {
    Byte(u64),
    /// The offset of an element of a JSON array, which may share its line with all the others.
    Element(u64),
    Row(u64),
}

/// No rank knows the lines before its own, so they are counted only when one has to be named.
pub struct LineCounter<'a> {
    path: &'a Path,
    text: Option<Box<dyn BufRead + Send>>,
    offset: u64,
    line: u64,
}

impl<'a> LineCounter<'a> {
    pub fn new(path: &'a Path) -> Self {
        Self { path, text: None, offset: 0, line: 1 }
    }

    /// The file and the line or row. Positions must come in order, as the file is read only once.
    pub fn describe(&mut self, position: Position, heartbeat: &Heartbeat) -> Result<String> {
        let place = match position {
            Position::Byte(offset) => format!("line {}", self.line_at(offset, heartbeat)?),
            Position::Element(offset) => {
                format!("line {}: the record at byte {offset}", self.line_at(offset, heartbeat)?)
            }
            Position::Row(row) => format!("row {row}, counting from 0"),
        };
        Ok(format!("{}: {place}", self.path.display()))
    }

    fn line_at(&mut self, offset: u64, heartbeat: &Heartbeat) -> Result<u64> {
        let text = match &mut self.text {
            Some(text) => text,
            None => self.text.insert(open_text(self.path)?),
        };
        let mut between = text.take(offset.saturating_sub(self.offset));
        loop {
            let block = between.fill_buf().map_err(|cause| Error::io("read", self.path, &cause))?;
            let len = block.len();
            if len == 0 {
                return Ok(self.line);
            }
            self.line += memchr::memchr_iter(b'\n', block).count() as u64;
            self.offset += len as u64;
            between.consume(len);
            heartbeat.beat()?;
        }
    }
}
