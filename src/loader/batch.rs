//! Micro-batches, and the recycling of their memory.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

/// The label of a position that is not a target. It is PyTorch's default `ignore_index`.
pub const IGNORE_LABEL: i64 = -100;

/// Tokens in a cache line. Rows begin on one, so that no vector store straddles two.
const LINE: usize = 8;

/// Exactly `micro_batch_size` rows. Keep it as long as you like: its memory is reused only after
/// it is dropped.
pub struct Batch {
    pub(super) buffer: Buffer,
    pub(super) step: u64,
    pub(super) global_targets: u64,
    pub(super) ends_step: bool,
    pub(super) spares: Arc<Spares>,
}

/// One sample, or padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row<'a> {
    /// `seq_length` inputs. Padding is 0.
    pub tokens: &'a [i64],
    /// The token that follows each input, or [`IGNORE_LABEL`].
    pub labels: &'a [i64],
    /// How many of the labels count.
    pub targets: usize,
    /// The sample's number in its source, or `None` for a padding row.
    pub sample: Option<u64>,
}

impl Batch {
    /// The rows, padding included.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> {
        (0..self.buffer.rows.len()).map(|row| self.buffer.row(row))
    }

    /// The number of targets in this micro-batch. With none, there is no need to run the model.
    pub fn targets(&self) -> u64 {
        self.buffer.rows.iter().map(|row| row.targets as u64).sum()
    }

    /// The step that it belongs to. Each validation counts its own from 0.
    pub fn step(&self) -> u64 {
        self.step
    }

    /// The number of targets in the whole step, over all replicas.
    pub fn global_targets(&self) -> u64 {
        self.global_targets
    }

    /// Whether this is the last micro-batch of its step.
    pub fn ends_step(&self) -> bool {
        self.ends_step
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let samples: Vec<_> = self.rows().map(|row| row.sample).collect();
        f.debug_struct("Batch").field("step", &self.step).field("samples", &samples).finish()
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        let mut spares = self.spares.buffers.lock();
        if spares.len() < self.spares.most {
            spares.push(std::mem::take(&mut self.buffer));
        }
    }
}

/// Buffers waiting to be used again. The latest goes first, as it is likeliest to be in cache.
pub(super) struct Spares {
    buffers: Mutex<Vec<Buffer>>,
    most: usize,
}

impl Spares {
    pub fn new(most: usize) -> Self {
        Self { buffers: Mutex::default(), most }
    }

    pub fn take(&self) -> Option<Buffer> {
        self.buffers.lock().pop()
    }
}

/// A row is a window of L + 1 tokens: the inputs are its front and the labels its back. Only a row
/// with labels to mask has a second copy.
#[derive(Default)]
pub(super) struct Buffer {
    seq_length: usize,
    rows: Vec<RowFacts>,
    windows: Vec<i64>,
    /// Where the first cache line begins in `windows`.
    start: usize,
    masked_labels: Vec<i64>,
}

#[derive(Clone, Copy, Default)]
struct RowFacts {
    sample: Option<u64>,
    targets: usize,
}

impl Buffer {
    pub fn new(rows: usize, seq_length: usize) -> Self {
        let windows = vec![0; rows * stride(seq_length) + LINE];
        let start = windows.as_ptr().align_offset(LINE * size_of::<i64>()).min(LINE);
        let rows = vec![RowFacts::default(); rows];
        Self { seq_length, rows, windows, start, masked_labels: Vec::new() }
    }

    pub fn window_mut(&mut self, row: usize) -> &mut [i64] {
        &mut self.windows[self.start + row * stride(self.seq_length)..][..=self.seq_length]
    }

    /// Completes a row whose window begins with `len` real tokens.
    pub fn finish_row(&mut self, row: usize, sample: Option<u64>, len: usize) {
        let (seq_length, targets) = (self.seq_length, len.saturating_sub(1));
        self.rows[row] = RowFacts { sample, targets };
        if targets == seq_length {
            return;
        }
        self.window_mut(row)[len..].fill(0);
        self.masked_labels.resize(self.rows.len() * seq_length, 0);
        let shifted = &self.windows[self.start + row * stride(seq_length) + 1..][..targets];
        let labels = &mut self.masked_labels[row * seq_length..][..seq_length];
        labels[..targets].copy_from_slice(shifted);
        labels[targets..].fill(IGNORE_LABEL);
    }

    fn row(&self, row: usize) -> Row<'_> {
        let (seq_length, RowFacts { sample, targets }) = (self.seq_length, self.rows[row]);
        let window = &self.windows[self.start + row * stride(seq_length)..][..=seq_length];
        let labels = match targets == seq_length {
            true => &window[1..],
            false => &self.masked_labels[row * seq_length..][..seq_length],
        };
        Row { tokens: &window[..seq_length], labels, targets, sample }
    }
}

fn stride(seq_length: usize) -> usize {
    (seq_length + 1).next_multiple_of(LINE)
}
