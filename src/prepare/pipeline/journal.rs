//! The tokens of finished pieces, which a rank appends to a file of its own.
//!
//! A part is a header and a body, each with a checksum. So nothing need be synced: whatever a kill,
//! a crash or a full disk has cut short is recognised, and is done again.

use std::collections::HashMap;
use std::fs::File;
use std::hash::Hasher;
use std::io::{self, ErrorKind::UnexpectedEof, Write};
use std::ops::Add;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::stream::Stream;

const HEADER_WORDS: usize = 9;
const HEADER_LEN: u64 = 8 * HEADER_WORDS as u64;

/// The documents of a part, as they are stored.
#[derive(Default)]
pub struct Body {
    /// An i32 for each document.
    pub lengths: Vec<u8>,
    pub tokens: Vec<u8>,
    /// A byte for each token, or nothing.
    pub mask: Vec<u8>,
}

impl Body {
    pub fn lengths(&self) -> impl Iterator<Item = u64> {
        self.lengths.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes).into())
    }

    fn sections(&self) -> [&[u8]; 3] {
        [&self.lengths, &self.tokens, &self.mask]
    }

    fn checksum(&self) -> u64 {
        let mut hasher = XxHash3_64::new();
        self.sections().iter().for_each(|section| hasher.write(section));
        hasher.finish()
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Counts {
    pub documents: u64,
    /// The documents that are not empty.
    pub sequences: u64,
    pub tokens: u64,
}

impl Counts {
    fn of(body: &Body) -> Self {
        let one = |tokens| Self { documents: 1, sequences: u64::from(tokens > 0), tokens };
        body.lengths().map(one).fold(Self::default(), Add::add)
    }
}

impl Add for Counts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            documents: self.documents + other.documents,
            sequences: self.sequences + other.sequences,
            tokens: self.tokens + other.tokens,
        }
    }
}

/// Which piece a part was made from.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Label {
    pub stream: u64,
    pub nth: u64,
    pub is_last: bool,
    pub input_bytes: u64,
}

/// A part, and where it lies.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Stored {
    pub label: Label,
    pub counts: Counts,
    pub journal: u64,
    pub offset: u64,
}

/// A part that is ready to be appended.
pub struct Sealed {
    label: Label,
    counts: Counts,
    header: [[u8; 8]; HEADER_WORDS],
    body: Body,
}

impl Sealed {
    pub fn new(label: Label, body: Body) -> Self {
        let Label { stream, nth, is_last, input_bytes } = label;
        let [lengths, tokens, mask] = body.sections().map(|section| section.len() as u64);
        let words =
            [stream, nth, is_last.into(), input_bytes, lengths, tokens, mask, body.checksum(), 0];
        let mut header = words.map(u64::to_le_bytes);
        header[HEADER_WORDS - 1] = checksum_of(&header).to_le_bytes();
        Self { label, counts: Counts::of(&body), header, body }
    }
}

fn checksum_of(header: &[[u8; 8]; HEADER_WORDS]) -> u64 {
    XxHash3_64::oneshot(header[..HEADER_WORDS - 1].as_flattened())
}

pub struct Journal {
    file: File,
    id: u64,
    /// Where the next part is read or written.
    offset: u64,
}

impl Journal {
    pub fn new(file: File, id: u64, offset: u64) -> Self {
        Self { file, id, offset }
    }

    pub fn append(&mut self, part: &Sealed) -> io::Result<Stored> {
        self.file.write_all(part.header.as_flattened())?;
        part.body.sections().iter().try_for_each(|section| self.file.write_all(section))?;
        Ok(self.pass(part.label, part.counts, &part.body))
    }

    /// Reads the next part into `body`. `None` is the end, or a part that is not whole.
    pub fn read(&mut self, body: &mut Body) -> io::Result<Option<Stored>> {
        match self.read_label(body) {
            Err(cause) if cause.kind() == UnexpectedEof => Ok(None),
            label => Ok(label?.map(|label| self.pass(label, Counts::of(body), body))),
        }
    }

    fn read_label(&self, body: &mut Body) -> io::Result<Option<Label>> {
        let mut header = [[0; 8]; HEADER_WORDS];
        self.file.read_exact_at(header.as_flattened_mut(), self.offset)?;
        let [stream, nth, is_last, input_bytes, lengths, tokens, mask, of_body, of_header] =
            header.map(u64::from_le_bytes);
        if of_header != checksum_of(&header) {
            return Ok(None);
        }
        let (mut at, end) = (self.offset + HEADER_LEN, self.file.metadata()?.len());
        let sections = [&mut body.lengths, &mut body.tokens, &mut body.mask];
        for (section, len) in sections.into_iter().zip([lengths, tokens, mask]) {
            if len > end.saturating_sub(at) {
                return Ok(None);
            }
            section.resize(len as usize, 0);
            self.file.read_exact_at(section, at)?;
            at += len;
        }
        let label = Label { stream, nth, is_last: is_last != 0, input_bytes };
        Ok((of_body == body.checksum()).then_some(label))
    }

    fn pass(&mut self, label: Label, counts: Counts, body: &Body) -> Stored {
        let stored = Stored { label, counts, journal: self.id, offset: self.offset };
        self.offset += HEADER_LEN + body.sections().iter().map(|it| it.len() as u64).sum::<u64>();
        stored
    }
}

/// The parts that a crew knows of.
#[derive(Clone, Default)]
pub struct Parts(HashMap<(u64, u64), Stored>);

impl Parts {
    pub fn extend(&mut self, parts: Vec<Stored>) {
        self.0.extend(parts.into_iter().map(|it| ((it.label.stream, it.label.nth), it)));
    }

    pub fn get(&self, stream: &Stream<'_>, nth: u64) -> Option<&Stored> {
        self.0.get(&(stream.key, nth))
    }

    pub fn has_all_of(&self, stream: &Stream<'_>) -> bool {
        self.leading(stream).any(|part| part.label.is_last)
    }

    pub fn input_bytes(&self) -> u64 {
        self.0.values().map(|part| part.label.input_bytes).sum()
    }

    /// The error is a stream that lacks some.
    pub fn in_order<'a>(&self, streams: &'a [Stream<'a>]) -> Result<Vec<Stored>, &'a Stream<'a>> {
        match streams.iter().find(|stream| !self.has_all_of(stream)) {
            Some(stream) => Err(stream),
            None => Ok(streams.iter().flat_map(|stream| self.leading(stream)).copied().collect()),
        }
    }

    /// The stream's parts, up to the first that is missing.
    fn leading(&self, stream: &Stream<'_>) -> impl Iterator<Item = &Stored> {
        (0..).map_while(move |nth| self.get(stream, nth))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_released_journal_is_read() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/stored/part-v1.journal");
        let (mut journal, mut body) =
            (Journal::new(File::open(path).unwrap(), 0, 0), Body::default());
        let Label { stream, nth, is_last, input_bytes } =
            journal.read(&mut body).unwrap().unwrap().label;
        assert_eq!((stream, nth, is_last, input_bytes), (5, 3, true, 9));
        assert_eq!(body.sections(), [&[2, 0, 0, 0][..], &[7, 0, 8, 0], &[0, 1]]);
    }

    #[test]
    fn a_journal_is_read_up_to_wherever_it_was_cut_or_damaged() {
        let file = tempfile::tempfile().unwrap();
        let from_start = || Journal::new(file.try_clone().unwrap(), 0, 0);
        let mut written = from_start();
        for nth in 0..2 {
            let body = Body { lengths: vec![1, 0, 0, 0], tokens: vec![7, 0], mask: vec![1] };
            let label = Label { stream: 5, nth, is_last: nth == 1, input_bytes: 9 };
            written.append(&Sealed::new(label, body)).unwrap();
        }
        let whole_parts = || {
            let (mut journal, mut body) = (from_start(), Body::default());
            std::iter::from_fn(|| journal.read(&mut body).unwrap()).count() as u64
        };
        let (len, part_len) = (written.offset, written.offset / 2);
        assert_eq!(whole_parts(), 2);
        for at in (0..len).rev() {
            let mut byte = [0];
            file.read_exact_at(&mut byte, at).unwrap();
            file.write_all_at(&[!byte[0]], at).unwrap();
            assert_eq!(whole_parts(), at / part_len, "damaged at {at}");
            file.set_len(at).unwrap();
            assert_eq!(whole_parts(), at / part_len, "cut at {at}");
        }
    }
}
