//! Micro-batches, and the recycling of their memory.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::buffer::{Arrays, Buffer};

/// The label of a position that is not a target. It is PyTorch's default `ignore_index`.
pub const IGNORE_LABEL: i64 = -100;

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
    /// Each input's position, under `reset_position_ids` or `eod_mask_loss`.
    pub position_ids: Option<&'a [i64]>,
    /// How many of the labels count.
    pub targets: usize,
    /// How many tokens were cut off the end of its document, under the `documents` packing.
    pub truncated: u64,
    /// Which sample it is, or `None` for a padding row.
    pub sample: Option<SampleId>,
    /// With a `manifest`, what it holds in place of tokens and labels. It counts as one target.
    pub record: Option<Record<'a>>,
}

/// A member of a tar, with a line of its manifest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record<'a> {
    /// The member's name.
    pub member: &'a str,
    /// Its contents, undecoded.
    pub bytes: &'a [u8],
    /// The line, which is a JSON object.
    pub entry: &'a str,
}

/// Which sample a row holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct SampleId {
    /// Its place in the whole step. Sorting by this undoes the deal to the ranks.
    pub slot: u64,
    /// Its source's place in [`Loader::sources`](crate::Loader::sources), or in
    /// [`validation_sources`](crate::Loader::validation_sources).
    pub source: usize,
    /// The pass over that source, from 0.
    pub pass: u64,
    /// Its number among that source's samples.
    pub number: u64,
}

impl Batch {
    /// The rows, padding included. Each run of `group_size` is one group, or all padding.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> {
        (0..self.buffer.facts().len()).map(|row| self.buffer.row(row))
    }

    /// The same numbers, as whole arrays.
    #[doc(hidden)]
    pub fn arrays(&self) -> Arrays<'_> {
        self.buffer.arrays()
    }

    /// The number of targets in this micro-batch. With none, there is no need to run the model.
    pub fn targets(&self) -> u64 {
        self.buffer.facts().iter().map(|row| row.targets as u64).sum()
    }

    /// Where each segment begins in the flattened micro-batch, and then where the last one ends, as
    /// variable-length attention kernels take them. A segment is a document, or a row's padding,
    /// under `reset_position_ids`; and a whole row under `eod_mask_loss` alone.
    pub fn cu_seqlens(&self) -> Option<&[i32]> {
        self.buffer.cu_seqlens()
    }

    /// The length of the longest segment in [`cu_seqlens`](Self::cu_seqlens).
    pub fn max_seqlen(&self) -> Option<i32> {
        self.cu_seqlens()?.windows(2).map(|segment| segment[1] - segment[0]).max()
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
pub struct Spares {
    buffers: Mutex<Vec<Buffer>>,
    most: usize,
}

impl Spares {
    pub fn new(most: usize) -> Self {
        Self { buffers: Mutex::default(), most }
    }

    pub(super) fn take(&self) -> Option<Buffer> {
        self.buffers.lock().pop()
    }
}
