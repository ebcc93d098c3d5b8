//! Reading whole records of a text file in bounded memory, and turning their bytes into text.

use std::borrow::Cow;
use std::io::{self, BufRead};

use simdutf8::compat::from_utf8;

use super::chunk::{
    LONG_RECORD, LONGEST_RECORD, LongRecordGuard, LongRecordLock, Problem, too_long,
};
use super::framing::Framer;
use super::json;
use super::position::Position;
use crate::base::Result;
use crate::base::text::{bare, without_bom};
use crate::prepare::syntax::Syntax;

const EXPECTED: &str = "expected lines of UTF-8 text";
/// A record that is too long is passed over in steps, between which the job can beat or end.
const SKIPPED_AT_A_TIME: usize = 64 << 20;

/// It is given a document of plain text or the JSON of a record, or what is wrong with that.
pub type VisitText<'a> = &'a mut dyn FnMut(Position, Result<&str, Problem>) -> Result<()>;

pub struct RecordReader<'a> {
    text: Box<dyn BufRead + Send>,
    syntax: Syntax,
    framer: Framer,
    /// Of the next byte of `text`.
    offset: u64,
    /// Whether that byte is in a record which is too long.
    is_skipping: bool,
    long_records: &'a LongRecordLock,
}

pub struct RawRecords<'a> {
    syntax: Syntax,
    /// In the file's text, after any decompression.
    offset: u64,
    pub bytes: Vec<u8>,
    /// Where in `bytes` each record ends.
    ends: Vec<usize>,
    /// The offset of the record after them, if that is too long.
    too_long_at: Option<u64>,
    /// What is wrong with the way in which the file ends after them.
    problem_at_end: Option<&'static str>,
    pub is_last: bool,
    guard: Option<LongRecordGuard<'a>>,
}

impl<'a> RecordReader<'a> {
    /// `text` begins at `offset`, where a record does.
    pub fn new(
        text: Box<dyn BufRead + Send>,
        syntax: Syntax,
        offset: u64,
        long_records: &'a LongRecordLock,
    ) -> Self {
        Self { text, syntax, framer: Framer::new(syntax), offset, is_skipping: false, long_records }
    }

    /// The records that begin in the next `len` bytes, up to one that is too long.
    pub fn read(&mut self, len: u64) -> io::Result<RawRecords<'a>> {
        const USUAL_REST: usize = 64 << 10;
        let mut records = RawRecords {
            syntax: self.syntax,
            offset: self.offset,
            bytes: Vec::with_capacity(len as usize + USUAL_REST),
            ends: Vec::new(),
            too_long_at: None,
            problem_at_end: None,
            is_last: false,
            guard: None,
        };
        if self.is_skipping {
            self.is_skipping = !self.pass(SKIPPED_AT_A_TIME, |_| ())?;
        } else {
            while (records.bytes.len() as u64) < len && !self.is_skipping && !self.is_at_end()? {
                self.read_record(&mut records)?;
            }
        }
        records.is_last = self.is_at_end()?;
        records.problem_at_end = self.framer.problem_at_end().filter(|_| records.is_last);
        Ok(records)
    }

    fn read_record(&mut self, records: &mut RawRecords<'a>) -> io::Result<()> {
        let start = records.bytes.len();
        let mut has_ended = self.pass(LONG_RECORD, |block| records.bytes.extend(block))?;
        if !has_ended && !self.is_at_end()? {
            records.guard.get_or_insert_with(|| self.long_records.wait());
            let rest = LONGEST_RECORD - LONG_RECORD;
            has_ended = self.pass(rest, |block| records.bytes.extend(block))?;
        }
        if !has_ended && !self.is_at_end()? {
            let text_start = records.bytes.len() - records.bytes[start..].trim_ascii_start().len();
            records.too_long_at = Some(records.offset + text_start as u64);
            records.bytes.truncate(start);
            self.is_skipping = true;
        } else if has_ended || self.syntax != Syntax::JsonArray {
            records.ends.push(records.bytes.len());
        }
        Ok(())
    }

    /// Gives `take` up to `most` bytes of the current record, and says whether they complete it.
    fn pass(&mut self, mut most: usize, mut take: impl FnMut(&[u8])) -> io::Result<bool> {
        loop {
            let block = self.text.fill_buf()?;
            let block = &block[..block.len().min(most)];
            let end = self.framer.end_in(block);
            let len = end.unwrap_or(block.len());
            take(&block[..len]);
            self.text.consume(len);
            self.offset += len as u64;
            most -= len;
            if end.is_some() || len == 0 {
                return Ok(end.is_some());
            }
        }
    }

    fn is_at_end(&mut self) -> io::Result<bool> {
        Ok(self.text.fill_buf()?.is_empty())
    }
}

impl RawRecords<'_> {
    pub fn for_each_text(&self, visit: VisitText<'_>) -> Result<()> {
        let mut start = 0;
        for &end in &self.ends {
            let record = &self.bytes[start..end];
            let offset = self.offset + start as u64;
            if self.syntax != Syntax::JsonArray {
                visit_lines(record, offset, self.syntax, visit)?;
            } else if offset > 0 {
                visit_element(record, offset, visit)?;
            }
            start = end;
        }

        if let Some(offset) = self.too_long_at {
            let problem = if self.syntax == Syntax::JsonArray {
                // A stray quote makes the rest of an array look like one element.
                Problem::Fatal(too_long() + "; check that the file is valid JSON")
            } else {
                Problem::Skippable(too_long())
            };
            visit(Position::Byte(offset), Err(problem))?;
        }
        let after = Position::Byte(self.offset + start as u64);
        match self.problem_at_end {
            Some(problem) => visit(after, Err(Problem::Fatal(problem.to_owned()))),
            None => Ok(()),
        }
    }
}

fn visit_lines(record: &[u8], offset: u64, syntax: Syntax, visit: VisitText<'_>) -> Result<()> {
    let mut refuse = |at: usize, found: &str| {
        let problem = Problem::Skippable(format!("{found}; {EXPECTED}"));
        visit(Position::Byte(offset + at as u64), Err(problem))
    };
    let text = match from_utf8(record) {
        Ok(text) => text,
        Err(cause) => return refuse(cause.valid_up_to(), &cause.to_string()),
    };
    if syntax.is_plain()
        && let Some(at) = memchr::memchr(0, record)
    {
        return refuse(at, "found a zero byte, as in UTF-16 or a binary file");
    }

    let mut visit_unless_blank = |document: &str| {
        if is_blank(document) { Ok(()) } else { visit(Position::Byte(offset), Ok(document)) }
    };
    match syntax {
        // Some programs still end lines with a carriage return alone.
        Syntax::PlainText => bare(text).split('\r').try_for_each(visit_unless_blank),
        Syntax::Paragraphs => paragraphs(&with_plain_breaks(text), visit_unless_blank),
        Syntax::WholeText => visit_unless_blank(without_outer_breaks(&with_plain_breaks(text))),
        _ => visit_unless_blank(bare(text)),
    }
}

/// `record` ends with the comma or bracket after the element.
fn visit_element(record: &[u8], offset: u64, visit: VisitText<'_>) -> Result<()> {
    let element = match record {
        [element @ .., b',' | b']'] => element,
        _ => record,
    };
    let indent = element.len() - element.trim_ascii_start().len();
    let position = Position::Element(offset + indent as u64);
    match from_utf8(element.trim_ascii()) {
        Ok("") => Ok(()),
        Ok(json) => visit(position, Ok(json)),
        Err(cause) => {
            let json = String::from_utf8_lossy(element);
            visit(position, Err(json::in_array(format!("{cause}; expected UTF-8"), &json)))
        }
    }
}

/// With a line feed for each line break, and no byte-order mark at the start of a line.
fn with_plain_breaks(text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(without_bom(text));
    for saved in ["\r\n", "\r", "\n\u{feff}"] {
        if text.contains(saved) {
            text = text.replace(saved, "\n").into();
        }
    }
    text
}

/// From the start of the first line that is not blank to the end of the last.
fn without_outer_breaks(text: &str) -> &str {
    let first = text.len() - text.trim_start().len();
    let start = text[..first].rfind('\n').map_or(0, |at| at + 1);
    let last = text.trim_end().len().max(start);
    let end = text[last..].find('\n').map_or(text.len(), |at| last + at);
    &text[start..end]
}

/// The framer has cut only at the blank lines that it can tell from their bytes.
fn paragraphs(text: &str, mut visit: impl FnMut(&str) -> Result<()>) -> Result<()> {
    let mut start = 0;
    let mut end = 0;
    for line in text.split_inclusive('\n') {
        end += line.len();
        if is_blank(line) || end == text.len() {
            visit(without_outer_breaks(&text[start..end]))?;
            start = end;
        }
    }
    Ok(())
}

pub fn is_blank(text: &str) -> bool {
    text.trim_start().is_empty()
}
