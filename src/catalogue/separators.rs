//! Finding the documents of shards with no index, by reading them through. The result takes 8 bytes
//! a document, once on each host.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use super::Shard;
use crate::base::Result;
use crate::base::deadline::Deadline;
use crate::base::tokens::{Separators, widen};
use crate::comm::{Built, Comm, NodeTable, Section};
use crate::storage::ReadAt;

const TOKENS_PER_TASK: u64 = 1 << 24;
const TOKENS_PER_READ: usize = 1 << 15;

/// Every rank must call this. Gives each shard's document starts, ending with its length.
pub fn scan(
    shards: Arc<[Shard]>,
    separators: Separators,
    deadline: Deadline,
    comm: &dyn Comm,
) -> Result<Vec<Section<u64>>> {
    // The table has each shard's number of entries, and then all the entries.
    let table = NodeTable::share(comm, || {
        let starts = scan_all(&shards, separators, deadline)?;
        let counts: Vec<_> = starts.iter().map(|starts| starts.len() as u64).collect();
        let numbers = || counts.iter().chain(starts.iter().flatten());
        Built::new(8 * numbers().count() as u64, |bytes| {
            bytemuck::cast_slice_mut(bytes)
                .iter_mut()
                .zip(numbers())
                .for_each(|(to, &from)| *to = from);
            Ok(())
        })
    })?;
    let mut sections = table.sections();
    let counts = sections.take::<u64>(shards.len() as u64);
    Ok(counts.iter().map(|&count| sections.take(count)).collect())
}

fn scan_all(
    shards: &Arc<[Shard]>,
    separators: Separators,
    deadline: Deadline,
) -> Result<Vec<Vec<u64>>> {
    let tokens = shards.iter().map(|shard| shard.tokens).fold(0, u64::saturating_add);
    log::info!("reading {tokens} tokens to find their documents, since they have no index");
    let tasks_of = |(number, shard): (usize, &Shard)| {
        (0..shard.tokens).step_by(TOKENS_PER_TASK as usize).map(move |first| (number, first))
    };
    let tasks: Arc<[_]> = shards.iter().enumerate().flat_map(tasks_of).collect();
    let (shared_tasks, shared_shards) = (Arc::clone(&tasks), Arc::clone(shards));
    let name = |task: usize| shards[tasks[task].0].file.path.display().to_string();
    let found = deadline.map(tasks.len(), name, move |task| {
        let (shard, first) = shared_tasks[task];
        starts_after(&shared_shards[shard], first..first + TOKENS_PER_TASK, separators)
    })?;

    if found.iter().all(Vec::is_empty) {
        log::warn!("each shard is a single document; are --eod-token and --bos-token right?");
    }
    let mut all = vec![vec![0]; shards.len()];
    tasks.iter().zip(found).for_each(|(&(shard, _), starts)| all[shard].extend(starts));
    for (starts, shard) in all.iter_mut().zip(shards.iter()).filter(|(_, shard)| shard.tokens > 0) {
        starts.push(shard.tokens);
    }
    Ok(all)
}

/// The documents that begin right after one of `tokens`.
fn starts_after(shard: &Shard, tokens: Range<u64>, separators: Separators) -> Result<Vec<u64>> {
    let file = shard.file.open(Path::new(""))?;
    let _ = posix_fadvise(&file.file, 0, 0, PosixFadviseAdvice::POSIX_FADV_SEQUENTIAL);
    let (mut stored, mut wide, mut starts) = (Vec::new(), Vec::new(), Vec::new());
    for first in (tokens.start..tokens.end.min(shard.tokens)).step_by(TOKENS_PER_READ) {
        // One token more, since a start lies between two.
        wide.resize((shard.tokens - first).min(TOKENS_PER_READ as u64 + 1) as usize, 0);
        stored.resize(wide.len() * shard.dtype.width() as usize, 0);
        file.read_into(shard.bytes_of(&(first..first)).start, &mut stored)?;
        widen::<i64>(shard.dtype, &stored, &mut wide);
        separators.find_starts(&wide, &mut |at| starts.push(first + at as u64));
    }
    Ok(starts)
}
