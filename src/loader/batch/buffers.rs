//! A micro-batch's finished arrays, which are written out from its draft on the caller's thread.

use multiversion::multiversion;

use super::array::{AlignedBuffer, ArrayView, Spacing};
use super::raw_batch::RawBatch;
use super::spec::BatchSpec;
use crate::base::tokens::{Token, widen};

/// A batch's numbers. `labels` may overlap `tokens`.
#[allow(missing_docs)]
#[derive(Clone, Copy)]
pub struct Arrays<'a, T> {
    pub tokens: ArrayView<'a, T>,
    pub labels: ArrayView<'a, T>,
    pub position_ids: Option<ArrayView<'a, i64>>,
}

/// The memory of a batch's arrays.
#[derive(Default)]
pub struct BatchBuffers {
    tokens: AlignedBuffer,
    labels: AlignedBuffer,
    position_ids: AlignedBuffer,
}

/// Where a batch's tokens and labels lie.
enum Home {
    /// They are two views of the draft's own windows.
    RawBatch,
    /// They are two views of widened windows.
    Windows,
    /// Each has an array of its own, which costs a quarter more.
    Apart,
}

impl Home {
    fn of<T: Token>(draft: &RawBatch, form: BatchSpec) -> Self {
        match (form.is_contiguous || !draft.ignored.is_empty(), T::DTYPE == form.drafted) {
            (true, _) => Self::Apart,
            (false, true) => Self::RawBatch,
            (false, false) => Self::Windows,
        }
    }
}

impl BatchBuffers {
    pub fn write<T: Token>(&mut self, draft: &RawBatch, form: BatchSpec) {
        let (rows, len) = (draft.facts.len(), form.seq_length);
        let width = form.drafted.width() as usize;
        let windows = (0..rows).map(|row| (row, draft.windows.row_bytes(row, width)));
        match Home::of::<T>(draft, form) {
            Home::RawBatch => {}
            Home::Windows => {
                self.tokens.shape::<T>(rows, len + 1, Spacing::Aligned);
                for (row, window) in windows {
                    widen::<T>(form.drafted, window, self.tokens.row_mut(row));
                }
            }
            Home::Apart => {
                self.tokens.shape::<T>(rows, len, Spacing::Contiguous);
                self.labels.shape::<T>(rows, len, Spacing::Contiguous);
                for (row, window) in windows {
                    widen::<T>(form.drafted, &window[..len * width], self.tokens.row_mut(row));
                    widen::<T>(form.drafted, &window[width..], self.labels.row_mut(row));
                }
                let labels = self.labels.values_mut();
                draft.ignored.iter().for_each(|run| labels[run.clone()].fill(T::IGNORE_LABEL));
            }
        }
        if form.is_document_aware() {
            self.position_ids.shape::<i64>(rows, len, Spacing::Contiguous);
            number_segments(self.position_ids.values_mut(), &draft.cu_seqlens);
        }
    }

    /// What was last written, given the same arguments.
    pub fn arrays<'a, T: Token>(&'a self, draft: &'a RawBatch, form: BatchSpec) -> Arrays<'a, T> {
        let views = |windows: &'a AlignedBuffer| {
            [0, 1].map(|skipped| windows.grid().columns(skipped, form.seq_length))
        };
        let [tokens, labels] = match Home::of::<T>(draft, form) {
            Home::RawBatch => views(&draft.windows),
            Home::Windows => views(&self.tokens),
            Home::Apart => [self.tokens.grid(), self.labels.grid()],
        };
        let position_ids = form.is_document_aware().then(|| self.position_ids.grid());
        Arrays { tokens, labels, position_ids }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn number_segments(position_ids: &mut [i64], cu_seqlens: &[i32]) {
    for edges in cu_seqlens.windows(2) {
        let segment = &mut position_ids[edges[0] as usize..edges[1] as usize];
        for (position, id) in segment.iter_mut().enumerate() {
            *id = position as i64;
        }
    }
}
