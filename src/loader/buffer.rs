//! A micro-batch's memory, and turning a window of tokens in it into a row.
//!
//! A row is a window of L + 1 tokens: the inputs are its front and the labels its back. Only a row
//! with labels to mask has a second copy.

use super::batch::{IGNORE_LABEL, Record, Row, SampleId};
use crate::Settings;
use crate::dataset::{Piece, StoredRecord};

/// Tokens in a cache line. Rows begin on one, so that no vector store straddles two.
const LINE: usize = 8;

/// What a row has besides its tokens.
#[derive(Clone, Copy, Default)]
pub struct RowForm {
    pub seq_length: usize,
    pub resets_positions: bool,
    pub masks_first_labels: bool,
    /// Instead of tokens.
    pub holds_record: bool,
}

impl RowForm {
    pub fn of(settings: &Settings) -> Self {
        let Settings { seq_length, reset_position_ids, eod_mask_loss, .. } = *settings;
        match settings.has_records() {
            true => Self { holds_record: true, ..Self::default() },
            false => Self {
                seq_length,
                resets_positions: reset_position_ids,
                masks_first_labels: eod_mask_loss,
                holds_record: false,
            },
        }
    }

    pub fn is_document_aware(self) -> bool {
        self.resets_positions || self.masks_first_labels
    }

    /// The most memory that a row takes.
    pub fn bytes(self) -> u64 {
        let arrays = if self.is_document_aware() { 3 } else { 2 };
        (arrays * self.stride() * size_of::<i64>()) as u64
    }

    fn stride(self) -> usize {
        (self.seq_length + 1).next_multiple_of(LINE)
    }
}

#[derive(Clone, Copy, Default)]
pub struct RowFacts {
    pub sample: Option<SampleId>,
    /// The real tokens in its window.
    pub len: usize,
    pub truncated: u64,
    pub targets: usize,
}

#[derive(Default)]
pub struct Buffer {
    form: RowForm,
    /// Of the rows that are finished.
    facts: Vec<RowFacts>,
    windows: Vec<i64>,
    /// Where the first cache line begins in `windows`.
    start: usize,
    masked_labels: Vec<i64>,
    position_ids: Vec<i64>,
    cu_seqlens: Vec<i32>,
    records: Vec<StoredRecord>,
    /// Room to work in, which is recycled with the rest.
    pub scratch: Scratch,
}

#[derive(Default)]
pub struct Scratch {
    pub rows: Vec<(RowFacts, usize)>,
    pub pieces: Vec<Piece>,
    pub starts: Vec<usize>,
    pub mask: Vec<u8>,
}

impl Buffer {
    pub fn new(rows: usize, form: RowForm) -> Self {
        let windows = vec![0; rows * form.stride() + LINE];
        let start = windows.as_ptr().align_offset(LINE * size_of::<i64>()).min(LINE);
        let position_ids =
            vec![0; if form.is_document_aware() { rows * form.seq_length } else { 0 }];
        let records = vec![StoredRecord::default(); if form.holds_record { rows } else { 0 }];
        Self { form, windows, start, position_ids, records, ..Self::default() }
    }

    pub fn clear(&mut self) {
        self.facts.clear();
        self.cu_seqlens.clear();
        self.cu_seqlens.push(0);
    }

    /// The window of the row to be finished next.
    pub fn next_window(&mut self) -> &mut [i64] {
        &mut self.windows[self.start + self.facts.len() * self.form.stride()..]
            [..=self.form.seq_length]
    }

    /// Adds a row of padding, or one with a `sample`, for whose record it gives the room.
    pub fn add_record(&mut self, sample: Option<SampleId>) -> &mut StoredRecord {
        self.facts.push(RowFacts {
            sample,
            targets: sample.is_some().into(),
            ..RowFacts::default()
        });
        &mut self.records[self.facts.len() - 1]
    }

    /// Completes the row whose real tokens are in the next window. Documents begin at `starts`,
    /// which rise from above 0 to below its length. `mask` is empty, or has a 0 for each token that
    /// is no target.
    pub fn finish_row(&mut self, mut facts: RowFacts, starts: &[usize], mask: &[u8]) {
        let (RowForm { seq_length, .. }, row) = (self.form, self.facts.len());
        let masked = if self.form.masks_first_labels { starts } else { &[] };
        let labelled = facts.len.saturating_sub(1);
        let label_mask = mask.get(1..).unwrap_or_default();
        facts.targets = labelled
            - label_mask.iter().filter(|&&keeps| keeps == 0).count()
            - masked.iter().filter(|&&start| mask.get(start) != Some(&0)).count();
        if facts.targets < seq_length {
            self.next_window()[facts.len..].fill(0);
            let needed = self.masked_labels.len().max((row + 1) * seq_length);
            self.masked_labels.resize(needed, 0);
            let shifted = &self.windows[self.start + row * self.form.stride() + 1..][..labelled];
            let labels = &mut self.masked_labels[row * seq_length..][..seq_length];
            labels[..labelled].copy_from_slice(shifted);
            labels[labelled..].fill(IGNORE_LABEL);
            masked.iter().for_each(|start| labels[start - 1] = IGNORE_LABEL);
            for (label, &keeps) in labels.iter_mut().zip(label_mask) {
                *label = if keeps == 0 { IGNORE_LABEL } else { *label };
            }
        }
        if self.form.resets_positions {
            starts
                .iter()
                .chain([&facts.len])
                .for_each(|&start| self.end_segment(start.min(seq_length)));
        }
        if self.form.is_document_aware() {
            self.end_segment(seq_length);
        }
        self.facts.push(facts);
    }

    /// Ends a segment at `end` of the row under way, unless it would be empty.
    fn end_segment(&mut self, end: usize) {
        let start = self.cu_seqlens[self.cu_seqlens.len() - 1] as usize;
        let end = self.facts.len() * self.form.seq_length + end;
        if start < end {
            self.position_ids[start..end]
                .iter_mut()
                .zip(0..)
                .for_each(|(id, position)| *id = position);
            self.cu_seqlens.push(end as i32);
        }
    }

    pub fn facts(&self) -> &[RowFacts] {
        &self.facts
    }

    pub fn cu_seqlens(&self) -> Option<&[i32]> {
        self.form.is_document_aware().then_some(&self.cu_seqlens)
    }

    pub fn row(&self, row: usize) -> Row<'_> {
        let (seq_length, RowFacts { sample, targets, truncated, .. }) =
            (self.form.seq_length, self.facts[row]);
        let window = &self.windows[self.start + row * self.form.stride()..][..=seq_length];
        let flat = row * seq_length..(row + 1) * seq_length;
        let labels =
            if targets == seq_length { &window[1..] } else { &self.masked_labels[flat.clone()] };
        let position_ids = self.form.is_document_aware().then(|| &self.position_ids[flat]);
        let record = sample.and(self.records.get(row)).map(|stored| {
            let (member, entry) = stored.member_and_entry();
            Record { member, bytes: &stored.bytes, entry }
        });
        Row {
            tokens: &window[..seq_length],
            labels,
            position_ids,
            targets,
            truncated,
            sample,
            record,
        }
    }
}
