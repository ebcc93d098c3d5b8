//! The lines of a text file as people save it: perhaps compressed, with a byte-order mark, CRLF or
//! blank lines.

use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;

use super::backend::Access;
use super::blob::Blob;
use crate::base::text::{bad_line, bare};
use crate::base::{Error, Result};

/// Of a manifest or the like, of which a rank reads many at once.
const LONGEST_LINE: u64 = 8 << 20;

/// The contents of the file at `path`, with any gzip or zstd undone.
pub fn open_text(path: &Path) -> Result<Box<dyn BufRead + Send>> {
    let file = Blob::open(path, Access::Scan)?;
    decompressed(file.stream(0..file.len())).map_err(|cause| Error::io("open", path, &cause))
}

/// What `stored` holds, with any gzip or zstd undone.
pub fn decompressed(stored: impl Read + Send + 'static) -> io::Result<Box<dyn BufRead + Send>> {
    const BUFFER: usize = 1 << 16;
    let mut stored = BufReader::with_capacity(BUFFER, stored);
    Ok(match Compression::of(stored.fill_buf()?) {
        Some(Compression::Gzip) => {
            Box::new(BufReader::with_capacity(BUFFER, MultiGzDecoder::new(stored)))
        }
        Some(Compression::Zstd) => {
            let mut decoder = zstd::Decoder::with_buffer(stored)?;
            decoder.window_log_max(31)?;
            Box::new(BufReader::with_capacity(BUFFER, decoder))
        }
        None => Box::new(stored),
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
        let contents = open_text(path)?;
        Ok(Self { path: path.to_owned(), contents, line: String::new(), number: 0 })
    }

    /// The next line's number, from 1, and its text without its ending.
    pub fn next(&mut self) -> Result<Option<(u64, &str)>> {
        loop {
            self.line.clear();
            self.number += 1;
            let read = self.contents.by_ref().take(LONGEST_LINE + 1).read_line(&mut self.line);
            let problem = match read {
                Ok(0) => return Ok(None),
                Ok(len) if len as u64 > LONGEST_LINE => {
                    format!("it is over the limit of {} MiB", LONGEST_LINE >> 20)
                }
                Ok(_) if bare(&self.line).trim().is_empty() => continue,
                Ok(_) => return Ok(Some((self.number, bare(&self.line)))),
                Err(cause) => cause.to_string(),
            };
            let expected = "expected lines of UTF-8 text, plain or in whole gzip or zstd";
            return Err(bad_line(&self.path, self.number, format!("{problem}; {expected}")));
        }
    }
}
