//! Looking documents and sequences up, in a shard's index or in the result of its scan.

use std::ops::Range;

use super::ReadGuard;
use crate::base::Result;
use crate::catalogue::{TokenSpan, Unit};
use crate::order::last_not_above;

/// Only for shards that know their documents, as [`Shard::count`](super::Shard::count) tells.
impl ReadGuard<'_> {
    /// The first token of the shard's `nth` sequence or document, or its end after the last.
    pub fn start(&self, shard: usize, unit: Unit, nth: u64) -> Result<u64> {
        if let Some(starts) = &self.shard(shard).scanned {
            return Ok(starts[nth as usize]);
        }
        self.with_index(shard, |index, file| match unit {
            Unit::Sequence => index.sequence_start(file, nth),
            Unit::Document => index.document_start(file, nth),
        })
    }

    /// The tokens of the shard's `nth` sequence or document, checked against its length.
    pub fn span(&self, shard: usize, unit: Unit, nth: u64) -> Result<Range<u64>> {
        let span = match unit {
            Unit::Sequence if self.shard(shard).scanned.is_none() => {
                self.with_index(shard, |index, file| {
                    Ok(index.sequence_start(file, nth)?
                        ..index.checked_sequence_start(file, nth + 1)?)
                })?
            }
            _ => self.start(shard, unit, nth)?..self.start(shard, unit, nth + 1)?,
        };
        if span.start > span.end {
            return Err(self.shard(shard).out_of_order(nth..nth + 1));
        }
        Ok(span)
    }

    /// Passes `each` the sequences or documents that have tokens in `piece`, with those tokens.
    pub fn within(
        &self,
        piece: &TokenSpan,
        unit: Unit,
        mut each: impl FnMut(u64, Range<u64>) -> Result<()>,
    ) -> Result<()> {
        let (shard, Range { start: mut at, end }) = (self.shard(piece.shard), piece.tokens.clone());
        if at == end {
            return Ok(());
        }
        let count = shard.count(unit).expect("the shard knows its documents");
        let start = |nth| self.start(piece.shard, unit, nth);
        let (first, _) = last_not_above(at, 0..count, 0..shard.tokens, start)?;
        // The last one ends with the shard, so `nth` stays below `count`.
        let mut nth = first;
        while at < end {
            let next = start(nth + 1)?.min(end);
            if next < at {
                return Err(shard.out_of_order(first..nth + 1));
            } else if next > at {
                each(nth, at..next)?;
            }
            (nth, at) = (nth + 1, next);
        }
        Ok(())
    }
}
