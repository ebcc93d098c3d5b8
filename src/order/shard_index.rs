//! All that an order may ask about the data: where its documents begin.

use std::ops::Range;

use super::search::last_not_above;
use super::stream::{Cut, TokenSpan, Unit};
use crate::base::{Error, Result};

/// The indexes of a job's shards. It is asked only about shards whose documents are known.
pub trait ShardIndex {
    /// How many tokens the shard has, and how many sequences or documents.
    fn end(&self, shard: usize, unit: Unit) -> Cut;

    /// The first token of the shard's `nth` sequence or document, or its end after the last.
    fn start(&self, shard: usize, unit: Unit, nth: u64) -> Result<u64>;

    /// The tokens of the shard's `nth` sequence or document. Unlike a start, which may only guide
    /// a search, these are checked against its length.
    fn tokens_of(&self, shard: usize, unit: Unit, nth: u64) -> Result<Range<u64>>;

    /// Says that the tokens of the shard's `nth` sequence may be asked for next.
    fn preload(&self, _shard: usize, _nth: u64) {}

    /// Appends the lengths of some `items`, none of which is over 2^32 tokens.
    fn extend_lengths(
        &self,
        shard: usize,
        unit: Unit,
        items: Range<u64>,
        lengths: &mut Vec<u32>,
    ) -> Result<()>;

    /// An error that names the shard's file.
    fn error_in(&self, shard: usize, problem: String) -> Error;

    /// The error for entries, somewhere in `entries`, that contradict each other.
    fn out_of_order(&self, shard: usize, entries: Range<u64>) -> Error;

    /// Passes `each` the sequences or documents that have tokens in `span`, with those tokens.
    fn for_each_in(
        &self,
        span: &TokenSpan,
        unit: Unit,
        mut each: impl FnMut(u64, Range<u64>) -> Result<()>,
    ) -> Result<()> {
        if span.tokens.is_empty() {
            return Ok(());
        }
        let end = self.end(span.shard, unit);
        let start_of = |nth| self.start(span.shard, unit, nth);
        let mut position = span.tokens.start;
        let (first, _) = last_not_above(position, 0..end.item, 0..end.token, start_of)?;
        // The last one ends with the shard, so `nth` stays below their number.
        let mut nth = first;
        while position < span.tokens.end {
            let next = start_of(nth + 1)?.min(span.tokens.end);
            if next < position {
                return Err(self.out_of_order(span.shard, first..nth + 1));
            }
            if next > position {
                each(nth, position..next)?;
            }
            nth += 1;
            position = next;
        }
        Ok(())
    }
}
