//! The iterators that hand micro-batches to the caller.

use super::batch::Batch;
use super::prefetch::Feed;
use crate::Result;

/// One training step: an iterator over this rank's micro-batches of it.
pub struct Step<'a> {
    pub(super) feed: &'a mut Feed,
    pub(super) number: u64,
}

impl Step<'_> {
    /// Its number in the plan, from 0.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The number of targets in the whole step, over all replicas. Divide the summed loss by it.
    pub fn global_targets(&self) -> u64 {
        self.feed.filler().plan.step(self.number).targets()
    }

    /// How many micro-batches it has. That is the same on every rank.
    pub fn micro_batches(&self) -> u64 {
        self.feed.filler().layout.micro_batches
    }
}

impl Iterator for Step<'_> {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        let has_more = self.feed.position().0 == self.number && self.feed.failure().is_none();
        has_more.then(|| self.feed.next())
    }
}

/// One pass over the validation data: an iterator over this rank's micro-batches of it. Every rank
/// gets the same number of them, made up with padding rows.
pub struct Validation(pub(super) Feed);

impl Iterator for Validation {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        (!self.0.is_finished() && self.0.failure().is_none()).then(|| self.0.next())
    }
}
