//! Counting what this process asks of object stores.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

pub static REQUESTS: AtomicU64 = AtomicU64::new(0);
/// While it grows, work that waits for a store is making progress, however long that takes.
pub static FETCHED_BYTES: AtomicU64 = AtomicU64::new(0);
pub static RETRIES: AtomicU64 = AtomicU64::new(0);

/// What a process has asked of object stores and web servers, for all its loaders together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Traffic {
    /// Of every kind, and whatever came of them.
    pub requests: u64,
    /// In the bodies of the answers.
    pub fetched_bytes: u64,
    /// The requests that followed one which had failed, or were sent beside a slow one.
    pub retries: u64,
}

impl Traffic {
    /// That of this process since it began.
    pub fn so_far() -> Self {
        Self {
            requests: REQUESTS.load(Relaxed),
            fetched_bytes: FETCHED_BYTES.load(Relaxed),
            retries: RETRIES.load(Relaxed),
        }
    }
}

impl std::iter::Sum for Traffic {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, more| Self {
            requests: sum.requests + more.requests,
            fetched_bytes: sum.fetched_bytes + more.fetched_bytes,
            retries: sum.retries + more.retries,
        })
    }
}
