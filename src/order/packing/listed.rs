//! Windows over the sequences of one shard, in an order that tables list. A peer's order uses this
//! in place of a packing.

use super::pack::{DocumentInPart, Pack, Pass};
use crate::base::Result;
use crate::base::table::SharedSlice;
use crate::order::shard_index::ShardIndex;
use crate::order::stream::{TokenSpan, Unit};

/// The tables are empty until they have been built.
#[derive(Clone, Debug)]
pub struct ListedWindows {
    pub seq_length: u64,
    pub samples: u64,
    pub tail: u64,
    /// The sequence at each place.
    pub sequences: SharedSlice<u32>,
    /// The place at which each sample begins, and how far into that sequence.
    pub starts: SharedSlice<[u32; 2]>,
}

impl Pack for ListedWindows {
    fn samples(&self) -> u64 {
        self.samples
    }

    fn tail(&self) -> u64 {
        self.tail
    }

    fn spans(
        &self,
        pass: Pass<'_, impl ShardIndex>,
        sample: u64,
        spans: &mut Vec<TokenSpan>,
    ) -> Result<u64> {
        let part = pass.part(0);
        let [place, offset] = self.starts[sample as usize];
        let mut passed_over = u64::from(offset);
        let mut wanted = self.seq_length + 1;
        // Each lies at a random place in the index, so one by one they would each wait for memory.
        let last = self.starts.get(sample as usize + 1).map_or(place, |[next, _]| *next);
        for &sequence in
            self.sequences[place as usize..].iter().take(last.saturating_sub(place) as usize + 1)
        {
            pass.index.preload(part.shard, part.items.start + u64::from(sequence));
        }
        for &sequence in &self.sequences[place as usize..] {
            let number = part.items.start + u64::from(sequence);
            let whole = pass.index.tokens_of(part.shard, Unit::Sequence, number)?;
            let start = whole.end.min(whole.start + passed_over);
            let end = whole.end.min(start + wanted);
            if start < end {
                spans.push(TokenSpan { shard: part.shard, tokens: start..end });
            }
            passed_over = 0;
            wanted -= end - start;
            if wanted == 0 {
                return Ok(0);
            }
        }
        Err(pass.index.out_of_order(part.shard, part.items.clone()))
    }

    fn samples_holding(
        &self,
        pass: Pass<'_, impl ShardIndex>,
        document: &DocumentInPart,
    ) -> Result<Vec<u64>> {
        let first_item = pass.part(document.part).items.start;
        let begun_before = |place| self.starts.partition_point(|start| start[0] < place) as u64;
        let mut samples = Vec::new();
        for (place, &sequence) in (0..).zip(self.sequences.iter()) {
            if document.items.binary_search(&(first_item + u64::from(sequence))).is_ok() {
                samples.extend(begun_before(place).saturating_sub(1)..begun_before(place + 1));
            }
        }
        Ok(samples)
    }
}
