//! A micro-batch's memory, and turning a window of tokens in it into a row.
//!
//! A row is a window of L + 1 tokens: the inputs are its front and the labels its back. The labels
//! get an array of their own only if the batch has one to mask, or if it has to be contiguous. In a
//! contiguous batch each window's last token lies where the next one then begins.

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
    pub is_contiguous: bool,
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
                is_contiguous: settings.contiguous,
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
        match self.is_contiguous {
            true => self.seq_length,
            false => (self.seq_length + 1).next_multiple_of(LINE),
        }
    }
}

/// A batch's numbers. `labels` may overlap `tokens`.
#[allow(missing_docs)]
pub struct Arrays<'a> {
    pub tokens: Grid<'a, i64>,
    pub labels: Grid<'a, i64>,
    pub position_ids: Option<Grid<'a, i64>>,
    pub cu_seqlens: Option<&'a [i32]>,
}

/// A two-dimensional array, whose rows begin `stride` apart in `values`.
#[allow(missing_docs)]
pub struct Grid<'a, T> {
    pub values: &'a [T],
    pub rows: usize,
    pub columns: usize,
    pub stride: usize,
}

impl<'a, T> Grid<'a, T> {
    fn row(&self, row: usize) -> &'a [T] {
        &self.values[row * self.stride..][..self.columns]
    }
}

/// Numbers that begin on a cache line, with at least one more line after them.
#[derive(Default)]
struct Aligned {
    values: Vec<i64>,
    start: usize,
}

impl Aligned {
    fn zeros(len: usize) -> Self {
        let values = vec![0; len + 2 * LINE];
        let start = values.as_ptr().align_offset(LINE * size_of::<i64>()).min(LINE);
        Self { values, start }
    }

    fn tail(&self, place: usize) -> &[i64] {
        &self.values[self.start + place..]
    }

    fn tail_mut(&mut self, place: usize) -> &mut [i64] {
        &mut self.values[self.start + place..]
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
    rows: usize,
    windows: Aligned,
    /// Made when it is first needed.
    labels: Option<Aligned>,
    /// Whether the finished rows' labels are there, rather than in their windows.
    has_own_labels: bool,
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
        let windows = Aligned::zeros(rows * form.stride());
        let position_ids =
            vec![0; if form.is_document_aware() { rows * form.seq_length } else { 0 }];
        let records = vec![StoredRecord::default(); if form.holds_record { rows } else { 0 }];
        Self { form, rows, windows, position_ids, records, ..Self::default() }
    }

    pub fn clear(&mut self) {
        self.facts.clear();
        self.has_own_labels = false;
        self.cu_seqlens.clear();
        self.cu_seqlens.push(0);
    }

    /// The window of the row to be finished next.
    pub fn next_window(&mut self) -> &mut [i64] {
        &mut self.windows.tail_mut(self.facts.len() * self.form.stride())[..=self.form.seq_length]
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
        if facts.targets < seq_length || self.has_own_labels || self.form.is_contiguous {
            self.next_window()[facts.len..].fill(0);
            let labels = self.copy_labels_out(row);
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

    /// Gives `row`'s own labels. The first time in a batch, it copies those of the rows before too.
    fn copy_labels_out(&mut self, row: usize) -> &mut [i64] {
        let (len, stride) = (self.form.seq_length, self.form.stride());
        let labels = self.labels.get_or_insert_with(|| Aligned::zeros(self.rows * len));
        let first = if std::mem::replace(&mut self.has_own_labels, true) { row } else { 0 };
        for row in first..=row {
            let shifted = &self.windows.tail(row * stride + 1)[..len];
            labels.tail_mut(row * len)[..len].copy_from_slice(shifted);
        }
        &mut labels.tail_mut(row * len)[..len]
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

    pub fn arrays(&self) -> Arrays<'_> {
        let (rows, columns, stride) = (self.facts.len(), self.form.seq_length, self.form.stride());
        let grid = |values, stride| Grid { values, rows, columns, stride };
        let own_labels = self.labels.as_ref().filter(|_| self.has_own_labels);
        Arrays {
            tokens: grid(self.windows.tail(0), stride),
            labels: own_labels
                .map_or(grid(self.windows.tail(1), stride), |it| grid(it.tail(0), columns)),
            position_ids: self.form.is_document_aware().then(|| grid(&self.position_ids, columns)),
            cu_seqlens: self.cu_seqlens(),
        }
    }

    pub fn row(&self, row: usize) -> Row<'_> {
        let RowFacts { sample, targets, truncated, .. } = self.facts[row];
        let Arrays { tokens, labels, position_ids, .. } = self.arrays();
        let (tokens, labels) = (tokens.row(row), labels.row(row));
        let position_ids = position_ids.map(|ids| ids.row(row));
        let record = sample.and(self.records.get(row)).map(|stored| {
            let (member, entry) = stored.member_and_entry();
            Record { member, bytes: &stored.bytes, entry }
        });
        Row { tokens, labels, position_ids, targets, truncated, sample, record }
    }
}
