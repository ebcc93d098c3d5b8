//! What the user is to be told of a chunk. Journals hold it, as JSON.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::prepare::input::Position;

/// The bad records that a job names. The rest are only counted.
pub const MOST_NAMED: usize = 100;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    pub oddities: Oddities,
    pub first_bad_records: Vec<BadRecord>,
}

#[derive(Serialize, Deserialize)]
pub struct BadRecord {
    pub position: Position,
    pub problem: String,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Oddities {
    pub bad_records: u64,
    /// Documents whose text began with the token that is put before each.
    pub doubled_starts: u64,
    /// Documents whose text ended with the token that is put after each.
    pub doubled_ends: u64,
    /// Bytes of text for which the vocabulary has no token.
    pub dropped_bytes: u64,
    /// Conversations with tools, calls or results that the chat template does not write.
    pub lost_calls: u64,
}

impl Notes {
    pub fn add_bad_record(&mut self, position: Position, problem: String) {
        self.oddities.bad_records += 1;
        if self.first_bad_records.len() < MOST_NAMED {
            self.first_bad_records.push(BadRecord { position, problem: format!("{problem:.400}") });
        }
    }

    /// Nothing at all if there is nothing to tell.
    pub fn to_bytes(&self) -> Vec<u8> {
        if self.oddities == Oddities::default() {
            return Vec::new();
        }
        serde_json::to_vec(self).expect("plain data")
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        if bytes.is_empty() { Some(Self::default()) } else { serde_json::from_slice(bytes).ok() }
    }
}

impl Oddities {
    /// Of all but the bad records, which are named one by one.
    pub fn warn(self) {
        let Self { doubled_starts, doubled_ends, dropped_bytes, lost_calls, .. } = self;
        if doubled_starts > 0 {
            log::warn!(
                "documents that already began with the first token, and now have it twice: \
                 {doubled_starts}; take it out of the text, or leave out --bos-token"
            );
        }
        if doubled_ends > 0 {
            log::warn!(
                "documents that already ended with the end token, and now have it twice: \
                 {doubled_ends}; take it out of the text, or leave out --append-eod"
            );
        }
        if dropped_bytes > 0 {
            log::warn!("bytes that the vocabulary lacks, and that were dropped: {dropped_bytes}");
        }
        if lost_calls > 0 {
            log::warn!(
                "conversations whose tools, calls or results the chat template leaves out: \
                 {lost_calls}; to train on those, give a --chat-template that writes them"
            );
        }
    }
}

impl AddAssign for Oddities {
    fn add_assign(&mut self, other: Self) {
        self.bad_records += other.bad_records;
        self.doubled_starts += other.doubled_starts;
        self.doubled_ends += other.doubled_ends;
        self.dropped_bytes += other.dropped_bytes;
        self.lost_calls += other.lost_calls;
    }
}
