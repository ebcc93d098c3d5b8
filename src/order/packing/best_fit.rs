//! The `best-fit` packing: rows of whole documents, with no index built.
//!
//! The stream is cut into **blocks** of about 63 rows' worth of tokens, and each is given exactly 64
//! rows. So arithmetic says which block a row is in, and the row is found by packing that block
//! alone. A block's edges move to the nearest place where a document ends or has to be cut anyway.
//! That is at most half a row each, so the spare row is enough for every block to fit.

use std::cell::RefCell;
use std::ops::Range;

use super::pack::{DocumentInPart, Pack, Pass};
use super::row_filler::{MOST_ROWS, Piece, RowFiller};
use super::rules::{Items, PackingRules};
use crate::base::Result;
use crate::order::document_shuffle::DocumentIndex;
use crate::order::search::last_not_above;
use crate::order::shard_index::ShardIndex;
use crate::order::stream::TokenSpan;

pub const RULES: PackingRules = PackingRules {
    flag: "--packing best-fit",
    items: Some(Items::DocumentsAsSequences),
    is_seeded: false,
    pads_rows: true,
    has_row_per_document: false,
    separates_documents: true,
};

const ROWS_PER_BLOCK: u64 = MOST_ROWS as u64;

#[derive(Clone, Copy, Debug)]
pub struct BestFit {
    pub tokens: u64,
    pub seq_length: u64,
}

/// A document of the stream.
struct Document {
    part: usize,
    /// In its shard.
    number: u64,
    /// Counted through the stream.
    tokens: Range<u64>,
}

impl BestFit {
    fn tokens_per_block(self) -> u64 {
        (ROWS_PER_BLOCK - 1) * self.seq_length
    }

    fn blocks(self) -> u64 {
        self.tokens.div_ceil(self.tokens_per_block())
    }

    /// Only the last block has fewer than the others.
    fn rows_of(self, block: u64) -> u64 {
        let tokens_left = self.tokens - block * self.tokens_per_block();
        if tokens_left > self.tokens_per_block() {
            return ROWS_PER_BLOCK;
        }
        (tokens_left + self.seq_length / 2).div_ceil(self.seq_length)
    }

    /// The token at which `block` begins.
    fn edge(self, pass: &Pass<'_, impl ShardIndex>, block: u64) -> Result<u64> {
        let nominal = block.saturating_mul(self.tokens_per_block());
        if nominal == 0 || nominal >= self.tokens {
            return Ok(nominal.min(self.tokens));
        }
        let document = document_at(pass, nominal)?.tokens;
        let below = nominal - (nominal - document.start) % self.seq_length;
        let above = document.end.min(below + self.seq_length);
        Ok(if nominal - below <= above - nominal { below } else { above })
    }

    /// Packs `block`, and passes `each` its pieces with their rows, each row's in order.
    fn for_each_piece(
        self,
        pass: &Pass<'_, impl ShardIndex>,
        block: u64,
        mut each: impl FnMut(u64, Piece),
    ) -> Result<()> {
        thread_local! {
            static SCRATCH: RefCell<(RowFiller, Vec<u32>)> = RefCell::default();
        }
        let tokens = self.edge(pass, block)?..self.edge(pass, block + 1)?;
        SCRATCH.with_borrow_mut(|(filler, lengths)| {
            filler.begin(self.rows_of(block) as usize, self.seq_length as u32);
            add_documents(pass, tokens, filler, lengths)?;
            for &(row, piece) in filler.fill() {
                each(block * ROWS_PER_BLOCK + u64::from(row), piece);
            }
            Ok(())
        })
    }
}

impl Pack for BestFit {
    fn samples(&self) -> u64 {
        let Some(last) = self.blocks().checked_sub(1) else { return 0 };
        last * ROWS_PER_BLOCK + self.rows_of(last)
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
        self.for_each_piece(&pass, sample / ROWS_PER_BLOCK, |row, piece| {
            if row == sample {
                spans.extend(pass.stream.spans(piece.tokens()));
            }
        })?;
        Ok(0)
    }

    fn samples_holding(
        &self,
        pass: Pass<'_, impl ShardIndex>,
        document: &DocumentInPart,
    ) -> Result<Vec<u64>> {
        let part = pass.part(document.part);
        let wanted = part.in_stream(document.tokens.start)..part.in_stream(document.tokens.end);
        let first = (wanted.start / self.tokens_per_block()).saturating_sub(1);
        let end = self.blocks().min(wanted.end / self.tokens_per_block() + 2);
        let mut samples = Vec::new();
        for block in first..end {
            self.for_each_piece(&pass, block, |row, piece| {
                if wanted.contains(&piece.tokens().start) {
                    samples.push(row);
                }
            })?;
        }
        Ok(samples)
    }
}

/// Gives `filler` what the documents have of these `tokens` of the stream. It reads each part's
/// `lengths` at once.
fn add_documents(
    pass: &Pass<'_, impl ShardIndex>,
    tokens: Range<u64>,
    filler: &mut RowFiller,
    lengths: &mut Vec<u32>,
) -> Result<()> {
    let mut position = tokens.start;
    while position < tokens.end {
        let first = document_at(pass, position)?;
        let part = pass.part(first.part);
        let end = tokens.end.min(part.in_stream(part.tokens.end));
        filler.add(position..first.tokens.end.min(end), &first.tokens);
        if first.tokens.end < end {
            let last = document_at(pass, end - 1)?;
            let between = first.number + 1..last.number;
            let out_of_order = || pass.out_of_order(first.part, first.number..last.number);
            if last.number <= first.number {
                return Err(out_of_order());
            }
            lengths.clear();
            pass.index.extend_lengths(part.shard, part.unit, between, lengths)?;
            let total: u64 = lengths.iter().copied().map(u64::from).sum();
            if first.tokens.end + total != last.tokens.start {
                return Err(out_of_order());
            }

            let mut start = first.tokens.end;
            for &length in &*lengths {
                let whole = start..start + u64::from(length);
                start = whole.end;
                filler.add(whole.clone(), &whole);
            }
            filler.add(start..end, &last.tokens);
        }
        position = end;
    }
    Ok(())
}

/// The document that holds this `token` of the stream.
fn document_at(pass: &Pass<'_, impl ShardIndex>, token: u64) -> Result<Document> {
    let nth_part = pass.stream.part_holding(token);
    let part = pass.part(nth_part);
    let in_shard = part.tokens.start + (token - part.before.token);
    let start_of = |document| pass.start(nth_part, document);
    let (number, _) = last_not_above(in_shard, part.items.clone(), part.tokens.clone(), start_of)?;

    let whole = pass.span(nth_part, number)?;
    let is_in_part = part.tokens.start <= whole.start && whole.end <= part.tokens.end;
    if !is_in_part || !whole.contains(&in_shard) {
        return Err(pass.out_of_order(nth_part, number..number + 1));
    }
    let tokens = part.in_stream(whole.start)..part.in_stream(whole.end);
    Ok(Document { part: nth_part, number, tokens })
}
