//! How many micro-batches a rank holds at once, within a limit on their memory.

use std::sync::Arc;

use crate::base::tokens::Dtype;
use crate::base::{Error, Result};
use crate::catalogue::Shard;
use crate::loader::batch::buffer_pool::BufferPool;
use crate::loader::batch::buffers::BatchBuffers;
use crate::loader::batch::raw_batch::RawBatch;
use crate::settings::Settings;

const BYTES_PREFETCHED_BY_DEFAULT: u64 = 4 << 20;
const MOST_PREFETCHED_BY_DEFAULT: u64 = 1024;
const MOST_BYTES: u64 = 32 << 30;

/// What training and validation recycle.
pub struct Memory {
    /// The drafts in a queue.
    pub depth: usize,
    /// Whether other threads make them.
    pub crosses_threads: bool,
    pub drafts: Arc<BufferPool<RawBatch>>,
    pub sheets: Arc<BufferPool<BatchBuffers>>,
}

impl Memory {
    /// For one batch.
    pub fn unrecycled() -> Self {
        Self {
            depth: 0,
            crosses_threads: false,
            drafts: BufferPool::new(0),
            sheets: BufferPool::new(0),
        }
    }

    /// For steps of `per_step` micro-batches. To count targets ahead, a rank holds two steps.
    pub fn new(
        settings: &Settings,
        shards: &[Shard],
        threads: usize,
        per_step: u64,
        counts_ahead: bool,
    ) -> Result<Self> {
        let bytes = bytes_per_batch(settings, shards);
        let fits = (MOST_BYTES / bytes).max(1);
        let default = (BYTES_PREFETCHED_BY_DEFAULT / bytes).min(MOST_PREFETCHED_BY_DEFAULT);
        let default = default.max(2 * threads as u64).min(fits);
        let depth = settings.prefetch.map_or(default, |depth| depth as u64);
        if depth > fits {
            return Err(Error::settings(format!(
                "--prefetch {depth} could hold more than 32 GiB of micro-batches; give at most {fits}"
            )));
        } else if counts_ahead && 2 * per_step > fits {
            return Err(Error::settings(format!(
                "with masks or whole documents a rank holds two steps, and two of {per_step} \
                 micro-batches could take more than 32 GiB; lower --global-batch-size, or add ranks"
            )));
        }
        // Validation has a queue of its own, and the caller may keep a whole step.
        let (depth, kept) = (depth as usize, per_step as usize + 2);
        Ok(Self {
            depth,
            crosses_threads: threads > 0,
            drafts: BufferPool::new(2 * depth + 3 * kept),
            sheets: BufferPool::new(kept),
        })
    }
}

/// For records, that of a micro-batch of the mean size.
pub fn bytes_per_batch(settings: &Settings, shards: &[Shard]) -> u64 {
    let sum = |of: fn(&Shard) -> u64| shards.iter().map(of).fold(0, u64::saturating_add);
    let width = Dtype::holding(shards.iter().map(|shard| shard.dtype)).width();
    let per_row = match settings.has_records() {
        true => sum(|shard| shard.tokens) / sum(|shard| shard.end().item).max(1),
        false => settings.seq_length as u64 * width,
    };
    // A row has notes as well, and begins on a cache line.
    per_row.saturating_add(128).saturating_mul(settings.micro_batch_size as u64)
}
