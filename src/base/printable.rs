//! Keeping users' text from acting on the terminal or the log that shows it.

use std::borrow::Cow;

/// Ample for a message that names several files. The advice comes last, so the end is kept too.
const LONGEST_LINE: usize = 4000;

/// `text` as one line that is safe to print: line breaks, terminal escapes and the like are spelled
/// out, as `\n` and `\u{1b}`, and the middle of a very long one is left out.
///
/// Every [`Error`](crate::Error) is already so. Use this on names and lines from the data that you
/// print yourself, and on the messages that this crate gives to your logger.
///
/// ```
/// assert_eq!(pretrain_loader::printable("a.bin\nerror: forged"), r"a.bin\nerror: forged");
/// ```
pub fn printable(text: &str) -> Cow<'_, str> {
    printable_within(LONGEST_LINE, text)
}

/// The same, with at most about `most_bytes` of `text`.
pub fn printable_within(most_bytes: usize, text: &str) -> Cow<'_, str> {
    if text.len() > most_bytes {
        let head_len =
            (0..=most_bytes / 2).rfind(|&place| text.is_char_boundary(place)).unwrap_or(0);
        let mut tail_starts = text.len() - most_bytes / 2..;
        let tail_start =
            tail_starts.find(|&place| text.is_char_boundary(place)).unwrap_or(text.len());
        let head = escaped(&text[..head_len]);
        let tail = escaped(&text[tail_start..]);
        return format!("{head}[{} bytes left out]{tail}", tail_start - head_len).into();
    }
    escaped(text)
}

fn escaped(text: &str) -> Cow<'_, str> {
    if !text.contains(is_active) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_active(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe.into()
}

/// Control characters, Unicode's own line breaks, and those that turn the direction of writing.
fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_act_is_spelled_out_and_only_once() {
        let text = "é 日本 a\\b \r\u{1b}[2J\u{9b}\u{202e}\u{2028}";
        let expected = r"é 日本 a\b \r\u{1b}[2J\u{9b}\u{202e}\u{2028}";
        assert_eq!(printable(text), expected);
        assert_eq!(printable(expected), expected);
    }

    #[test]
    fn a_long_text_keeps_both_ends() {
        assert_eq!(printable_within(6, "aéééééz"), "aé[6 bytes left out]éz");
        assert_eq!(printable_within(4, "aéééééz"), "a[10 bytes left out]z");
    }
}
