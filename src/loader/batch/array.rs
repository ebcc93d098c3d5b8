//! Two-dimensional arrays, and the memory under them.

use std::ops::Range;
use std::ptr::NonNull;

use bytemuck::Pod;

use crate::base::tokens::{Dtype, Token};
use crate::sys::CACHE_LINE;

/// A two-dimensional array, whose rows begin `stride` apart in `values`.
#[derive(Clone, Copy)]
pub struct ArrayView<'a, T> {
    values: &'a [T],
    columns: usize,
    stride: usize,
}

impl<'a, T> ArrayView<'a, T> {
    pub(super) fn row(&self, row: usize) -> &'a [T] {
        &self.values[row * self.stride..][..self.columns]
    }

    /// Some `columns` of its first row.
    pub(super) fn part(&self, columns: Range<usize>) -> &'a [T] {
        &self.values[columns]
    }

    /// The inputs and the labels of these windows, each of which is `seq_length + 1` tokens.
    pub(super) fn inputs_and_labels(self, seq_length: usize) -> [Self; 2] {
        let inputs = Self { columns: seq_length, ..self };
        let labels = Self { values: &self.values[1..], ..inputs };
        [inputs, labels]
    }
}

/// Where a two-dimensional array lies, for handing it to NumPy, DLPack or C without a copy.
///
/// Row `r` is the `columns` values that begin `r * stride` values after `data`. See
/// [`Batch::export`](crate::Batch::export) for how long that holds.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RawArray {
    /// The first value. It is aligned for `dtype`, and may be written through.
    pub data: NonNull<u8>,
    /// The type of the values: that of a [`Token`].
    pub dtype: Dtype,
    /// The number of rows.
    pub rows: usize,
    /// The number of values in each.
    pub columns: usize,
    /// How far apart the rows begin, in values. It equals `columns` in a contiguous array.
    pub stride: usize,
}

impl RawArray {
    /// One row.
    pub(super) fn of_slice<T: Token>(values: &mut [T]) -> Self {
        let len = values.len();
        let data = NonNull::from(values).cast();
        Self { data, dtype: T::DTYPE, rows: 1, columns: len, stride: len }
    }
}

/// The memory of a two-dimensional array of any integer type. It begins on a cache line.
#[derive(Default)]
pub struct AlignedBuffer {
    words: Vec<u64>,
    start: usize,
    rows: usize,
    columns: usize,
    stride: usize,
}

/// How far apart a buffer's rows begin.
#[derive(Clone, Copy)]
pub enum Spacing {
    Contiguous,
    /// Each on a cache line, so that no vector store straddles two.
    Aligned,
}

impl AlignedBuffer {
    /// Gives it a shape. Its values are then whatever was there before.
    pub fn shape<T>(&mut self, rows: usize, columns: usize, spacing: Spacing) {
        self.rows = rows;
        self.columns = columns;
        self.stride = match spacing {
            Spacing::Contiguous => columns,
            Spacing::Aligned => columns.next_multiple_of(CACHE_LINE / size_of::<T>()),
        };
        let words = (rows * self.stride * size_of::<T>() + CACHE_LINE).div_ceil(size_of::<u64>());
        if self.words.len() < words {
            self.words = vec![0; words];
            let past_a_line = self.words.as_ptr().addr() % CACHE_LINE;
            self.start = (CACHE_LINE - past_a_line) % CACHE_LINE / size_of::<u64>();
        }
    }

    pub fn view<T: Pod>(&self) -> ArrayView<'_, T> {
        let values = bytemuck::cast_slice(&self.words[self.start..]);
        ArrayView { values, columns: self.columns, stride: self.stride }
    }

    /// For a caller that knows only the `width` of its values.
    pub fn row_bytes(&self, row: usize, width: usize) -> &[u8] {
        &self.view().values[row * self.stride * width..][..self.columns * width]
    }

    pub fn values_mut<T: Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.words[self.start..])
    }

    pub fn row_mut<T: Pod>(&mut self, row: usize) -> &mut [T] {
        let Self { columns, stride, .. } = *self;
        &mut self.values_mut()[row * stride..][..columns]
    }

    pub(super) fn export<T: Token>(&mut self) -> RawArray {
        let Self { rows, columns, stride, .. } = *self;
        let values = &mut self.values_mut::<T>()[..rows * stride];
        RawArray { rows, columns, stride, ..RawArray::of_slice(values) }
    }

    /// As [`ArrayView::inputs_and_labels`]. The two overlap, so they must come from one borrow: a
    /// second would end the first one's right to the memory.
    pub(super) fn export_inputs_and_labels<T: Token>(
        &mut self,
        seq_length: usize,
    ) -> [RawArray; 2] {
        let inputs = RawArray { columns: seq_length, ..self.export::<T>() };
        let second_value = inputs.data.map_addr(|address| address.saturating_add(size_of::<T>()));
        [inputs, RawArray { data: second_value, ..inputs }]
    }
}
