//! The [entries](super::entry) of finished chunks, which a rank appends to a file of its own.

use std::io::{self, ErrorKind::UnexpectedEof};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::documents::{Counts, Documents};
use super::entry::{ChunkInfo, Entry, Header, Place};
use super::notes::Notes;
use crate::storage::disk::SharedFile;

/// A tokenized chunk, and where its entry lies.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StoredChunk {
    pub info: ChunkInfo,
    pub counts: Counts,
    pub journal: u64,
    pub offset: u64,
}

pub struct Journal {
    file: SharedFile,
    id: u64,
    /// Where the next entry is read or written.
    offset: u64,
}

impl Journal {
    pub fn create(path: &Path, id: u64) -> io::Result<Self> {
        Ok(Self { file: SharedFile::create_new(path)?, id, offset: 0 })
    }

    /// For reading from `offset`.
    pub fn open(path: &Path, id: u64, offset: u64) -> io::Result<Self> {
        Ok(Self { file: SharedFile::for_reading(path)?, id, offset })
    }

    /// With a `place`, the tokens and the mask have been written there, and are left out.
    pub fn append(&mut self, entry: &Entry, place: Option<Place>) -> io::Result<StoredChunk> {
        let Entry { header, documents, notes } = entry;
        let mut header = *header;
        if place.is_some() {
            header.place = place;
            header.room = 0;
        }
        self.file.append(&header.to_bytes())?;
        self.file.append(&documents.lengths)?;
        if place.is_none() {
            self.file.append(&documents.tokens)?;
            self.file.append(&documents.mask)?;
        }
        self.file.append(notes)?;
        let offset = self.offset;
        self.pass(&header);
        Ok(StoredChunk { info: header.info, counts: documents.counts(), journal: self.id, offset })
    }

    /// Notes that the entry at `offset`, whose header this is, has been placed. Gives back the room
    /// of its tokens and mask, where the file system can.
    pub fn mark_placed(
        path: &Path,
        offset: u64,
        mut header: Header,
        place: Place,
    ) -> io::Result<()> {
        let file = SharedFile::for_writing(path)?;
        header.place = Some(place);
        file.write_at(offset, &header.to_bytes())?;
        file.free(offset + header.len + header.section_lens[0], header.room);
        Ok(())
    }

    /// Reads the next entry that is whole into `documents`, which get no tokens or mask if it is
    /// placed. Gives its offset too. After a header that is not whole, no entry can be found.
    pub fn read(&mut self, documents: &mut Documents) -> io::Result<Option<(u64, Header)>> {
        loop {
            let offset = self.offset;
            let Some(header) = self.read_header()? else { return Ok(None) };
            let is_whole = match self.read_body(&header, documents) {
                Err(cause) if cause.kind() == UnexpectedEof => return Ok(None),
                read => read?,
            };
            self.pass(&header);
            if is_whole {
                return Ok(Some((offset, header)));
            }
        }
    }

    fn read_header(&self) -> io::Result<Option<Header>> {
        let mut bytes = Vec::new();
        let left = self.file.size()?.saturating_sub(self.offset);
        self.file.read_all_of(self.offset, left.min(Header::MOST_LEN as u64), &mut bytes)?;
        Ok(Header::from_bytes(&bytes))
    }

    /// Says whether it is whole.
    fn read_body(&self, header: &Header, documents: &mut Documents) -> io::Result<bool> {
        let [lengths, tokens, mask, notes_len] = header.section_lens;
        self.file.read_all_of(self.offset + header.len, lengths, &mut documents.lengths)?;
        let room = self.offset + header.len + lengths;
        let mut notes = Vec::new();
        self.file.read_all_of(room.saturating_add(header.room), notes_len, &mut notes)?;
        let is_whole = if header.place.is_some() {
            documents.tokens.clear();
            documents.mask.clear();
            header.describes_lengths_and_notes(&documents.lengths, &notes)
        } else {
            self.file.read_all_of(room, tokens, &mut documents.tokens)?;
            self.file.read_all_of(room + tokens, mask, &mut documents.mask)?;
            header.describes(documents, &notes)
        };
        let parsed = Notes::from_bytes(&notes).filter(|_| is_whole);
        Ok(parsed.map(|parsed| documents.notes = parsed).is_some())
    }

    /// Moves on over the entry that has just been read or written.
    fn pass(&mut self, header: &Header) {
        let [lengths, _, _, notes] = header.section_lens;
        self.offset += header.len + lengths + header.room + notes;
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn entry(nth: u64) -> Entry {
        let mut notes = Notes::default();
        notes.oddities.doubled_ends = 1;
        let documents =
            Documents { lengths: vec![1, 0, 0, 0], tokens: vec![7, 0], mask: vec![1], notes };
        Entry::new(ChunkInfo { split: 5, nth, is_last: nth == 1, input_bytes: 9 }, documents)
    }

    fn stored(name: &str) -> Journal {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/stored");
        Journal::open(&folder.join(name), 0, 0).unwrap()
    }

    #[test]
    fn a_journal_of_version_1_is_read() {
        let mut documents = Documents::default();
        let ChunkInfo { split, nth, is_last, input_bytes } =
            stored("part-v1.journal").read(&mut documents).unwrap().unwrap().1.info;
        assert_eq!((split, nth, is_last, input_bytes), (5, 3, true, 9));
        let Documents { lengths, tokens, mask, .. } = documents;
        assert_eq!([lengths, tokens, mask], [&[2, 0, 0, 0][..], &[7, 0, 8, 0], &[0, 1]]);
    }

    #[test]
    fn a_journal_of_version_2_reads_the_same_whether_it_is_new_or_stored() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let mut written = Journal::create(&path, 0).unwrap();
        let moved = written.append(&entry(0), None).unwrap();
        written.append(&entry(1), Some([6, 3])).unwrap();
        written.append(&entry(2), None).unwrap();
        Journal::mark_placed(&path, moved.offset, entry(0).header, [4, 2]).unwrap();

        for mut journal in [Journal::open(&path, 0, 0).unwrap(), stored("part-v2.journal")] {
            let mut documents = Documents::default();
            let entries = std::iter::from_fn(|| {
                let (_, header) = journal.read(&mut documents).unwrap()?;
                Some((header.info.nth, header.place, documents.tokens.clone()))
            });
            let expected =
                [(0, Some([4, 2]), vec![]), (1, Some([6, 3]), vec![]), (2, None, vec![7, 0])];
            assert_eq!(entries.collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn a_journal_is_read_past_a_damaged_body_and_up_to_a_cut_or_a_damaged_header() {
        for place in [None, Some([0, 0])] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("journal");
            let mut written = Journal::create(&path, 0).unwrap();
            for nth in 0..2 {
                written.append(&entry(nth), place).unwrap();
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
                let found = if at < Header::MOST_LEN { 0 } else { 1 };
                assert_eq!(whole_entries_in(&damaged), found, "damaged at {at}");
                assert_eq!(whole_entries_in(&whole[..at]), at / entry_len, "cut at {at}");
            }
        }
    }
}
