//! Chunks of JSON and of plain text.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::chunk::{Chunk, ChunkReader, LongRecordLock, Problem, Record, Records, Texts, Visit};
use super::json;
use super::parser::Parser;
use super::raw_records::{RawRecords, RecordReader};
use super::schema::Schema;
use super::split::{OVERHANG, Split};
use crate::base::{Error, Result};
use crate::prepare::syntax::Syntax;
use crate::storage::{decompressed, is_fault_of_storage};

/// Gives the lines that begin in a range of a file's bytes, as one chunk.
pub struct RangeReader<'a> {
    pub split: &'a Split<'a>,
    pub schema: &'a Schema,
    pub long_records: &'a LongRecordLock,
}

impl<'a> RangeReader<'a> {
    /// `text` begins with the byte before the range, if there is one.
    fn read(&self, mut text: Box<dyn BufRead + Send>) -> io::Result<RawRecords<'a>> {
        let range = &self.split.range;
        let mut offset = range.start;
        if offset > 0 {
            let skipped = text.by_ref().take(range.end - offset + 1).skip_until(b'\n')?;
            offset = offset - 1 + skipped as u64;
        }
        let mut reader =
            RecordReader::new(text, self.split.input.syntax, offset, self.long_records);
        reader.read(range.end - offset)
    }
}

impl<'a> ChunkReader<'a> for RangeReader<'a> {
    fn next(&mut self) -> Result<Chunk<'a>> {
        let Split { input, ref range, input_bytes, .. } = *self.split;
        let text = self.split.open_range()?.stream(range.start.saturating_sub(1)..input.len);
        let raw = self.read(Box::new(BufReader::with_capacity(OVERHANG, text)));
        let raw = raw.map_err(|cause| unreadable(&input.path, &cause))?;
        let records = Box::new(TextRecords { raw, syntax: input.syntax, schema: self.schema });
        Ok(Chunk { records, read_so_far: input_bytes, is_last: true })
    }
}

/// Gives the records of a file that can only be read from its start.
pub struct StreamReader<'a> {
    split: &'a Split<'a>,
    schema: &'a Schema,
    records: RecordReader<'a>,
    /// How much of the file has been taken, before any decompression.
    stored_bytes: Arc<AtomicU64>,
}

impl<'a> StreamReader<'a> {
    pub fn open(
        split: &'a Split<'a>,
        schema: &'a Schema,
        long_records: &'a LongRecordLock,
    ) -> Result<Self> {
        let input = split.input;
        let stored_bytes = Arc::default();
        let stored =
            Counted { inner: input.open()?.stream(0..input.len), bytes: Arc::clone(&stored_bytes) };
        let text = decompressed(stored).map_err(|cause| Error::io("open", &input.path, &cause))?;
        let records = RecordReader::new(text, input.syntax, 0, long_records);
        Ok(Self { split, schema, records, stored_bytes })
    }
}

impl<'a> ChunkReader<'a> for StreamReader<'a> {
    fn next(&mut self) -> Result<Chunk<'a>> {
        let Split { input, chunk_len, .. } = *self.split;
        let raw = self.records.read(chunk_len).map_err(|cause| unreadable(&input.path, &cause))?;
        let is_last = raw.is_last;
        let records = Box::new(TextRecords { raw, syntax: input.syntax, schema: self.schema });
        Ok(Chunk { records, read_so_far: self.stored_bytes.load(Relaxed), is_last })
    }
}

pub fn unreadable(path: &Path, cause: &io::Error) -> Error {
    if is_fault_of_storage(cause) {
        return Error::io("read", path, cause);
    }
    let expected = "expected whole gzip or zstd; if it was cut short, copy it again";
    Error::file(path, format!("cannot be decompressed: {cause}; {expected}"))
}

struct Counted<R> {
    inner: R,
    bytes: Arc<AtomicU64>,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.inner.read(buffer)?;
        self.bytes.fetch_add(len as u64, Relaxed);
        Ok(len)
    }
}

struct TextRecords<'a> {
    raw: RawRecords<'a>,
    syntax: Syntax,
    schema: &'a Schema,
}

impl Records for TextRecords<'_> {
    fn for_each(&self, visit: Visit<'_>) -> Result<()> {
        let mut parser = Parser::new(self.schema);
        self.raw.for_each_text(&mut |position, text| {
            let record = text.and_then(|text| {
                if self.syntax.is_plain() {
                    return Ok(Record::Texts(Texts::from_iter([text])));
                }
                parser.parse(text).map_err(|problem| match problem {
                    Problem::Skippable(problem) if self.syntax == Syntax::JsonArray => {
                        json::in_array(problem, text)
                    }
                    problem => problem,
                })
            });
            visit(position, record)
        })
    }
}
