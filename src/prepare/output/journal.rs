//! The tokens of finished chunks, which a rank appends to a file of its own. It is a stored format.
//!
//! An entry is a header and a body, each with a checksum. So nothing need be synced: whatever a
//! kill, a crash or a full disk has cut short is recognised, and is done again.
//!
//! The body has the lengths, the tokens, the mask and the notes. The size of the notes shares a
//! word with `is_last`, above its lowest bit, so that an entry with none is as it has always been.

use std::hash::Hasher;
use std::io::{self, ErrorKind::UnexpectedEof};
use std::path::Path;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::documents::{Counts, Documents};
use super::notes::Notes;
use crate::storage::disk::OpenFile;

const HEADER_WORDS: usize = 9;
const HEADER_LEN: u64 = 8 * HEADER_WORDS as u64;

type Header = [[u8; 8]; HEADER_WORDS];
type Sections<'a> = [&'a [u8]; 4];

/// Which chunk an entry was made from.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ChunkInfo {
    /// The key of its split.
    pub split: u64,
    pub nth: u64,
    pub is_last: bool,
    pub input_bytes: u64,
}

/// A tokenized chunk, and where it lies.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StoredChunk {
    pub info: ChunkInfo,
    pub counts: Counts,
    pub journal: u64,
    pub offset: u64,
}

/// A tokenized chunk with its checksums, which are computed before the journal is locked.
pub struct JournalEntry {
    info: ChunkInfo,
    counts: Counts,
    header: Header,
    documents: Documents,
    notes: Vec<u8>,
}

impl JournalEntry {
    pub fn new(info: ChunkInfo, documents: Documents) -> Self {
        let ChunkInfo { split, nth, is_last, input_bytes } = info;
        let notes = documents.notes.to_bytes();
        let body = sections(&documents, &notes);
        let [lengths, tokens, mask, notes_len] = body.map(|section| section.len() as u64);
        let shared = notes_len << 1 | u64::from(is_last);
        let checksum = body_checksum(body);
        let words = [split, nth, shared, input_bytes, lengths, tokens, mask, checksum, 0];
        let mut header = words.map(u64::to_le_bytes);
        header[HEADER_WORDS - 1] = header_checksum(&header).to_le_bytes();
        Self { info, counts: documents.counts(), header, documents, notes }
    }
}

pub struct Journal {
    file: OpenFile,
    id: u64,
    /// Where the next entry is read or written.
    offset: u64,
}

impl Journal {
    pub fn create(path: &Path, id: u64) -> io::Result<Self> {
        Ok(Self { file: OpenFile::create_new(path)?, id, offset: 0 })
    }

    /// For reading from `offset`.
    pub fn open(path: &Path, id: u64, offset: u64) -> io::Result<Self> {
        Ok(Self { file: OpenFile::for_reading(path)?, id, offset })
    }

    pub fn append(&mut self, entry: &JournalEntry) -> io::Result<StoredChunk> {
        self.file.append(entry.header.as_flattened())?;
        let body = sections(&entry.documents, &entry.notes);
        for section in body {
            self.file.append(section)?;
        }
        Ok(self.pass(entry.info, entry.counts, body))
    }

    /// Reads the next entry into `documents`. `None` is the end, or an entry that is not whole.
    pub fn read(&mut self, documents: &mut Documents) -> io::Result<Option<StoredChunk>> {
        match self.read_entry(documents) {
            Err(cause) if cause.kind() == UnexpectedEof => Ok(None),
            read => read,
        }
    }

    fn read_entry(&mut self, documents: &mut Documents) -> io::Result<Option<StoredChunk>> {
        let mut header = Header::default();
        self.file.read_at(self.offset, header.as_flattened_mut())?;
        let [split, nth, shared, input_bytes, lengths, tokens, mask, of_body, of_header] =
            header.map(u64::from_le_bytes);
        if of_header != header_checksum(&header) {
            return Ok(None);
        }
        let end = self.file.size()?;
        let mut offset = self.offset + HEADER_LEN;
        let mut notes = Vec::new();
        let buffers =
            [&mut documents.lengths, &mut documents.tokens, &mut documents.mask, &mut notes];
        for (section, len) in buffers.into_iter().zip([lengths, tokens, mask, shared >> 1]) {
            if len > end.saturating_sub(offset) {
                return Ok(None);
            }
            section.resize(len as usize, 0);
            self.file.read_at(offset, section)?;
            offset += len;
        }
        let is_whole = of_body == body_checksum(sections(documents, &notes));
        let Some(parsed) = Notes::from_bytes(&notes).filter(|_| is_whole) else { return Ok(None) };
        documents.notes = parsed;
        let info = ChunkInfo { split, nth, is_last: shared & 1 == 1, input_bytes };
        Ok(Some(self.pass(info, documents.counts(), sections(documents, &notes))))
    }

    /// Moves on over the entry that has just been read or written.
    fn pass(&mut self, info: ChunkInfo, counts: Counts, body: Sections<'_>) -> StoredChunk {
        let stored = StoredChunk { info, counts, journal: self.id, offset: self.offset };
        let body_len: usize = body.iter().map(|section| section.len()).sum();
        self.offset += HEADER_LEN + body_len as u64;
        stored
    }
}

fn sections<'a>(documents: &'a Documents, notes: &'a [u8]) -> Sections<'a> {
    [&documents.lengths, &documents.tokens, &documents.mask, notes]
}

fn header_checksum(header: &Header) -> u64 {
    XxHash3_64::oneshot(header[..HEADER_WORDS - 1].as_flattened())
}

fn body_checksum(body: Sections<'_>) -> u64 {
    let mut hasher = XxHash3_64::new();
    for section in body {
        hasher.write(section);
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_released_journal_is_read() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/stored/part-v1.journal");
        let mut journal = Journal::open(Path::new(path), 0, 0).unwrap();
        let mut documents = Documents::default();
        let ChunkInfo { split, nth, is_last, input_bytes } =
            journal.read(&mut documents).unwrap().unwrap().info;
        assert_eq!((split, nth, is_last, input_bytes), (5, 3, true, 9));
        assert_eq!(sections(&documents, &[])[..3], [&[2, 0, 0, 0][..], &[7, 0, 8, 0], &[0, 1]]);
    }

    #[test]
    fn a_journal_is_read_up_to_wherever_it_was_cut_or_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let mut written = Journal::create(&path, 0).unwrap();
        for nth in 0..2 {
            let mut notes = Notes::default();
            notes.oddities.doubled_ends = 1;
            let documents =
                Documents { lengths: vec![1, 0, 0, 0], tokens: vec![7, 0], mask: vec![1], notes };
            let info = ChunkInfo { split: 5, nth, is_last: nth == 1, input_bytes: 9 };
            written.append(&JournalEntry::new(info, documents)).unwrap();
        }
        let whole_entries_in = |bytes: &[u8]| {
            fs::write(&path, bytes).unwrap();
            let mut journal = Journal::open(&path, 0, 0).unwrap();
            std::iter::from_fn(|| journal.read(&mut Documents::default()).unwrap()).count()
        };
        let whole = fs::read(&path).unwrap();
        let entry_len = whole.len() / 2;
        assert_eq!(whole_entries_in(&whole), 2);
        for at in 0..whole.len() {
            let mut damaged = whole.clone();
            damaged[at] ^= 0xff;
            assert_eq!(whole_entries_in(&damaged), at / entry_len, "damaged at {at}");
            assert_eq!(whole_entries_in(&whole[..at]), at / entry_len, "cut at {at}");
        }
    }
}
