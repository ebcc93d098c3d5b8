//! Finding the documents of shards with no index, by reading them through. The result takes 8 bytes
//! a document, once on each host, and is kept in the cache.

use std::path::Path;

use super::cache::fill::{Wanted, fill};
use super::cache::scans::{self, CachedScan};
use super::shard::Shard;
use crate::base::progress::Heartbeat;
use crate::base::table::{SharedSlice, take_mut};
use crate::base::tokens::{Separators, widen};
use crate::base::{Error, Result};
use crate::comm::{self, Comm};
use crate::settings::Settings;
use crate::storage::disk::PartialFile;
use crate::storage::{Access, ReadAt};

const TOKENS_PER_TASK: u64 = 1 << 24;
const TOKENS_PER_READ: usize = 1 << 15;

/// Some of one shard, for one thread.
struct Task {
    shard: usize,
    first_token: u64,
}

/// Every rank must call this. Gives each shard's document starts, ending with its length.
pub fn scan(
    shards: Vec<Shard>,
    separators: Separators,
    settings: &Settings,
    comm: &dyn Comm,
) -> Result<Vec<SharedSlice<u64>>> {
    let shard_count = shards.len() as u64;
    let cache = settings.cache_folder().ok();
    scan_objects(&shards, separators, settings, comm)?;
    // The table has each shard's number of entries, and then all the entries.
    let mut table = comm::share_table(comm, settings.deadline()?, move |heartbeat| {
        let starts = load_or_scan(&shards, separators, cache.as_deref(), heartbeat)?;
        let counts: Vec<_> = starts.iter().map(|starts| starts.len() as u64).collect();
        comm::build_table(8 * (shard_count + counts.iter().sum::<u64>()), |mut bytes| {
            for numbers in [&counts].into_iter().chain(&starts) {
                heartbeat.while_computing(|| {
                    take_mut(&mut bytes, numbers.len() as u64).copy_from_slice(numbers)
                });
            }
            Ok(())
        })
    })?;
    let counts = table.take::<u64>(shard_count);
    Ok(counts.iter().map(|&count| table.take(count)).collect())
}

/// Every rank must call this. Reading a store through is dear, so the ranks that see one cache share
/// that work, and then find the results there.
fn scan_objects(
    shards: &[Shard],
    separators: Separators,
    settings: &Settings,
    comm: &dyn Comm,
) -> Result<()> {
    let wanted_for = |shard: &Shard| {
        let cached = CachedScan::of(shard, separators, &settings.cache_folder()?)?;
        let path = cached.expect("an object outlasts this process").path;
        Ok(Wanted { path, name: shard.name.display().to_string(), from: shard.clone() })
    };
    let wanted = shards.iter().filter(|shard| shard.file.is_remote()).map(wanted_for).collect();
    let write = move |shard: &Shard, output: &mut PartialFile, heartbeat: &Heartbeat| {
        let starts = scan_all(&[shard], separators, heartbeat)?.remove(0);
        scans::write(&starts, output, heartbeat)
            .map_err(|cause| Error::io("write", output.path(), &cause))
    };
    fill(settings, "finding the documents of", comm::settle(comm, wanted)?, comm, |_| write)
}

fn load_or_scan(
    shards: &[Shard],
    separators: Separators,
    cache: Option<&Path>,
    heartbeat: &Heartbeat,
) -> Result<Vec<Vec<u64>>> {
    let name_of = |shard: &Shard| shard.file.path.display().to_string();
    let mut found = heartbeat.map(shards, name_of, |shard| {
        let cached =
            cache.map(|cache| CachedScan::of(shard, separators, cache)).transpose()?.flatten();
        let starts = cached.as_ref().and_then(|cached| cached.load(heartbeat));
        Ok((cached, starts))
    })?;

    let unknown: Vec<_> = (0..shards.len()).filter(|&shard| found[shard].1.is_none()).collect();
    if !unknown.is_empty() {
        let to_scan: Vec<_> = unknown.iter().map(|&shard| &shards[shard]).collect();
        let tokens = to_scan.iter().map(|shard| shard.tokens).fold(0, u64::saturating_add);
        log::info!("reading {tokens} tokens to find their documents, since they have no index");
        for (&shard, starts) in unknown.iter().zip(scan_all(&to_scan, separators, heartbeat)?) {
            found[shard].1 = Some(starts);
        }
        let name_of_cache = |_: &usize| cache.unwrap_or(Path::new("")).display().to_string();
        let failures = heartbeat.map(&unknown, name_of_cache, |&shard| match &found[shard] {
            (Some(cached), Some(starts)) => Ok(cached.save(starts, heartbeat).err()),
            _ => Ok(None),
        })?;
        if let Some(cause) = failures.into_iter().flatten().next() {
            log::warn!(
                "cannot keep the scan in {} ({cause}), so the next launch will scan again; give --cache-dir a folder with room",
                name_of_cache(&0)
            );
        }
    }

    let all: Vec<_> = found.into_iter().filter_map(|(_, starts)| starts).collect();
    if all.iter().all(|starts| starts.len() <= 2) {
        log::warn!("each shard is a single document; are --eod-token and --bos-token right?");
    }
    Ok(all)
}

fn scan_all(
    shards: &[&Shard],
    separators: Separators,
    heartbeat: &Heartbeat,
) -> Result<Vec<Vec<u64>>> {
    let mut tasks = Vec::new();
    for (number, shard) in shards.iter().enumerate() {
        let firsts = (0..shard.tokens).step_by(TOKENS_PER_TASK as usize);
        tasks.extend(firsts.map(|first_token| Task { shard: number, first_token }));
    }
    let found = heartbeat.map(
        &tasks,
        |task| shards[task.shard].file.path.display().to_string(),
        |task| starts_in(shards[task.shard], task.first_token, separators, heartbeat),
    )?;

    let mut all = vec![vec![0]; shards.len()];
    for (task, starts) in tasks.iter().zip(found) {
        all[task.shard].extend(starts);
    }
    for (starts, shard) in all.iter_mut().zip(shards) {
        if shard.tokens > 0 {
            starts.push(shard.tokens);
        }
    }
    Ok(all)
}

/// The documents that begin right after one of a task's tokens.
fn starts_in(
    shard: &Shard,
    first_token: u64,
    separators: Separators,
    heartbeat: &Heartbeat,
) -> Result<Vec<u64>> {
    let file = shard.file.open(Path::new(""), Access::Scan)?;
    let end = shard.tokens.min(first_token + TOKENS_PER_TASK);
    file.will_scan(shard.bytes_of(&(first_token..end + 1)));
    let mut stored = Vec::new();
    let mut wide = Vec::new();
    let mut starts = Vec::new();
    for first in (first_token..end).step_by(TOKENS_PER_READ) {
        // One token more, since a start lies between two.
        wide.resize((shard.tokens - first).min(TOKENS_PER_READ as u64 + 1) as usize, 0);
        stored.resize(wide.len() * shard.dtype.width() as usize, 0);
        file.read_into(shard.bytes_of(&(first..first)).start, &mut stored)?;
        widen::<i64>(shard.dtype, &stored, &mut wide);
        separators.find_starts(&wide, &mut |place| starts.push(first + place as u64));
        heartbeat.beat()?;
    }
    Ok(starts)
}
