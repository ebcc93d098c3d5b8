//! The rows of `best-fit`, each cut into several for a stage of a shorter length.

use std::ops::Range;

use super::best_fit::BestFit;
use super::pack::{DocumentInPart, Pack, Pass};
use super::windows::Windows;
use crate::base::Result;
use crate::order::shard_index::ShardIndex;
use crate::order::stream::TokenSpan;

/// Sample n is piece `n % pieces` of row `n / pieces`. Neighbours share one token, as windows do.
#[derive(Clone, Copy, Debug)]
pub struct CutRows {
    pub rows: BestFit,
    /// It divides the rows' own.
    pub seq_length: u64,
}

impl CutRows {
    fn pieces(self) -> u64 {
        self.rows.seq_length / self.seq_length
    }

    fn within_row(self) -> Windows {
        Windows::new(self.rows.seq_length + 1, self.seq_length)
    }
}

impl Pack for CutRows {
    fn samples(&self) -> u64 {
        self.rows.samples() * self.pieces()
    }

    fn tail(&self) -> u64 {
        0
    }

    fn spans(
        &self,
        pass: Pass<'_, impl ShardIndex>,
        sample: u64,
        spans: &mut Vec<TokenSpan>,
    ) -> Result<u64> {
        let first = spans.len();
        self.rows.spans(pass, sample / self.pieces(), spans)?;
        let wanted = self.within_row().window(sample % self.pieces());
        let mut place = 0;
        let mut kept = first;
        for number in first..spans.len() {
            let TokenSpan { shard, tokens } = spans[number].clone();
            let own = place..place + (tokens.end - tokens.start);
            place = own.end;
            let in_shard = |at: u64| tokens.start + (at.clamp(own.start, own.end) - own.start);
            let tokens = in_shard(wanted.start)..in_shard(wanted.end);
            if !tokens.is_empty() {
                spans[kept] = TokenSpan { shard, tokens };
                kept += 1;
            }
        }
        spans.truncate(kept);
        Ok(0)
    }

    fn samples_holding(
        &self,
        pass: Pass<'_, impl ShardIndex>,
        document: &DocumentInPart,
    ) -> Result<Vec<u64>> {
        let shard = pass.part(document.part).shard;
        let mut samples = Vec::new();
        for row in self.rows.samples_holding(Pass { ..pass }, document)? {
            let mut spans = Vec::new();
            self.rows.spans(Pass { ..pass }, row, &mut spans)?;
            let mut place = 0;
            for span in spans {
                let own: Range<u64> = place..place + span.len() as u64;
                place = own.end;
                if span.shard == shard && document.tokens.contains(&span.tokens.start) {
                    let pieces = self.within_row().touching(own).filter(|&n| n < self.pieces());
                    samples.extend(pieces.map(|piece| row * self.pieces() + piece));
                }
            }
        }
        Ok(samples)
    }
}
