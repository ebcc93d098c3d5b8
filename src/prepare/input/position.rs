//! Where a record is in its file, and saying so to people.

use std::io::{BufRead, Read};
use std::path::Path;

use crate::base::progress::Heartbeat;
use crate::base::{Error, Result};
use crate::storage::open_text;

#[derive(Clone, Copy, Debug)]
pub enum Position {
    /// In the file's text, after any decompression.
    Byte(u64),
    Row(u64),
}

/// No rank knows the lines before its own, so they are counted only when one has to be named.
pub fn describe_position(path: &Path, position: Position, heartbeat: &Heartbeat) -> Result<String> {
    let offset = match position {
        Position::Byte(offset) => offset,
        Position::Row(row) => return Ok(format!("row {row}, counting from 0")),
    };
    let mut before = open_text(path)?.take(offset);
    let mut line = 1;
    loop {
        let block = before.fill_buf().map_err(|cause| Error::io("read", path, &cause))?;
        let len = block.len();
        if len == 0 {
            return Ok(format!("line {line}"));
        }
        line += memchr::memchr_iter(b'\n', block).count();
        before.consume(len);
        heartbeat.beat()?;
    }
}
