//! Rows whose place in the data has been found, but whose tokens have not been copied.

use crate::loader::batch::raw_batch::RowFacts;
use crate::loader::batch::row::SampleId;
use crate::order::TokenSpan;
use crate::plan::LeftOut;
use crate::sys;

/// Those of one micro-batch or more. They may go to another core, so they lie close together.
#[derive(Default)]
pub struct FoundRows {
    pub spans: Vec<TokenSpan>,
    rows: Vec<FoundRow>,
    batches: Vec<BatchEnd>,
}

pub struct FoundRow {
    /// `None` for padding.
    pub sample: Option<SampleId>,
    pub left_out: LeftOut,
    /// How many of the spans are its own.
    spans: usize,
}

#[derive(Clone, Copy, Default)]
struct BatchEnd {
    step: u64,
    rows: usize,
    spans: usize,
}

/// One micro-batch of some [`FoundRows`].
#[derive(Clone, Copy)]
pub struct FoundBatch<'a> {
    pub step: u64,
    pub rows: &'a [FoundRow],
    pub spans: &'a [TokenSpan],
}

impl FoundRows {
    pub fn clear(&mut self) {
        self.truncate(0);
    }

    /// Keeps only the first so many `batches`.
    pub fn truncate(&mut self, batches: usize) {
        let end = self.end_before(batches);
        self.spans.truncate(end.spans);
        self.rows.truncate(end.rows);
        self.batches.truncate(batches);
    }

    /// Adds the row whose spans are those from `first_span` on.
    pub fn add_row(&mut self, sample: Option<SampleId>, left_out: LeftOut, first_span: usize) {
        self.rows.push(FoundRow { sample, left_out, spans: self.spans.len() - first_span });
    }

    /// Makes a micro-batch of `step` of the rows since the last.
    pub fn end_batch(&mut self, step: u64) -> FoundBatch<'_> {
        self.batches.push(BatchEnd { step, rows: self.rows.len(), spans: self.spans.len() });
        self.batch(self.len() - 1)
    }

    /// In micro-batches.
    pub fn len(&self) -> usize {
        self.batches.len()
    }

    pub fn batch(&self, nth: usize) -> FoundBatch<'_> {
        let (start, end) = (self.end_before(nth), self.batches[nth]);
        let rows = &self.rows[start.rows..end.rows];
        FoundBatch { step: end.step, rows, spans: &self.spans[start.spans..end.spans] }
    }

    /// Starts to bring the `nth` micro-batch, if there is one, over from the core that found it.
    pub fn preload(&self, nth: usize) {
        if nth < self.len() {
            let batch = self.batch(nth);
            sys::prefetch_all(batch.rows);
            sys::prefetch_all(batch.spans);
        }
    }

    fn end_before(&self, nth: usize) -> BatchEnd {
        nth.checked_sub(1).map(|before| self.batches[before]).unwrap_or_default()
    }
}

impl<'a> FoundBatch<'a> {
    pub fn rows_with_spans(self) -> impl Iterator<Item = (&'a FoundRow, &'a [TokenSpan])> {
        let mut later = self.spans;
        self.rows
            .iter()
            .map(move |row| (row, later.split_off(..row.spans).expect("it was counted")))
    }
}

impl FoundRow {
    /// As far as they are known before its `spans` are read.
    pub fn facts(&self, spans: &[TokenSpan]) -> RowFacts {
        let len = spans.iter().map(TokenSpan::len).sum();
        let facts = RowFacts { sample: self.sample, len, ..RowFacts::default() };
        match self.left_out {
            LeftOut::Tokens(truncated) => RowFacts { truncated, ..facts },
            LeftOut::All => RowFacts { is_dropped: true, ..facts },
        }
    }
}
