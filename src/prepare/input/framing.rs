//! Finding where each record of a text file ends, a block at a time, without parsing it.

use crate::prepare::syntax::Syntax;

pub enum Framer {
    /// A record ends with its line.
    Line,
    /// A record ends with a blank line.
    Paragraph { line_has_text: bool },
    /// The file is one record.
    Whole,
    /// The first record ends with the opening bracket, and each other with the comma or bracket
    /// after an element.
    Array(ArrayFramer),
}

#[derive(Default)]
pub struct ArrayFramer {
    depth: u64,
    in_string: bool,
    after_backslash: bool,
    is_closed: bool,
    has_text_after_it: bool,
}

impl Framer {
    pub fn new(syntax: Syntax) -> Self {
        match syntax {
            Syntax::Paragraphs => Self::Paragraph { line_has_text: false },
            Syntax::WholeText => Self::Whole,
            Syntax::JsonArray => Self::Array(ArrayFramer::default()),
            Syntax::JsonLines | Syntax::PlainText | Syntax::Parquet | Syntax::Arrow => Self::Line,
        }
    }

    /// How many bytes of `block` complete the record. The next block must follow those, or follow
    /// all of this one if the answer is `None`.
    pub fn end_in(&mut self, block: &[u8]) -> Option<usize> {
        let last = match self {
            Self::Line => memchr::memchr(b'\n', block),
            Self::Paragraph { line_has_text } => end_of_blank_line(block, line_has_text),
            Self::Whole => None,
            Self::Array(array) => block.iter().position(|&byte| array.ends_with(byte)),
        };
        last.map(|last| last + 1)
    }

    /// What is wrong if the file ends here.
    pub fn problem_at_end(&self) -> Option<&'static str> {
        match self {
            Self::Array(array) if !array.is_closed => {
                Some("the JSON array is never closed; if the file was cut short, copy it again")
            }
            Self::Array(array) if array.has_text_after_it => {
                Some("text follows the JSON array; expected one array, or an object on each line")
            }
            _ => None,
        }
    }
}

fn end_of_blank_line(block: &[u8], line_has_text: &mut bool) -> Option<usize> {
    let mut start = 0;
    for end in memchr::memchr_iter(b'\n', block) {
        if !*line_has_text && block[start..end].trim_ascii().is_empty() {
            return Some(end);
        }
        *line_has_text = false;
        start = end + 1;
    }
    *line_has_text |= !block[start..].trim_ascii().is_empty();
    None
}

impl ArrayFramer {
    /// Takes in the next `byte`, and says whether it is the last of a record.
    fn ends_with(&mut self, byte: u8) -> bool {
        if self.in_string {
            self.in_string = self.after_backslash || byte != b'"';
            self.after_backslash = !self.after_backslash && byte == b'\\';
            return false;
        }
        if self.is_closed {
            self.has_text_after_it |= !byte.is_ascii_whitespace();
            return false;
        }
        match byte {
            b'"' => {
                self.in_string = true;
                false
            }
            b'[' | b'{' => {
                self.depth += 1;
                self.depth == 1
            }
            b']' | b'}' => {
                self.depth = self.depth.saturating_sub(1);
                self.is_closed = self.depth == 0;
                self.is_closed
            }
            b',' => self.depth == 1,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_framed(syntax: Syntax, records: &[&str]) {
        let text = records.concat().into_bytes();
        for block_len in 1..=text.len() {
            let mut framer = Framer::new(syntax);
            let mut found = vec![Vec::new()];
            for mut block in text.chunks(block_len) {
                while let Some(end) = framer.end_in(block) {
                    found.last_mut().unwrap().extend(&block[..end]);
                    found.push(Vec::new());
                    block = &block[end..];
                }
                found.last_mut().unwrap().extend(block);
            }
            let found: Vec<_> = found.iter().map(|bytes| str::from_utf8(bytes).unwrap()).collect();
            assert_eq!(found, records, "in blocks of {block_len}");
            assert_eq!(framer.problem_at_end(), None);
        }
    }

    #[test]
    fn records_end_in_the_same_places_wherever_the_blocks_do() {
        assert_framed(Syntax::Paragraphs, &["a\nb \n\n", "\r\n", " c\r\n \t\r\n", "d\n"]);
        let array = [" [", r#"{"a": "],\"", "b": [1, {}]},"#, r#" "\\","#, "\n{}]", "\n"];
        assert_framed(Syntax::JsonArray, &array);
    }
}
