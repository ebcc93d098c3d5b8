//! Text as people save it, and what to say of a line that is wrong.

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
