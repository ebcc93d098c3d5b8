//! A micro-batch's finished arrays, which the caller's thread writes out from its raw batch.

use multiversion::multiversion;

use super::array::{AlignedBuffer, ArrayView, RawArray, Spacing};
use super::raw_batch::RawBatch;
use super::spec::BatchSpec;
use crate::base::tokens::{Token, widen};

/// A batch's numbers. `labels` may overlap `tokens`.
#[derive(Clone, Copy)]
pub struct Arrays<'a, T> {
    pub tokens: ArrayView<'a, T>,
    pub labels: ArrayView<'a, T>,
    pub position_ids: Option<ArrayView<'a, i64>>,
}

/// The arrays of an [exported](crate::Batch::export) batch.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RawArrays {
    /// The inputs: a row of `seq_length` for each row of the batch. Records have rows of 0.
    /// Under a token budget it is the one [joined row](crate::Batch::joined_row).
    pub tokens: RawArray,
    /// The labels, in the same shape and type. They may overlap `tokens`, unless the session is
    /// [`contiguous`](crate::session::Options::contiguous).
    pub labels: RawArray,
    /// Each input's position as `int64`, if the batch has [segments](crate::Batch::cu_seqlens).
    pub position_ids: Option<RawArray>,
    /// With those, [`Batch::cu_seqlens`](crate::Batch::cu_seqlens) as one row of `int32`.
    pub cu_seqlens: Option<RawArray>,
}

/// The memory of a batch's arrays.
#[derive(Default)]
pub struct BatchBuffers {
    tokens: AlignedBuffer,
    labels: AlignedBuffer,
    position_ids: AlignedBuffer,
}

/// Where a batch's tokens and labels lie.
enum Placement {
    /// They are two views of the raw batch's own windows.
    RawWindows,
    /// They are two views of widened windows.
    WidenedWindows,
    /// Each has an array of its own, which costs a quarter more.
    Separate,
}

impl Placement {
    fn of<T: Token>(raw: &RawBatch, spec: BatchSpec) -> Self {
        if spec.is_contiguous || spec.joins_rows() || !raw.ignored.is_empty() {
            Self::Separate
        } else if T::DTYPE == raw.dtype {
            Self::RawWindows
        } else {
            Self::WidenedWindows
        }
    }
}

impl BatchBuffers {
    pub fn write<T: Token>(&mut self, raw: &RawBatch, spec: BatchSpec) {
        let (rows, len) = raw.shape(spec);
        let width = raw.dtype.width() as usize;
        match Placement::of::<T>(raw, spec) {
            Placement::RawWindows => {}
            Placement::WidenedWindows => {
                self.tokens.shape::<T>(rows, len + 1, Spacing::Aligned);
                for row in 0..rows {
                    let window = raw.windows.row_bytes(row, width);
                    widen::<T>(raw.dtype, window, self.tokens.row_mut(row));
                }
            }
            Placement::Separate => {
                if !raw.has_labels::<T>() {
                    raw.write_labels::<T>(spec, &mut self.labels);
                }
                raw.write_inputs::<T>(spec, &mut self.tokens);
            }
        }
        if spec.is_document_aware() {
            self.position_ids.shape::<i64>(rows, len, Spacing::Contiguous);
            number_segments(self.position_ids.values_mut(), &raw.cu_seqlens);
        }
    }

    /// What was last written, given the same arguments.
    pub fn arrays<'a, T: Token>(&'a self, raw: &'a RawBatch, spec: BatchSpec) -> Arrays<'a, T> {
        let [tokens, labels] = match Placement::of::<T>(raw, spec) {
            Placement::RawWindows => raw.windows.view().inputs_and_labels(spec.seq_length),
            Placement::WidenedWindows => self.tokens.view().inputs_and_labels(spec.seq_length),
            Placement::Separate => {
                let labels = if raw.has_labels::<T>() { &raw.labels } else { &self.labels };
                [self.tokens.view(), labels.view()]
            }
        };
        let position_ids = spec.is_document_aware().then(|| self.position_ids.view());
        Arrays { tokens, labels, position_ids }
    }

    /// The same, as pointers that may be written through. Each buffer is borrowed only once.
    pub fn export<T: Token>(&mut self, raw: &mut RawBatch, spec: BatchSpec) -> RawArrays {
        let [tokens, labels] = match Placement::of::<T>(raw, spec) {
            Placement::RawWindows => raw.windows.export_inputs_and_labels::<T>(spec.seq_length),
            Placement::WidenedWindows => self.tokens.export_inputs_and_labels::<T>(spec.seq_length),
            Placement::Separate => {
                let labels = if raw.has_labels::<T>() { &mut raw.labels } else { &mut self.labels };
                [self.tokens.export::<T>(), labels.export::<T>()]
            }
        };
        let mut arrays = RawArrays { tokens, labels, position_ids: None, cu_seqlens: None };
        if spec.is_document_aware() {
            arrays.position_ids = Some(self.position_ids.export::<i64>());
            arrays.cu_seqlens = Some(RawArray::of_slice(&mut raw.cu_seqlens));
        }
        arrays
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
