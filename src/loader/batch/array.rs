//! Two-dimensional arrays, and the memory under them.

use bytemuck::Pod;

use crate::sys::CACHE_LINE;

/// A two-dimensional array, whose rows begin `stride` apart in `values`.
#[allow(missing_docs)]
#[derive(Clone, Copy)]
pub struct ArrayView<'a, T> {
    pub values: &'a [T],
    pub rows: usize,
    pub columns: usize,
    pub stride: usize,
}

impl<'a, T> ArrayView<'a, T> {
    pub(super) fn row(&self, row: usize) -> &'a [T] {
        &self.values[row * self.stride..][..self.columns]
    }

    /// The same, without its first `skipped` columns and with `columns` of the rest.
    pub(super) fn columns(self, skipped: usize, columns: usize) -> Self {
        Self { values: &self.values[skipped..], columns, ..self }
    }
}

/// The memory of a grid of any integer type. It begins on a cache line.
#[derive(Default)]
pub struct AlignedBuffer {
    words: Vec<u64>,
    start: usize,
    rows: usize,
    columns: usize,
    stride: usize,
}

/// How far apart a sheet's rows begin.
#[derive(Clone, Copy)]
pub enum Spacing {
    Contiguous,
    /// Each on a cache line, so that no vector store straddles two.
    Aligned,
}

impl AlignedBuffer {
    /// Gives it a shape. Its values are then whatever was there before.
    pub fn shape<T>(&mut self, rows: usize, columns: usize, spacing: Spacing) {
        let stride = match spacing {
            Spacing::Contiguous => columns,
            Spacing::Aligned => columns.next_multiple_of(CACHE_LINE / size_of::<T>()),
        };
        (self.rows, self.columns, self.stride) = (rows, columns, stride);
        let words = (rows * stride * size_of::<T>() + CACHE_LINE).div_ceil(size_of::<u64>());
        if self.words.len() < words {
            self.words = vec![0; words];
            let past_a_line = self.words.as_ptr().addr() % CACHE_LINE;
            self.start = (CACHE_LINE - past_a_line) % CACHE_LINE / size_of::<u64>();
        }
    }

    pub fn grid<T: Pod>(&self) -> ArrayView<'_, T> {
        let Self { rows, columns, stride, .. } = *self;
        ArrayView { values: bytemuck::cast_slice(&self.words[self.start..]), rows, columns, stride }
    }

    /// For a caller that knows only the `width` of its values.
    pub fn row_bytes(&self, row: usize, width: usize) -> &[u8] {
        &self.grid().values[row * self.stride * width..][..self.columns * width]
    }

    pub fn values_mut<T: Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.words[self.start..])
    }

    pub fn row_mut<T: Pod>(&mut self, row: usize) -> &mut [T] {
        let Self { columns, stride, .. } = *self;
        &mut self.values_mut()[row * stride..][..columns]
    }
}
