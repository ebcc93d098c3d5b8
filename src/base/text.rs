//! The lines of a text file as people save it: perhaps compressed, with a byte-order mark, CRLF or
//! blank lines.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;

use super::{Error, Result};

pub const LONGEST_LINE: u64 = 1 << 30;

/// The contents of the file at `path`, with any gzip or zstd undone.
pub fn open(path: &Path) -> Result<Box<dyn BufRead + Send>> {
    File::open(path).and_then(decompressed).map_err(|cause| Error::io("open", path, &cause))
}

pub fn decompressed(file: File) -> io::Result<Box<dyn BufRead + Send>> {
    const BUFFER: usize = 1 << 16;
    let mut file = BufReader::with_capacity(BUFFER, file);
    Ok(match Compression::of(file.fill_buf()?) {
        Some(Compression::Gzip) => {
            Box::new(BufReader::with_capacity(BUFFER, MultiGzDecoder::new(file)))
        }
        Some(Compression::Zstd) => {
            let mut decoder = zstd::Decoder::with_buffer(file)?;
            decoder.window_log_max(31)?;
            Box::new(BufReader::with_capacity(BUFFER, decoder))
        }
        None => Box::new(file),
    })
}

pub enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    /// That of a file that begins with `head`.
    pub fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            // The second is a skippable frame, with which `pzstd` begins.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }
}

/// The lines that are not blank.
pub struct Lines {
    path: PathBuf,
    contents: Box<dyn BufRead + Send>,
    line: String,
    number: u64,
}

impl Lines {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { path: path.to_owned(), contents: open(path)?, line: String::new(), number: 0 })
    }

    /// The next line's number, from 1, and its text without its ending.
    pub fn next(&mut self) -> Result<Option<(u64, &str)>> {
        loop {
            self.line.clear();
            self.number += 1;
            let problem = match self.contents.by_ref().take(LONGEST_LINE).read_line(&mut self.line)
            {
                Ok(0) => return Ok(None),
                Ok(len) if len as u64 == LONGEST_LINE => "it is over 1 GiB long".to_owned(),
                Ok(_) if bare(&self.line).trim().is_empty() => continue,
                Ok(_) => return Ok(Some((self.number, bare(&self.line)))),
                Err(cause) => cause.to_string(),
            };
            let expected = "expected lines of UTF-8 text, plain or in whole gzip or zstd";
            return Err(bad_line(&self.path, self.number, format!("{problem}; {expected}")));
        }
    }
}

/// Without its ending, or the byte-order mark that files joined with `cat` have on later lines too.
pub fn bare(line: &str) -> &str {
    without_bom(line).trim_end_matches(['\n', '\r'])
}

/// Without the byte-order mark that some editors put in front.
pub fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// What may be wrong with a `line` that is not JSON, where the parser's own words would mislead.
pub fn json_hint(line: &str) -> &'static str {
    let has_value = |value| {
        [": ", ":", ":-", ": -"].iter().any(|lead| line.contains(&format!("{lead}{value}")))
    };
    if has_value("NaN") || has_value("Infinity") {
        " (Python writes NaN and Infinity, but they are not JSON; write null)"
    } else if line.contains("}\r") {
        " (lines end in a carriage return alone; save the file with LF or CRLF)"
    } else {
        ""
    }
}

pub fn bad_line(path: &Path, number: u64, problem: impl std::fmt::Display) -> Error {
    Error::file(path, format!("line {number}: {problem}"))
}
