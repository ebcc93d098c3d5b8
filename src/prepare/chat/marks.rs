//! Marks that go through a template with the text, and so tell where that text ends up.
//!
//! A mark is letters and digits, which no template escapes. Marks are trusted only if the text
//! without them is the very text that the template gives for the unmarked conversation.

use std::ops::Range;

use memchr::memmem;

use super::conversation::Message;

const SIGN: &str = "zQ7mArK";
/// Around what a `{% generation %}` block writes.
pub const OPEN: &str = "zQ7mArKo0Z";
pub const CLOSE: &str = "zQ7mArKc0Z";

/// `message` with a mark after its text, and perhaps one before. `number` is its place.
pub fn marked(message: &Message, number: usize, has_first_mark: bool) -> Message {
    let before = if has_first_mark { format!("{SIGN}b{number}Z") } else { String::new() };
    message.surrounded(&before, &format!("{SIGN}e{number}Z"))
}

#[derive(Clone, Copy, Default)]
enum Place {
    #[default]
    Nowhere,
    At(usize),
    /// The template writes the message more than once.
    Several,
}

/// A rendered text, and the places in it where marks were.
pub struct Located {
    pub text: String,
    /// By message, where its text begins and ends.
    edges: Vec<[Place; 2]>,
    /// What the `{% generation %}` blocks wrote.
    pub tagged: Vec<Range<usize>>,
}

impl Located {
    pub fn without_marks(text: String) -> Self {
        Self { text, edges: Vec::new(), tagged: Vec::new() }
    }

    /// Takes the marks out of what a template made of so many `messages`.
    pub fn new(rendered: &str, messages: usize) -> Self {
        let mut found = Self::without_marks(String::with_capacity(rendered.len()));
        found.edges.resize(messages, Default::default());
        let mut opened = Vec::new();
        let mut copied = 0;
        for at in memmem::find_iter(rendered.as_bytes(), SIGN) {
            let Some((kind, number, len)) = parse(&rendered[at + SIGN.len()..]) else { continue };
            found.text += &rendered[copied..at];
            copied = at + SIGN.len() + len;
            let here = found.text.len();
            match kind {
                b'o' => opened.push(here),
                b'c' => match opened.pop() {
                    Some(start) if opened.is_empty() => found.tagged.push(start..here),
                    _ => {}
                },
                _ => {
                    if let Some(edges) = found.edges.get_mut(number) {
                        let edge = &mut edges[usize::from(kind == b'e')];
                        let is_first = matches!(edge, Place::Nowhere);
                        *edge = if is_first { Place::At(here) } else { Place::Several };
                    }
                }
            }
        }
        found.text += &rendered[copied..];
        found
    }

    pub fn start_of(&self, message: usize) -> Option<usize> {
        self.edge(message, 0)
    }

    pub fn end_of(&self, message: usize) -> Option<usize> {
        self.edge(message, 1)
    }

    /// All that follows the text of a `message`.
    pub fn after(&self, message: usize) -> Option<&str> {
        Some(&self.text[self.end_of(message)?..])
    }

    /// What lies between the text of a `message` and that of the next.
    pub fn between(&self, message: usize) -> Option<&str> {
        self.text.get(self.end_of(message)?..self.start_of(message + 1)?)
    }

    fn edge(&self, message: usize, side: usize) -> Option<usize> {
        match self.edges.get(message)?[side] {
            Place::At(place) => Some(place),
            Place::Nowhere | Place::Several => None,
        }
    }
}

/// The kind, the number and the length of what follows a sign.
fn parse(rest: &str) -> Option<(u8, usize, usize)> {
    let kind = rest.bytes().next().filter(|kind| b"beoc".contains(kind))?;
    let digits = rest[1..].bytes().take_while(u8::is_ascii_digit).count();
    let number = rest[1..=digits].parse().ok()?;
    rest[1 + digits..].starts_with('Z').then_some((kind, number, digits + 2))
}
