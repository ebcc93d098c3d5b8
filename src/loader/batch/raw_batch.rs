//! A micro-batch before its arrays are written: its tokens, and notes on the rest.
//!
//! In the queue it has the stored width, which of 16-bit tokens is a quarter to a twelfth of the
//! finished arrays. Moving those from one core's cache to another's would take longer than making
//! them where they are used.

use std::ops::Range;

use super::array::{AlignedBuffer, Spacing};
use super::row::SampleId;
use super::spec::BatchSpec;
use crate::base::tokens::Token;
use crate::read::StoredRecord;

#[derive(Clone, Copy, Default)]
pub struct RowFacts {
    pub sample: Option<SampleId>,
    /// The real tokens in its window.
    pub len: usize,
    pub truncated: u64,
    pub targets: usize,
}

#[derive(Default)]
pub struct RawBatch {
    /// Of the rows that have been added.
    pub facts: Vec<RowFacts>,
    /// A row's window is L + 1 tokens: the inputs are its front, and the labels its back.
    pub windows: AlignedBuffer,
    /// The labels that are no targets, counted through the flattened batch.
    pub ignored: Vec<Range<usize>>,
    pub cu_seqlens: Vec<i32>,
    /// By row, under a manifest. Those beyond the rows are kept for their memory.
    pub records: Vec<StoredRecord>,
}

impl RawBatch {
    /// Empties it, to take `rows` rows of `T`.
    pub fn begin<T>(&mut self, rows: usize, spec: BatchSpec) {
        self.windows.shape::<T>(rows, spec.seq_length + 1, Spacing::Aligned);
        self.facts.clear();
        self.ignored.clear();
        self.cu_seqlens.clear();
        if spec.is_document_aware() {
            self.cu_seqlens.push(0);
        }
    }

    pub fn targets(&self) -> u64 {
        self.facts.iter().map(|row| row.targets as u64).sum()
    }

    /// The window of the row to be added next.
    pub fn next_window<T: Token>(&mut self) -> &mut [T] {
        self.windows.row_mut(self.facts.len())
    }

    /// Adds a row of padding, or one with a `sample`, for whose record it gives the room.
    pub fn add_record(&mut self, sample: Option<SampleId>) -> &mut StoredRecord {
        if self.records.len() == self.facts.len() {
            self.records.push(StoredRecord::default());
        }
        self.facts.push(RowFacts {
            sample,
            targets: sample.is_some().into(),
            ..Default::default()
        });
        &mut self.records[self.facts.len() - 1]
    }

    /// Adds the row whose real tokens are in the next window. Documents begin at `starts`, which
    /// rise from above 0 to below its length. `mask` is empty, or has a 0 for each token that is no
    /// target.
    pub fn add_row<T: Token>(
        &mut self,
        spec: BatchSpec,
        facts: RowFacts,
        starts: &[usize],
        mask: &mut [u8],
    ) {
        self.next_window()[facts.len..].fill(T::cast(0));
        let seq_length = spec.seq_length;
        let first = self.facts.len() * seq_length;

        let mut targets = seq_length;
        // A token's label lies one place before it.
        let mut ignore = |tokens: Range<usize>| {
            targets -= tokens.len();
            let labels = first + tokens.start - 1..first + tokens.end - 1;
            self.ignored.extend((!labels.is_empty()).then_some(labels));
        };
        let masked_starts = if spec.masks_first_labels { starts } else { &[] };
        if mask.is_empty() {
            masked_starts.iter().for_each(|&start| ignore(start..start + 1));
        } else {
            masked_starts.iter().for_each(|&start| mask[start] = 0);
            runs_of_zeros(mask, 1).for_each(&mut ignore);
        }
        ignore(facts.len.max(1)..seq_length + 1);

        if spec.resets_positions {
            for &start in starts.iter().chain([&facts.len]) {
                self.end_segment(first + start.min(seq_length));
            }
        }
        if spec.is_document_aware() {
            self.end_segment(first + seq_length);
        }
        self.facts.push(RowFacts { targets, ..facts });
    }

    /// Unless it would be empty.
    fn end_segment(&mut self, end: usize) {
        if self.cu_seqlens.last() != Some(&(end as i32)) {
            self.cu_seqlens.push(end as i32);
        }
    }
}

fn runs_of_zeros(bytes: &[u8], mut from: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let start = from + memchr::memchr(0, &bytes[from..])?;
        from = start + bytes[start..].iter().take_while(|&&byte| byte == 0).count();
        Some(start..from)
    })
}
