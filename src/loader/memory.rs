//! How many micro-batches a rank holds at once, within a limit on their memory.

use super::buffer::RowForm;
use crate::dataset::{Reader, Shard};
use crate::{Error, Result, Settings};

const TOKENS_PREFETCHED_BY_DEFAULT: usize = 1 << 19;
const MOST_BYTES: u64 = 32 << 30;

/// For records, as many as would take the room of a micro-batch of the mean size.
pub fn tokens_per_batch(settings: &Settings, reader: &Reader) -> u64 {
    let sum = |of: fn(&Shard) -> u64| reader.shards().iter().map(of).fold(0, u64::saturating_add);
    let per_row = match settings.has_records() {
        true => sum(|shard| shard.tokens) / sum(|shard| shard.end().item).max(1) / 8 + 1,
        false => settings.seq_length as u64,
    };
    per_row.saturating_mul(settings.micro_batch_size as u64)
}

pub fn prefetch_depth(settings: &Settings, reader: &Reader, threads: usize) -> Result<usize> {
    let tokens = tokens_per_batch(settings, reader) as usize;
    let fits = batches_that_fit(settings) as usize;
    let default = (TOKENS_PREFETCHED_BY_DEFAULT / tokens).min(1024).max(2 * threads).min(fits);
    match settings.prefetch {
        Some(depth) if depth > fits => Err(Error::settings(format!(
            "--prefetch {depth} could hold more than 32 GiB of micro-batches; give at most {fits}"
        ))),
        given => Ok(given.unwrap_or(default)),
    }
}

/// To count targets ahead, a rank holds two steps of `micro_batches`.
pub fn check_two_steps_fit(settings: &Settings, micro_batches: u64) -> Result<()> {
    if 2 * micro_batches <= batches_that_fit(settings) {
        return Ok(());
    }
    Err(Error::settings(format!(
        "with masks or whole documents a rank holds two steps, and two of {micro_batches} \
         micro-batches could take more than 32 GiB; lower --global-batch-size, or add ranks"
    )))
}

fn batches_that_fit(settings: &Settings) -> u64 {
    (MOST_BYTES / (settings.micro_batch_size as u64 * RowForm::of(settings).bytes())).max(1)
}
