//! A micro-batch before its arrays are written: its tokens, and notes on the rest.
//!
//! In the queue it has the stored width, which of 16-bit tokens is a quarter to a twelfth of the
//! finished arrays. Moving those from one core's cache to another's would take longer than making
//! them where they are used.

use std::mem;
use std::ops::Range;

use smart_default::SmartDefault;

use super::array::{AlignedBuffer, Spacing};
use super::row::SampleId;
use super::spec::BatchSpec;
use crate::base::tokens::{Dtype, Token, widen};
use crate::read::StoredRecord;

#[derive(Clone, Copy, Default)]
pub struct RowFacts {
    pub sample: Option<SampleId>,
    /// Whether the sample was too long, so that the row is padding in its place.
    pub is_dropped: bool,
    /// The real tokens in its window.
    pub len: usize,
    pub truncated: u64,
    pub targets: usize,
    /// How many of its real tokens are of excluded documents.
    pub excluded: usize,
    /// Whether `mask_repeats` took its targets.
    pub is_repetitive: bool,
    /// Where its inputs begin in the flattened batch.
    pub first_input: usize,
}

impl RowFacts {
    pub fn was_cut_before_targets(&self) -> bool {
        self.truncated > 0 && self.targets == 0 && !self.is_masked()
    }

    /// Whether it has no targets, for some other reason than the data's own mask.
    fn is_lost(&self) -> bool {
        self.targets == 0 && (self.is_dropped || self.truncated > 0 || self.is_masked())
    }

    fn is_masked(&self) -> bool {
        self.excluded > 0 || self.is_repetitive
    }
}

#[derive(SmartDefault)]
pub struct RawBatch {
    /// That of its `windows`.
    #[default(Dtype::Uint16)]
    pub dtype: Dtype,
    /// Of the rows that have been added.
    pub facts: Vec<RowFacts>,
    /// A row's window is L + 1 tokens: the inputs are its front, and the labels its back. Rows that
    /// are to be joined have only their real tokens, end to end.
    pub windows: AlignedBuffer,
    /// The finished labels, if it [has](Self::has_labels) them.
    pub labels: AlignedBuffer,
    labels_dtype: Option<Dtype>,
    /// The real tokens in the windows.
    tokens: usize,
    /// Of the flattened batch, padding included.
    pub inputs: usize,
    /// The labels that are no targets, counted through the flattened batch.
    pub ignored: Vec<Range<usize>>,
    pub cu_seqlens: Vec<i32>,
    /// By row, if the rows are records. Those beyond the rows are kept for their memory.
    pub records: Vec<StoredRecord>,
    /// Whether any row was dropped, or cut or masked down to no targets.
    pub has_lost_rows: bool,
}

impl RawBatch {
    /// Empties it, to take `rows` rows of `T`, with so many real `tokens` in all.
    pub fn begin<T: Token>(&mut self, rows: usize, tokens: usize, spec: BatchSpec) {
        self.dtype = T::DTYPE;
        self.labels_dtype = None;
        if spec.joins_rows() {
            self.windows.shape::<T>(1, tokens, Spacing::Contiguous);
        } else {
            self.windows.shape::<T>(rows, spec.seq_length + 1, Spacing::Aligned);
        }
        self.facts.clear();
        self.tokens = 0;
        self.inputs = 0;
        self.ignored.clear();
        self.cu_seqlens.clear();
        self.has_lost_rows = false;
        if spec.is_document_aware() {
            self.cu_seqlens.push(0);
        }
    }

    /// Pads joined rows, once all have been added. No model takes a row of no tokens.
    pub fn end(&mut self, spec: BatchSpec) {
        let Some(multiple) = spec.joined_to_multiple_of else { return };
        let padded = self.inputs.max(1).next_multiple_of(multiple);
        self.ignored.push(self.inputs..padded);
        self.end_segment(padded);
        self.inputs = padded;
    }

    /// Saves the caller's thread that work.
    pub fn write_own_labels<T: Token>(&mut self, spec: BatchSpec) {
        let mut labels = mem::take(&mut self.labels);
        self.write_labels::<T>(spec, &mut labels);
        self.labels = labels;
        self.labels_dtype = Some(T::DTYPE);
    }

    pub fn has_labels<T: Token>(&self) -> bool {
        self.labels_dtype == Some(T::DTYPE)
    }

    /// As an array of their own, once all the rows have been added.
    pub fn write_labels<T: Token>(&self, spec: BatchSpec, labels: &mut AlignedBuffer) {
        let width = self.dtype.width() as usize;
        let (rows, len) = self.shape(spec);
        labels.shape::<T>(rows, len, Spacing::Contiguous);
        let labels = labels.values_mut::<T>();
        for (row, window) in self.windows_of_rows(spec) {
            let own = &mut labels[row.first_input..][..window.len() / width - 1];
            widen(self.dtype, &window[width..], own);
        }
        for ignored in &self.ignored {
            labels[ignored.clone()].fill(T::IGNORE_LABEL);
        }
    }

    /// The same, for the inputs.
    pub fn write_inputs<T: Token>(&self, spec: BatchSpec, inputs: &mut AlignedBuffer) {
        let width = self.dtype.width() as usize;
        let (rows, len) = self.shape(spec);
        inputs.shape::<T>(rows, len, Spacing::Contiguous);
        let mut left = &mut inputs.values_mut::<T>()[..rows * len];
        for (row, window) in self.windows_of_rows(spec) {
            let own = left.split_off_mut(..spec.inputs_of(row.len)).expect("it was counted");
            widen(self.dtype, &window[..own.len() * width], own);
        }
        left.fill(T::cast(0));
    }

    /// The rows and the columns of the finished arrays.
    pub fn shape(&self, spec: BatchSpec) -> (usize, usize) {
        if spec.joins_rows() { (1, self.inputs) } else { (self.facts.len(), spec.seq_length) }
    }

    /// The bytes of each window that is not empty.
    fn windows_of_rows(&self, spec: BatchSpec) -> impl Iterator<Item = (&RowFacts, &[u8])> {
        let width = self.dtype.width() as usize;
        let mut joined = spec.joins_rows().then(|| self.windows.row_bytes(0, width));
        let windows = self.facts.iter().enumerate().map(move |(nth, row)| match &mut joined {
            Some(later) => (row, later.split_off(..row.len * width).expect("it was written there")),
            None => (row, self.windows.row_bytes(nth, width)),
        });
        windows.filter(|(_, window)| !window.is_empty())
    }

    pub fn targets(&self) -> u64 {
        self.facts.iter().map(|row| row.targets as u64).sum()
    }

    /// The groups that were dropped, or cut or masked down to no targets.
    pub fn lost_groups(&self, group_size: u64) -> u64 {
        if !self.has_lost_rows {
            return 0;
        }
        let is_lost = |group: &&[RowFacts]| {
            group.iter().all(|row| row.targets == 0) && group.iter().any(RowFacts::is_lost)
        };
        self.facts.chunks(group_size as usize).filter(is_lost).count() as u64
    }

    /// The room for the `len` real tokens of the row to be added next.
    pub fn next_window<T: Token>(&mut self, len: usize, spec: BatchSpec) -> &mut [T] {
        if spec.joins_rows() {
            return &mut self.windows.row_mut(0)[self.tokens..][..len];
        }
        let (real, padding) = self.windows.row_mut(self.facts.len()).split_at_mut(len);
        padding.fill(T::cast(0));
        real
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
    pub fn add_row(&mut self, spec: BatchSpec, facts: RowFacts, starts: &[usize], mask: &mut [u8]) {
        let inputs = spec.inputs_of(facts.len);
        let first = self.inputs;
        self.inputs += inputs;
        self.tokens += facts.len;

        let mut targets = inputs;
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
        ignore(facts.len.max(1)..inputs + 1);

        if spec.resets_positions {
            for &start in starts.iter().chain([&facts.len]) {
                self.end_segment(first + start.min(inputs));
            }
        }
        if spec.is_document_aware() {
            self.end_segment(first + inputs);
        }
        let facts = RowFacts { targets, first_input: first, ..facts };
        self.has_lost_rows |= facts.is_lost();
        self.facts.push(facts);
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
        // A prompt or an excluded document is a long run.
        let (blocks, _) = bytes[start..].as_chunks::<16>();
        from = start + 16 * blocks.iter().take_while(|&&block| block == [0; 16]).count();
        from += bytes[from..].iter().take_while(|&&byte| byte == 0).count();
        Some(start..from)
    })
}
