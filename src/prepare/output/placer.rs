//! Storing a rank's chunks as its threads finish them: at their final offsets where the
//! [frontier](super::frontier) knows those, and otherwise whole in the journal, until all are done.

use std::sync::Mutex;
use std::{io, mem};

use super::entry::{Entry, Place};
use super::frontier::Frontier;
use super::journal::{Journal, StoredChunk};
use super::token_files::TokenFiles;
use crate::base::threads::lock;

pub struct Placer {
    frontier: Mutex<Frontier>,
    token_files: TokenFiles,
    journal: Mutex<Journal>,
    stored: Mutex<Vec<StoredChunk>>,
}

impl Placer {
    pub fn new(frontier: Frontier, token_files: TokenFiles, journal: Journal) -> Self {
        Self {
            frontier: frontier.into(),
            token_files,
            journal: journal.into(),
            stored: Mutex::default(),
        }
    }

    pub fn add(&self, entry: Entry) -> io::Result<()> {
        let ready = lock(&self.frontier).add(entry);
        for (entry, first_token) in ready {
            let place = first_token.map(|first| self.token_files.place(&entry.documents, first));
            self.store(&entry, place.transpose()?)?;
        }
        Ok(())
    }

    /// Stores the chunks that are still waiting, and gives all that have been added.
    pub fn finish(&self) -> io::Result<Vec<StoredChunk>> {
        let mut waiting = lock(&self.frontier).take_waiting();
        waiting.try_for_each(|entry| self.store(&entry, None))?;
        // A network file system may report a failed write only to the descriptor that made it.
        self.token_files.sync()?;
        Ok(mem::take(&mut lock(&self.stored)))
    }

    fn store(&self, entry: &Entry, place: Option<Place>) -> io::Result<()> {
        let stored = lock(&self.journal).append(entry, place)?;
        lock(&self.stored).push(stored);
        Ok(())
    }
}
