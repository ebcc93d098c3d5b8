//! A chunk's entry in a journal. It is a stored format.
//!
//! An entry is a header and a body, each with checksums. So nothing need be synced: whatever a
//! kill, a crash or a full disk has cut short is recognised, and is done again.
//!
//! The body has four sections: the lengths, the tokens, the mask and the notes. Once a chunk is
//! **placed**, its tokens and mask are in its attempt's token files instead.
//!
//! The header is 64-bit words, of which the last is the checksum of the others:
//!
//! | words | hold |
//! |---|---|
//! | 0, 1 | the split's key, and the chunk's number in it |
//! | 2 | twice the size of the notes, plus 1 for a split's last chunk |
//! | 3 | the bytes of input |
//! | 4 to 6 | the sizes of the lengths, the tokens and the mask |
//! | 7 | the checksum of all four sections; version 1 has no more words but its last |
//! | 8 | the checksum of the lengths and the notes |
//! | 9 | the room that the body has for the tokens and the mask |
//! | 10, 11 | where those lie in the token files, or all ones |

use std::hash::Hasher;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::documents::Documents;

const WORDS: usize = 13;
const WORDS_OF_VERSION_1: usize = 9;
const NOT_PLACED: [u64; 2] = [u64::MAX; 2];

/// Which chunk an entry was made from.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ChunkInfo {
    /// The key of its split.
    pub split: u64,
    pub nth: u64,
    pub is_last: bool,
    pub input_bytes: u64,
}

/// The offsets of a chunk's tokens and of its mask, each in its own file.
pub type Place = [u64; 2];

#[derive(Clone, Copy)]
pub struct Header {
    pub info: ChunkInfo,
    /// Its own size, as it is stored.
    pub len: u64,
    /// In bytes.
    pub section_lens: [u64; 4],
    /// What lies between the lengths and the notes: the tokens and the mask, the hole that they
    /// have left, or nothing.
    pub room: u64,
    pub place: Option<Place>,
    checksum_of_all: u64,
    checksum_of_lengths_and_notes: u64,
}

/// A tokenized chunk with its checksums, which are computed before the journal is locked.
pub struct Entry {
    pub header: Header,
    pub documents: Documents,
    pub notes: Vec<u8>,
}

impl Entry {
    pub fn new(info: ChunkInfo, documents: Documents) -> Self {
        let notes = documents.notes.to_bytes();
        let sections = sections(&documents, &notes);
        let header = Header {
            info,
            len: Header::MOST_LEN as u64,
            section_lens: sections.map(|section| section.len() as u64),
            room: (documents.tokens.len() + documents.mask.len()) as u64,
            place: None,
            checksum_of_all: checksum(&sections),
            checksum_of_lengths_and_notes: checksum(&[&documents.lengths, &notes]),
        };
        Self { header, documents, notes }
    }
}

impl Header {
    pub const MOST_LEN: usize = 8 * WORDS;

    /// The one that `bytes` begin with, if it is whole.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let is_whole = |&count: &usize| {
            let stored = bytes.get(..8 * count).and_then(<[u8]>::split_last_chunk);
            stored.is_some_and(|(others, last)| checksum(&[others]) == u64::from_le_bytes(*last))
        };
        let count = [WORDS, WORDS_OF_VERSION_1].into_iter().find(is_whole)?;
        let word = |nth: usize| u64::from_le_bytes(bytes.as_chunks().0[nth]);
        let [split, nth, shared, input_bytes, lengths, tokens, mask, checksum_of_all] =
            std::array::from_fn(word);
        let [checksum_of_lengths_and_notes, room, place @ ..] = match count {
            WORDS => [8, 9, 10, 11].map(word),
            _ => [0, tokens.checked_add(mask)?, NOT_PLACED[0], NOT_PLACED[1]],
        };
        Some(Self {
            info: ChunkInfo { split, nth, is_last: shared & 1 == 1, input_bytes },
            len: 8 * count as u64,
            section_lens: [lengths, tokens, mask, shared >> 1],
            room,
            place: (place != NOT_PLACED).then_some(place),
            checksum_of_all,
            checksum_of_lengths_and_notes,
        })
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let ChunkInfo { split, nth, is_last, input_bytes } = self.info;
        let [lengths, tokens, mask, notes] = self.section_lens;
        let words =
            [split, nth, notes << 1 | u64::from(is_last), input_bytes, lengths, tokens, mask]
                .into_iter()
                .chain([self.checksum_of_all, self.checksum_of_lengths_and_notes, self.room])
                .chain(self.place.unwrap_or(NOT_PLACED));
        let mut bytes: Vec<_> = words.flat_map(u64::to_le_bytes).collect();
        bytes.extend(checksum(&[&bytes]).to_le_bytes());
        bytes
    }

    /// Whether these are its sections, all four.
    pub fn describes(&self, documents: &Documents, notes: &[u8]) -> bool {
        self.checksum_of_all == checksum(&sections(documents, notes))
    }

    /// Whether these are the two sections that a placed chunk keeps in the journal.
    pub fn describes_lengths_and_notes(&self, lengths: &[u8], notes: &[u8]) -> bool {
        self.checksum_of_lengths_and_notes == checksum(&[lengths, notes])
    }
}

fn sections<'a>(documents: &'a Documents, notes: &'a [u8]) -> [&'a [u8]; 4] {
    [&documents.lengths, &documents.tokens, &documents.mask, notes]
}

fn checksum(parts: &[&[u8]]) -> u64 {
    let mut hasher = XxHash3_64::new();
    for part in parts {
        hasher.write(part);
    }
    hasher.finish()
}
