//! A full check of the data: every byte read, every token and index entry looked at.

mod checksums;
mod findings;
mod scan;
mod targets;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::checksums::{Checksum, ChecksumFile};
use self::findings::Findings;
use self::scan::Scan;
use self::targets::Targets;
use crate::base::Result;
use crate::base::progress::{Deadline, Heartbeat};
use crate::catalogue::{CutRules, read_headers};
use crate::comm::{self, Comm, Reduce};
use crate::settings::Settings;

/// The ranks meet after this many chunks each, so that progress is known and no wait is long.
const CHUNKS_PER_ROUND: u64 = 64;

/// What [`verify`] does besides checking tokens and indexes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Compare the files with the checksums in this file.
    pub checksums: Option<PathBuf>,
    /// Write their checksums to this file, if no problem is found.
    pub write_checksums: Option<PathBuf>,
    /// Describe at most this many problems. All are counted.
    pub max_problems: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { checksums: None, write_checksums: None, max_problems: 1000 }
    }
}

/// What [`verify`] found. But for the time, it is the same on every rank.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The number of shards.
    pub shards: usize,
    /// The tokens in those that could be opened.
    pub tokens: u64,
    /// Their size, indexes included.
    pub bytes: u64,
    /// How long the check took on this rank.
    pub seconds: f64,
    /// The greatest token id.
    pub max_token: i64,
    /// The number of problems.
    pub problem_count: u64,
    /// The first problems, each with its file and offset.
    pub problems: Vec<String>,
}

/// Every rank must call this. The ranks share the reading of rank 0's data and validation paths.
/// Negative tokens are problems, and so are those from `settings.vocab_size` up. `progress` is told
/// the bytes read so far and in all.
///
/// Bad data is in the report; an error means that the check could not be made.
pub fn verify(
    settings: &Settings,
    options: &Options,
    comm: &dyn Comm,
    mut progress: impl FnMut(u64, u64),
) -> Result<Report> {
    let deadline = comm::settle(comm, settings.check_ranges().and(settings.deadline()))?;
    let started = Instant::now();
    let own_options = options.clone();
    let open = move |heartbeat: &Heartbeat| open_checksums(&own_options, heartbeat);
    let expected = comm::long_work_if(comm.rank() == 0, comm, deadline, open)?.flatten();

    let headers =
        read_headers(&comm::settle(comm, settings.resolved())?, |_| CutRules::WHOLE, comm)?;
    let mut found = Findings::new(options.max_problems);
    let (targets, mut found) = on_rank_0(comm, deadline, move |heartbeat| {
        Ok((Targets::list(headers, &mut found, heartbeat)?, found))
    })?;
    let Targets { files, shard_paths } = targets;
    let shards = shard_paths.len();
    let makes_checksums = options.checksums.is_some() || options.write_checksums.is_some();
    let scan = Arc::new(Scan::new(files, settings.vocab_size, makes_checksums));
    let sums = read_all(&scan, deadline, comm, &mut found, &mut progress)?;

    let own_options = options.clone();
    let own_scan = Arc::clone(&scan);
    let found = on_rank_0(comm, deadline, move |heartbeat| {
        let actual = heartbeat.while_computing(|| {
            let actual = ChecksumFile::new(&own_scan.targets, &sums, &shard_paths)?;
            if let Some((expected, path)) = expected.zip(own_options.checksums) {
                actual.compare(&expected, &path, &mut found);
            }
            Result::<_>::Ok(actual)
        })?;
        if let Some(path) = own_options.write_checksums
            && found.count == 0
        {
            heartbeat.on(path.display().to_string(), || actual.write(&path))?;
        }
        Ok(found)
    })?;
    Ok(Report {
        shards,
        tokens: scan.tokens(),
        bytes: scan.bytes(),
        seconds: started.elapsed().as_secs_f64(),
        max_token: found.max_token,
        problem_count: found.count,
        problems: found.problems,
    })
}

/// Every rank must call this. Rank 0 does `work`, for as long as it keeps beating, and every rank
/// gets its value or its error.
fn on_rank_0<T: Serialize + DeserializeOwned + Send + 'static>(
    comm: &dyn Comm,
    deadline: Deadline,
    work: impl FnOnce(&Heartbeat) -> Result<T> + Send + 'static,
) -> Result<T> {
    // The error is about the data, so it should not be blamed on the rank.
    let keeping_errors = |heartbeat: &_| Ok(work(heartbeat));
    let result = comm::long_work_if(comm.rank() == 0, comm, deadline, keeping_errors)?;
    comm::from_rank_0(comm, || result.expect("rank 0 did the work"))
}

/// Gives the checksums to compare with, and finds out now whether new ones can be written.
fn open_checksums(options: &Options, heartbeat: &Heartbeat) -> Result<Option<ChecksumFile>> {
    if let Some(path) = &options.write_checksums {
        heartbeat.on(path.display().to_string(), || ChecksumFile::check_writable(path))?;
        heartbeat.beat()?;
    }
    let read = |path: &Path| heartbeat.on(path.display().to_string(), || ChecksumFile::read(path));
    options.checksums.as_deref().map(read).transpose()
}

/// Every rank must call this. Gives each file's checksum.
fn read_all(
    scan: &Arc<Scan>,
    deadline: Deadline,
    comm: &dyn Comm,
    found: &mut Findings,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Vec<Checksum>> {
    let rank = comm.rank() as u64;
    let ranks = comm.size() as u64;
    let mut sums = vec![Checksum::default(); scan.targets.len()];
    for start in (0..scan.chunks()).step_by((CHUNKS_PER_ROUND * ranks) as usize) {
        let len = (scan.chunks() - start).min(CHUNKS_PER_ROUND * ranks);
        let own_chunks = start + len * rank / ranks..start + len * (rank + 1) / ranks;
        let room = found.room();
        let own_scan = Arc::clone(scan);
        let checked = comm::long_work(comm, deadline, drop, move |heartbeat| {
            let chunks: Vec<_> = own_chunks.collect();
            let name = |&chunk: &u64| own_scan.path_of(chunk).display().to_string();
            heartbeat.map(&chunks, name, |&chunk| Ok(own_scan.check(chunk, room)))
        })?;

        let mut found_here = Findings::new(room);
        for chunk in checked {
            sums[chunk.target].add(chunk.checksum);
            found_here.merge(chunk.findings);
        }
        let own = vec![found_here.count as i64, found_here.max_token];
        let greatest = comm.all_reduce(own, Reduce::Max)?;
        found.max_token = found.max_token.max(greatest[1]);
        if greatest[0] > 0 {
            for of_rank in comm::gather(comm, &found_here)? {
                found.merge(of_rank);
            }
        }
        progress(scan.bytes_before(start + len), scan.bytes());
    }
    Checksum::add_over_ranks(&sums, comm)
}
