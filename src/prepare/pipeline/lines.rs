//! Pieces of JSON lines and of plain text.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use super::encoder::Documents;
use super::input::Input;
use super::json::Values;
use super::stream::{Piece, Reader, Records, Stream};
use crate::base::progress::Heartbeat;
use crate::base::text::{self, bad_line};
use crate::base::{Error, Result};
use crate::prepare::syntax::Syntax;
use crate::storage::LONGEST_LINE;

const EXPECTED: &str = "expected lines of UTF-8 text";

/// The lines that begin in a range of a file's bytes, as one piece.
pub struct Plain<'a>(pub &'a Stream<'a>);

impl<'a> Reader<'a> for Plain<'a> {
    fn next(&mut self) -> Result<Piece<'a>> {
        let Stream { input, ref range, input_bytes, .. } = *self.0;
        let mut file = BufReader::new(input.open()?);
        let mut read = || {
            let mut start = range.start;
            if start > 0 {
                file.seek(SeekFrom::Start(start - 1))?;
                start += file.by_ref().take(range.end - start + 1).skip_until(b'\n')? as u64;
                start -= 1;
            }
            Lines::read(input, start, &mut file, range.end - start)
        };
        let lines = read().map_err(|cause| Error::io("read", &input.path, &cause))?;
        Ok(Piece { records: Box::new(lines), read_so_far: input_bytes, is_last: true })
    }
}

pub struct Compressed<'a> {
    stream: &'a Stream<'a>,
    contents: Box<dyn BufRead + Send>,
    /// It shares its position with the file under `contents`.
    file: File,
    offset: u64,
}

impl<'a> Compressed<'a> {
    pub fn open(stream: &'a Stream<'a>) -> Result<Self> {
        let file = stream.input.open()?;
        let contents = file.try_clone().and_then(crate::storage::decompressed);
        let contents = contents.map_err(|cause| Error::io("open", &stream.input.path, &cause))?;
        Ok(Self { stream, contents, file, offset: 0 })
    }
}

impl<'a> Reader<'a> for Compressed<'a> {
    fn next(&mut self) -> Result<Piece<'a>> {
        let Stream { input, piece_len, .. } = *self.stream;
        let mut read = || -> io::Result<_> {
            let lines = Lines::read(input, self.offset, &mut self.contents, piece_len)?;
            self.offset += lines.bytes.len() as u64;
            let is_last = self.contents.fill_buf()?.is_empty();
            let read_so_far = self.file.stream_position()?;
            Ok(Piece { records: Box::new(lines), read_so_far, is_last })
        };
        read().map_err(|cause| {
            let expected = "expected whole gzip or zstd; if it was cut short, copy it again";
            Error::file(&input.path, format!("cannot be decompressed: {cause}; {expected}"))
        })
    }
}

struct Lines<'a> {
    input: &'a Input,
    /// In the file's text, after any decompression.
    offset: u64,
    bytes: Vec<u8>,
}

impl<'a> Lines<'a> {
    /// Takes `len` bytes, and the rest of the line in which they end.
    fn read(input: &'a Input, offset: u64, from: &mut impl BufRead, len: u64) -> io::Result<Self> {
        const USUAL_REST: usize = 64 << 10;
        let mut bytes = Vec::with_capacity(len as usize + USUAL_REST);
        from.take(len).read_to_end(&mut bytes)?;
        if bytes.last().is_some_and(|&last| last != b'\n') {
            from.take(LONGEST_LINE).read_until(b'\n', &mut bytes)?;
        }
        Ok(Self { input, offset, bytes })
    }

    /// No rank knows the lines before its own, so they are counted only when one is bad.
    fn number_of_line_at(&self, start: usize, heartbeat: &Heartbeat) -> Result<u64> {
        let path = &self.input.path;
        let (mut before, mut number) =
            (crate::storage::open_text(path)?.take(self.offset + start as u64), 1);
        loop {
            let block = before.fill_buf().map_err(|cause| Error::io("read", path, &cause))?;
            let len = block.len();
            if len == 0 {
                return Ok(number);
            }
            number += memchr::memchr_iter(b'\n', block).count() as u64;
            before.consume(len);
            heartbeat.beat()?;
        }
    }
}

impl Records for Lines<'_> {
    fn add_to(&self, documents: &mut Documents<'_>) -> Result<()> {
        let (mut values, mut start) = (Values::new(documents.shape()), 0);
        for end in memchr::memchr_iter(b'\n', &self.bytes).chain([self.bytes.len()]) {
            let added = text_of(&self.bytes[start..end]).and_then(|line| match self.input.syntax {
                _ if line.trim_start().is_empty() => Ok(()),
                Syntax::PlainText => add_plain(line, documents),
                _ => documents.add(values.read(line)?),
            });
            if let Err(problem) = added {
                let number = self.number_of_line_at(start, documents.heartbeat())?;
                return Err(bad_line(&self.input.path, number, problem));
            }
            documents.beat()?;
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

fn add_plain(line: &str, documents: &mut Documents<'_>) -> Result<(), String> {
    if line.contains('\0') {
        return Err(format!("found a zero byte, as in UTF-16 or a binary file; {EXPECTED}"));
    }
    // Some programs still end lines with a carriage return alone.
    let mut lines = line.split('\r').filter(|line| !line.trim_start().is_empty());
    lines.try_for_each(|line| documents.add(&[line]))
}
