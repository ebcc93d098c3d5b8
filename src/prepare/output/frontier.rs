//! Finding a chunk's offset in the output, which is known once all chunks before it are done.
//!
//! The **frontier** is the first chunk that is not done. One that is a little early waits in memory
//! for the frontier to reach it. One that is far ahead, as those of a second compressed file are,
//! gets no offset here.

use std::collections::{BTreeMap, HashMap};
use std::mem;

use super::entry::{ChunkInfo, Entry};
use super::index::ChunkIndex;

const WAITING_PER_THREAD: usize = 2;
/// In tokens. Long records are kept to one at a time, to bound the memory, and so must not pile up.
const LARGEST_WAITING: u64 = 16 << 20;

/// A split's number in the output, and a chunk's in that split.
type Position = (usize, u64);

struct Size {
    tokens: u64,
    is_last: bool,
}

pub struct Frontier {
    split_numbers: HashMap<u64, usize>,
    position: Position,
    tokens_before: u64,
    /// The chunks that are done, and that it has not passed.
    beyond: HashMap<Position, Size>,
    /// Those of them that are not stored yet.
    waiting: BTreeMap<Position, Entry>,
    most_waiting: usize,
}

impl Frontier {
    /// The splits `in_reach` are the output's first, by key. Each of their chunks is `done` already,
    /// or will be added.
    pub fn new(in_reach: impl Iterator<Item = u64>, done: &ChunkIndex, threads: usize) -> Self {
        let mut frontier = Self {
            split_numbers: in_reach.zip(0..).collect(),
            position: (0, 0),
            tokens_before: 0,
            beyond: HashMap::new(),
            waiting: BTreeMap::new(),
            most_waiting: WAITING_PER_THREAD * threads,
        };
        for chunk in done.all() {
            frontier.note_done(chunk.info, chunk.counts.tokens);
        }
        frontier
    }

    /// Gives the chunks that are to be stored now, each with its first token if that is known.
    pub(super) fn add(&mut self, entry: Entry) -> Vec<(Entry, Option<u64>)> {
        let tokens = entry.documents.lengths().sum();
        let Some(position) = self.note_done(entry.header.info, tokens) else {
            return vec![(entry, None)];
        };
        self.waiting.insert(position, entry);

        let mut ready = Vec::new();
        while let Some(size) = self.beyond.remove(&self.position) {
            let reached = self.waiting.remove(&self.position);
            ready.extend(reached.map(|entry| (entry, Some(self.tokens_before))));
            let (split, nth) = self.position;
            self.position = if size.is_last { (split + 1, 0) } else { (split, nth + 1) };
            self.tokens_before += size.tokens;
        }
        if tokens > LARGEST_WAITING {
            ready.extend(self.waiting.remove(&position).map(|large| (large, None)));
        }
        if self.waiting.len() > self.most_waiting {
            ready.extend(self.waiting.pop_last().map(|(_, furthest)| (furthest, None)));
        }
        ready
    }

    pub(super) fn take_waiting(&mut self) -> impl Iterator<Item = Entry> + use<> {
        mem::take(&mut self.waiting).into_values()
    }

    /// Gives the chunk's position, if it is in reach.
    fn note_done(&mut self, info: ChunkInfo, tokens: u64) -> Option<Position> {
        let position = (*self.split_numbers.get(&info.split)?, info.nth);
        self.beyond.insert(position, Size { tokens, is_last: info.is_last });
        Some(position)
    }
}

#[cfg(test)]
mod tests {
    use super::super::documents::Documents;
    use super::super::journal::StoredChunk;
    use super::*;

    /// Of a split that has two chunks.
    fn entry(split: u64, nth: u64, tokens: u32) -> Entry {
        let documents = Documents { lengths: tokens.to_le_bytes().into(), ..Documents::default() };
        Entry::new(ChunkInfo { split, nth, is_last: nth == 1, input_bytes: 0 }, documents)
    }

    /// The tokens and the offset of each chunk that becomes ready.
    fn add(frontier: &mut Frontier, split: u64, nth: u64, tokens: u32) -> Vec<(u64, Option<u64>)> {
        let ready = frontier.add(entry(split, nth, tokens)).into_iter();
        ready.map(|(entry, first)| (entry.documents.counts().tokens, first)).collect()
    }

    #[test]
    fn chunks_get_their_offsets_in_order_and_only_a_few_wait_for_them() {
        let frontier = &mut Frontier::new([70, 30].into_iter(), &ChunkIndex::default(), 1);
        assert_eq!(add(frontier, 30, 1, 1000), []);
        assert_eq!(add(frontier, 70, 1, 10), []);
        assert_eq!(add(frontier, 30, 0, 100), [(1000, None)]);
        assert_eq!(add(frontier, 70, 0, 1), [(1, Some(0)), (10, Some(1)), (100, Some(11))]);
        assert_eq!((frontier.position, frontier.tokens_before), ((2, 0), 1111));
    }

    #[test]
    fn a_chunk_that_is_out_of_reach_or_large_does_not_wait() {
        let frontier = &mut Frontier::new([70].into_iter(), &ChunkIndex::default(), 1);
        assert_eq!(add(frontier, 30, 0, 5), [(5, None)]);
        assert_eq!(add(frontier, 70, 1, 1 << 25), [(1 << 25, None)]);
        assert_eq!(add(frontier, 70, 0, 1 << 25), [(1 << 25, Some(0))]);
    }

    #[test]
    fn chunks_of_an_earlier_launch_count_towards_the_offsets() {
        let stored = |Entry { header, documents, .. }| StoredChunk {
            info: header.info,
            counts: documents.counts(),
            journal: 0,
            offset: 0,
        };
        let mut done = ChunkIndex::default();
        done.extend([entry(70, 0, 1), entry(30, 0, 100)].map(stored).into());
        let frontier = &mut Frontier::new([70, 30].into_iter(), &done, 1);
        assert_eq!(add(frontier, 30, 1, 1000), []);
        assert_eq!(add(frontier, 70, 1, 10), [(10, Some(1)), (1000, Some(111))]);
    }
}
