//! Storing a rank's chunks as its threads finish them: at their final offsets, where those are known.
//!
//! A chunk's offset is known once all chunks before it are done. The **frontier** is the first that
//! is not. A chunk that is a little early waits in memory for the frontier to reach it. One that is
//! far ahead of it, as those of a later rank or of a second compressed file are, goes to the journal
//! whole, and is placed when all are done.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::{io, mem};

use super::entry::{Entry, Place};
use super::journal::{Journal, StoredChunk};
use super::token_files::TokenFiles;
use crate::base::threads::lock;
use crate::prepare::input::Split;

const WAITING_PER_THREAD: usize = 2;

pub struct Placer {
    /// Without them, every chunk goes to the journal whole.
    token_files: Option<TokenFiles>,
    frontier: Mutex<Frontier>,
    journal: Mutex<Journal>,
    stored: Mutex<Vec<StoredChunk>>,
}

impl Placer {
    /// `splits` are all those of the output.
    pub fn new(
        splits: &[Split<'_>],
        token_files: Option<TokenFiles>,
        journal: Journal,
        threads: usize,
    ) -> Self {
        let keys = splits.iter().map(|split| split.key);
        let frontier = Frontier::new(keys, WAITING_PER_THREAD * threads);
        Self {
            token_files,
            frontier: frontier.into(),
            journal: journal.into(),
            stored: Mutex::default(),
        }
    }

    pub fn add(&self, entry: Entry) -> io::Result<()> {
        let Some(token_files) = &self.token_files else { return self.store(&entry, None) };
        let ready = lock(&self.frontier).add(entry);
        for (entry, first_token) in ready {
            let place = first_token.map(|first| token_files.place(&entry.documents, first));
            self.store(&entry, place.transpose()?)?;
        }
        Ok(())
    }

    /// Stores the chunks that are still waiting, and gives all that have been added.
    pub fn finish(&self) -> io::Result<Vec<StoredChunk>> {
        let waiting = mem::take(&mut lock(&self.frontier).waiting);
        waiting.values().try_for_each(|entry| self.store(entry, None))?;
        self.token_files.iter().try_for_each(TokenFiles::sync)?;
        Ok(mem::take(&mut lock(&self.stored)))
    }

    fn store(&self, entry: &Entry, place: Option<Place>) -> io::Result<()> {
        let stored = lock(&self.journal).append(entry, place)?;
        lock(&self.stored).push(stored);
        Ok(())
    }
}

/// A split's number in the output, and a chunk's in that split.
type Position = (usize, u64);

struct Size {
    tokens: u64,
    is_last: bool,
}

struct Frontier {
    split_numbers: HashMap<u64, usize>,
    position: Position,
    tokens_before: u64,
    /// All the chunks beyond it that are done.
    beyond: HashMap<Position, Size>,
    /// Those of them that are not stored yet.
    waiting: BTreeMap<Position, Entry>,
    most_waiting: usize,
}

impl Frontier {
    fn new(split_keys: impl Iterator<Item = u64>, most_waiting: usize) -> Self {
        Self {
            split_numbers: split_keys.zip(0..).collect(),
            position: (0, 0),
            tokens_before: 0,
            beyond: HashMap::new(),
            waiting: BTreeMap::new(),
            most_waiting,
        }
    }

    /// Gives the chunks that are to be stored now, each with its first token if that is known.
    fn add(&mut self, entry: Entry) -> Vec<(Entry, Option<u64>)> {
        let info = entry.header.info;
        let position = (self.split_numbers[&info.split], info.nth);
        let size = Size { tokens: entry.documents.lengths().sum(), is_last: info.is_last };
        self.beyond.insert(position, size);
        self.waiting.insert(position, entry);

        let mut ready = Vec::new();
        while let Some(size) = self.beyond.remove(&self.position) {
            let reached = self.waiting.remove(&self.position);
            ready.extend(reached.map(|entry| (entry, Some(self.tokens_before))));
            let (split, nth) = self.position;
            self.position = if size.is_last { (split + 1, 0) } else { (split, nth + 1) };
            self.tokens_before += size.tokens;
        }
        while self.waiting.len() > self.most_waiting {
            ready.extend(self.waiting.pop_last().map(|(_, furthest)| (furthest, None)));
        }
        ready
    }
}

#[cfg(test)]
mod tests {
    use super::super::documents::Documents;
    use super::super::entry::ChunkInfo;
    use super::*;

    #[test]
    fn chunks_get_their_offsets_in_order_and_only_a_few_wait_for_them() {
        let mut frontier = Frontier::new([70, 30].into_iter(), 2);
        let mut add = |split, nth, tokens: u32| {
            let documents =
                Documents { lengths: tokens.to_le_bytes().into(), ..Documents::default() };
            let info = ChunkInfo { split, nth, is_last: nth == 1, input_bytes: 0 };
            let ready = frontier.add(Entry::new(info, documents)).into_iter();
            ready.map(|(entry, first)| (entry.documents.counts().tokens, first)).collect::<Vec<_>>()
        };
        assert_eq!(add(30, 1, 1000), []);
        assert_eq!(add(70, 1, 10), []);
        assert_eq!(add(30, 0, 100), [(1000, None)]);
        assert_eq!(add(70, 0, 1), [(1, Some(0)), (10, Some(1)), (100, Some(11))]);
        assert_eq!((frontier.position, frontier.tokens_before), ((2, 0), 1111));
    }
}
