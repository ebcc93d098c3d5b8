//! How many micro-batches a rank holds at once, within a limit on their memory.

use std::sync::Arc;

use crate::base::tokens::Dtype;
use crate::base::{Error, Result};
use crate::catalogue::Shard;
use crate::loader::batch::buffer_pool::BufferPool;
use crate::loader::batch::buffers::BatchBuffers;
use crate::loader::batch::raw_batch::RawBatch;
use crate::settings::{RowKind, Settings};

const BYTES_PREFETCHED_BY_DEFAULT: u64 = 4 << 20;
const MOST_PREFETCHED_BY_DEFAULT: u64 = 1024;
const MOST_BYTES: u64 = 32 << 30;

/// What training and validation recycle.
pub struct Memory {
    /// The loads in a queue.
    pub depth: usize,
    /// Whether those may have their labels as well, which take up to four times their own bytes.
    pub has_room_for_labels: bool,
    /// The raw batches that workers fill.
    pub raw_batches: Arc<BufferPool<RawBatch>>,
    /// Those that the caller does, which may be wider, and stay in its core's cache.
    pub own_raw_batches: Arc<BufferPool<RawBatch>>,
    pub buffers: Arc<BufferPool<BatchBuffers>>,
}

impl Memory {
    /// For one batch.
    pub fn unrecycled() -> Self {
        Self {
            depth: 0,
            has_room_for_labels: false,
            raw_batches: BufferPool::new(0),
            own_raw_batches: BufferPool::new(0),
            buffers: BufferPool::new(0),
        }
    }

    /// For steps of `per_step` loads of so many `rows`. To count targets ahead, a rank holds two
    /// steps.
    pub fn new(
        settings: &Settings,
        shards: &[Shard],
        threads: usize,
        [per_step, rows]: [u64; 2],
        counts_ahead: bool,
    ) -> Result<Self> {
        let bytes = bytes_of(rows, settings, shards);
        let most = (MOST_BYTES / bytes).max(1);
        let default = (BYTES_PREFETCHED_BY_DEFAULT / bytes).min(MOST_PREFETCHED_BY_DEFAULT);
        let default = default.max(2 * threads as u64).min(most);
        let mut depth = settings.prefetch.map_or(default, |depth| depth as u64);
        if depth > most {
            return Err(Error::settings(format!(
                "--prefetch {depth} could hold more than 32 GiB of micro-batches; give at most {most}"
            )));
        }
        if counts_ahead {
            let Some(room) = most.checked_sub(2 * per_step) else {
                return Err(Error::settings(format!(
                    "with masks or whole documents a rank holds two steps, and two of {per_step} \
                     micro-batches could take more than 32 GiB; lower --global-batch-size, or add ranks"
                )));
            };
            // A step is then taken from the queue all at once. What of it did not fit there would be
            // read while the caller waits, so the queue holds a whole step, and a task's worth more.
            depth = depth.max((per_step + per_step.min(default)).min(room));
        }

        // Validation has a queue of its own, and the caller may keep a whole step.
        let most_batches_per_load = if settings.has_budget() { rows as usize } else { 1 };
        let kept = (per_step as usize + 2) * most_batches_per_load;
        Ok(Self {
            depth: depth as usize,
            has_room_for_labels: depth * bytes <= 2 * BYTES_PREFETCHED_BY_DEFAULT,
            own_raw_batches: BufferPool::new(3 * kept),
            raw_batches: BufferPool::new(2 * depth as usize * most_batches_per_load + 3 * kept),
            buffers: BufferPool::new(kept),
        })
    }
}

/// What so many `rows` take in a raw batch. Where their sizes vary, it goes by the mean.
pub fn bytes_of(rows: u64, settings: &Settings, shards: &[Shard]) -> u64 {
    let total = |count: fn(&Shard) -> u64| shards.iter().map(count).fold(0, u64::saturating_add);
    let mean_len = || total(|shard| shard.tokens) / total(|shard| shard.end().item).max(1);
    let width = Dtype::holding(shards.iter().map(|shard| shard.dtype)).width();
    let longest = settings.longest_seq_length() as u64;
    let per_row = match settings.row_kind() {
        RowKind::Tokens if settings.has_budget() => mean_len().min(longest) * width,
        RowKind::Tokens => longest * width,
        RowKind::Records => mean_len(),
    };
    // A row has notes as well, and begins on a cache line.
    per_row.saturating_add(128).saturating_mul(rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn to_count_targets_ahead_the_queue_holds_a_whole_step_however_large() {
        let settings = Settings { seq_length: 1 << 16, ..Settings::default() };
        let per_step = 500;
        let depth = |counts_ahead| {
            Memory::new(&settings, &[], 1, [per_step, 1], counts_ahead).unwrap().depth as u64
        };
        assert!(depth(false) < per_step);
        assert!(depth(true) > per_step);
    }
}
