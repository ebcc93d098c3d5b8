//! Chunks of JSON lines and of plain text.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::chunk::{Chunk, ChunkReader, Records, Texts, Visit};
use super::json::Values;
use super::position::Position;
use super::schema::Schema;
use super::split::Split;
use crate::base::{Error, Result, text};
use crate::prepare::syntax::Syntax;
use crate::storage::{LONGEST_LINE, decompressed};

const EXPECTED: &str = "expected lines of UTF-8 text";

/// Gives the lines that begin in a range of a file's bytes, as one chunk.
pub struct RangeReader<'a> {
    pub split: &'a Split<'a>,
    pub schema: &'a Schema,
}

impl<'a> RangeReader<'a> {
    /// `text` begins with the byte before the range, if there is one.
    fn read(&self, mut text: impl BufRead) -> io::Result<Lines<'a>> {
        let range = &self.split.range;
        let mut offset = range.start;
        if offset > 0 {
            let skipped = text.by_ref().take(range.end - offset + 1).skip_until(b'\n')?;
            offset = offset - 1 + skipped as u64;
        }
        let bytes = read_lines(&mut text, range.end - offset)?;
        Ok(Lines { syntax: self.split.input.syntax, schema: self.schema, offset, bytes })
    }
}

impl<'a> ChunkReader<'a> for RangeReader<'a> {
    fn next(&mut self) -> Result<Chunk<'a>> {
        let Split { input, ref range, input_bytes, .. } = *self.split;
        let text = input.open()?.stream(range.start.saturating_sub(1)..input.len);
        let lines = self.read(BufReader::new(text));
        let lines = lines.map_err(|cause| Error::io("read", &input.path, &cause))?;
        Ok(Chunk { records: Box::new(lines), read_so_far: input_bytes, is_last: true })
    }
}

/// Gives the lines of a compressed file.
pub struct StreamReader<'a> {
    split: &'a Split<'a>,
    schema: &'a Schema,
    text: Box<dyn BufRead + Send>,
    /// How much of the file the decompressor has taken.
    stored_bytes: Arc<AtomicU64>,
    offset: u64,
}

impl<'a> StreamReader<'a> {
    pub fn open(split: &'a Split<'a>, schema: &'a Schema) -> Result<Self> {
        let input = split.input;
        let stored_bytes = Arc::default();
        let stored =
            Counted { inner: input.open()?.stream(0..input.len), bytes: Arc::clone(&stored_bytes) };
        let text = decompressed(stored).map_err(|cause| Error::io("open", &input.path, &cause))?;
        Ok(Self { split, schema, text, stored_bytes, offset: 0 })
    }

    fn read(&mut self) -> io::Result<Chunk<'a>> {
        let offset = self.offset;
        let bytes = read_lines(&mut self.text, self.split.chunk_len)?;
        self.offset += bytes.len() as u64;
        let is_last = self.text.fill_buf()?.is_empty();
        let lines = Lines { syntax: self.split.input.syntax, schema: self.schema, offset, bytes };
        let read_so_far = self.stored_bytes.load(Relaxed);
        Ok(Chunk { records: Box::new(lines), read_so_far, is_last })
    }
}

impl<'a> ChunkReader<'a> for StreamReader<'a> {
    fn next(&mut self) -> Result<Chunk<'a>> {
        self.read().map_err(|cause| {
            let expected = "expected whole gzip or zstd; if it was cut short, copy it again";
            let problem = format!("cannot be decompressed: {cause}; {expected}");
            Error::file(&self.split.input.path, problem)
        })
    }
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

/// Takes `len` bytes, and the rest of the line in which they end.
fn read_lines(text: &mut impl BufRead, len: u64) -> io::Result<Vec<u8>> {
    const USUAL_REST: usize = 64 << 10;
    let mut bytes = Vec::with_capacity(len as usize + USUAL_REST);
    text.take(len).read_to_end(&mut bytes)?;
    if bytes.last().is_some_and(|&last| last != b'\n') {
        text.take(LONGEST_LINE).read_until(b'\n', &mut bytes)?;
    }
    Ok(bytes)
}

struct Lines<'a> {
    syntax: Syntax,
    schema: &'a Schema,
    /// In the file's text, after any decompression.
    offset: u64,
    bytes: Vec<u8>,
}

impl Records for Lines<'_> {
    fn for_each(&self, visit: Visit<'_>) -> Result<()> {
        let mut values = Values::new(self.schema);
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &self.bytes).chain([self.bytes.len()]) {
            let position = Position::Byte(self.offset + start as u64);
            match text_of(&self.bytes[start..end]) {
                Err(problem) => visit(position, Err(problem))?,
                Ok(line) if line.trim_start().is_empty() => {}
                Ok(line) if self.syntax == Syntax::PlainText => visit_plain(line, position, visit)?,
                Ok(line) => visit(position, values.read(line))?,
            }
            start = end + 1;
        }
        Ok(())
    }
}

fn text_of(line: &[u8]) -> Result<&str, String> {
    if line.len() as u64 >= LONGEST_LINE {
        return Err(format!("it is over 1 GiB long; {EXPECTED}"));
    }
    str::from_utf8(line).map(text::bare).map_err(|cause| format!("{cause}; {EXPECTED}"))
}

fn visit_plain(line: &str, position: Position, visit: Visit<'_>) -> Result<()> {
    if line.contains('\0') {
        let problem = format!("found a zero byte, as in UTF-16 or a binary file; {EXPECTED}");
        return visit(position, Err(problem));
    }
    // Some programs still end lines with a carriage return alone.
    for text in line.split('\r').filter(|text| !text.trim_start().is_empty()) {
        visit(position, Ok(Texts::from_iter([text])))?;
    }
    Ok(())
}
