//! Text as people save it, and what to say of a line that is wrong.

use std::borrow::Cow;
use std::path::Path;

use super::Error;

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
    if line.contains("}\r{") {
        " (lines end in a carriage return alone; save the file with LF or CRLF)"
    } else {
        ""
    }
}

/// Makes JSON of what Python writes, which may have `NaN`, `Infinity` and `-Infinity` as values.
/// It is borrowed if there are none.
pub fn replace_non_numbers(record: &str, with: impl Fn(&str) -> String) -> Cow<'_, str> {
    let mut json = String::new();
    let mut copied = 0;
    let mut in_string = false;
    let mut after_backslash = false;
    for (at, byte) in record.bytes().enumerate() {
        if in_string {
            in_string = after_backslash || byte != b'"';
            after_backslash = !after_backslash && byte == b'\\';
        } else if byte == b'"' {
            in_string = true;
        } else if at >= copied && matches!(byte, b'N' | b'I' | b'-') {
            let mut words = ["NaN", "Infinity", "-Infinity"].into_iter();
            if let Some(word) = words.find(|word| record[at..].starts_with(word)) {
                json += &record[copied..at];
                json += &with(word);
                copied = at + word.len();
            }
        }
    }
    if copied == 0 { record.into() } else { (json + &record[copied..]).into() }
}

pub fn bad_line(path: &Path, number: u64, problem: impl std::fmt::Display) -> Error {
    Error::file(path, format!("line {number}: {problem}"))
}
