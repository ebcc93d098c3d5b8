//! Looking documents and sequences up, in a shard's index or in the result of its scan.

use std::ops::Range;

use super::guard::ReadGuard;
use super::shard_file::ShardFile;
use crate::base::{Error, Result};
use crate::format::Index;
use crate::order::{Cut, ShardIndex, Unit};
use crate::sys;

impl ShardIndex for ReadGuard<'_> {
    fn end(&self, shard: usize, unit: Unit) -> Cut {
        let shard = self.shard(shard);
        Cut { token: shard.tokens, item: shard.count(unit).expect("the shard knows its documents") }
    }

    fn start(&self, shard: usize, unit: Unit, nth: u64) -> Result<u64> {
        if let Some(starts) = &self.shard(shard).scanned {
            return Ok(starts[nth as usize]);
        }
        self.with_index(shard, |index, file| match unit {
            Unit::Sequence => index.sequence_start(file, nth),
            Unit::Document => index.document_start(file, nth),
        })
    }

    fn tokens_of(&self, shard: usize, unit: Unit, nth: u64) -> Result<Range<u64>> {
        let tokens = if unit == Unit::Sequence && self.shard(shard).scanned.is_none() {
            self.with_index(shard, |index, file| {
                Ok(index.sequence_start(file, nth)?..index.checked_sequence_start(file, nth + 1)?)
            })?
        } else {
            self.start(shard, unit, nth)?..self.start(shard, unit, nth + 1)?
        };
        if tokens.start > tokens.end {
            return Err(self.out_of_order(shard, nth..nth + 1));
        }
        Ok(tokens)
    }

    fn preload(&self, shard: usize, nth: u64) {
        if let Some((_, Index::Sequences(tables))) = &self.shard(shard).index
            && let Some(mapping) = self.mapping_of(ShardFile::index(shard))
        {
            sys::prefetch(mapping.address_of(tables.starts.offset_of(nth)));
            sys::prefetch(mapping.address_of(tables.lengths.offset_of(nth)));
        }
    }

    fn extend_lengths(
        &self,
        shard: usize,
        unit: Unit,
        items: Range<u64>,
        lengths: &mut Vec<u32>,
    ) -> Result<()> {
        if unit == Unit::Sequence && self.shard(shard).scanned.is_none() {
            return self.with_index(shard, |index, file| index.read_lengths(file, items, lengths));
        }
        for nth in items {
            let tokens = self.tokens_of(shard, unit, nth)?;
            let length = (tokens.end - tokens.start).try_into();
            lengths.push(length.map_err(|_| self.out_of_order(shard, nth..nth + 1))?);
        }
        Ok(())
    }

    fn error_in(&self, shard: usize, problem: String) -> Error {
        Error::file(&self.shard(shard).name, problem)
    }

    fn out_of_order(&self, shard: usize, entries: Range<u64>) -> Error {
        self.shard(shard).out_of_order(entries)
    }
}
