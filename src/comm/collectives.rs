//! The few collectives that everything else is built from.

use crate::base::Result;

/// The collectives of a group of ranks. Every rank calls each with the same lengths and arguments.
pub trait Comm {
    /// This rank's number, from 0.
    fn rank(&self) -> usize;

    /// The number of ranks.
    fn size(&self) -> usize;

    /// Starts combining `values`, place by place, over all ranks, and returns without waiting.
    fn start_all_reduce(&self, values: Vec<i64>, op: Reduce) -> Pending;

    /// Waits for an all-reduce that was started on this same `Comm`. Ranks need not call this at
    /// the same time, nor at all.
    fn finish_all_reduce(&self, pending: Pending) -> Result<Vec<i64>>;

    /// Gives `root`'s `bytes` to every rank.
    fn broadcast(&self, root: usize, bytes: Vec<u8>) -> Result<Vec<u8>>;

    /// Gives every rank's `bytes`, joined in rank order.
    fn all_gather(&self, bytes: Vec<u8>) -> Result<Vec<u8>>;

    /// Combines `values`, place by place, over all ranks.
    fn all_reduce(&self, values: Vec<i64>, op: Reduce) -> Result<Vec<i64>> {
        self.finish_all_reduce(self.start_all_reduce(values, op))
    }
}

/// An all-reduce under way. It holds whatever numbers its [`Comm`] needs to find it again, and
/// borrows nothing, so that it can be kept from one step to the next.
#[derive(Debug)]
#[must_use]
pub struct Pending(pub Vec<i64>);

/// How an all-reduce combines values. Every [`Comm`] must handle each, so there will be no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduce {
    /// Their sum.
    Sum,
    /// The greatest of them.
    Max,
}

/// The group of one rank, for a process that works alone.
#[derive(Clone, Copy, Debug, Default)]
pub struct Solo;

impl Comm for Solo {
    fn rank(&self) -> usize {
        0
    }

    fn size(&self) -> usize {
        1
    }

    fn start_all_reduce(&self, values: Vec<i64>, _: Reduce) -> Pending {
        Pending(values)
    }

    fn finish_all_reduce(&self, Pending(values): Pending) -> Result<Vec<i64>> {
        Ok(values)
    }

    fn broadcast(&self, _: usize, bytes: Vec<u8>) -> Result<Vec<u8>> {
        Ok(bytes)
    }

    fn all_gather(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        Ok(bytes)
    }
}
