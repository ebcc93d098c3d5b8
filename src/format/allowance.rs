//! The memory that indexing one file may take, for what has to be held all at once.
//!
//! A rank indexes several files at a time. Those that need much take turns, so that the limit on
//! one is nearly the limit on all.

use std::sync::{Mutex, MutexGuard};

use crate::base::threads::lock;

pub const MOST_HELD: u64 = 1 << 30;
/// The same, for messages.
pub const MOST_HELD_IN_WORDS: &str = "the limit of 1 GiB";
/// What a line or a member costs besides its text, in the lists and maps that hold it.
pub const OVERHEAD: u64 = 256;
const MOST_WITHOUT_A_TURN: u64 = 32 << 20;

/// Shared by the threads of a rank.
#[derive(Default)]
pub struct Turns(Mutex<()>);

pub struct Allowance<'a> {
    turns: &'a Turns,
    turn: Option<MutexGuard<'a, ()>>,
    held: u64,
}

impl<'a> Allowance<'a> {
    pub fn new(turns: &'a Turns) -> Self {
        Self { turns, turn: None, held: 0 }
    }

    /// Whether `bytes` more may be held. It may first wait for another file to be done.
    #[must_use]
    pub fn take(&mut self, bytes: u64) -> bool {
        self.held = self.held.saturating_add(bytes);
        if self.held > MOST_WITHOUT_A_TURN && self.turn.is_none() {
            self.turn = Some(lock(&self.turns.0));
        }
        self.held <= MOST_HELD
    }

    /// All that was taken has been freed.
    pub fn release(&mut self) {
        self.held = 0;
        self.turn = None;
    }
}
