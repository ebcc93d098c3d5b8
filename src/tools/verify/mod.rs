//! A full check of the data: every byte read, every token and index entry looked at.

mod checksums;
mod runs;
mod scan;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;

use self::checksums::{Checksum, ChecksumFile};
use self::scan::{Findings, Scan, Target};
use crate::base::progress::Deadline;
use crate::base::{Error, ErrorKind, Result};
use crate::catalogue::{CutRules, Headers, read_headers};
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
    let expected = (comm.rank() == 0).then(|| open_checksums(options, deadline)).transpose();
    let expected = comm::settle(comm, expected)?.flatten();
    let survey = read_headers(&settings.resolved(), |_| CutRules::WHOLE, comm)?;
    let (scan, named, mut found) =
        comm::from_rank_0(comm, || list_targets(survey, settings, options, deadline))?;
    let scan = Arc::new(scan);

    let sums = read_all(&scan, deadline, comm, &mut found, &mut progress)?;
    found = comm::from_rank_0(comm, || {
        let actual = ChecksumFile::new(
            scan.files().zip(sums).filter_map(|(file, sum)| Some((file?, sum))),
            &named,
        )?;
        if let Some((expected, path)) = expected.zip(options.checksums.as_ref()) {
            actual.compare(&expected, path, &mut |problem| found.add(|| problem));
        }
        if let Some(path) = options.write_checksums.clone().filter(|_| found.count == 0) {
            deadline.run(path.clone().display(), move || actual.write(&path))?;
        }
        Ok(found)
    })?;
    Ok(Report {
        shards: named.len(),
        tokens: scan.tokens(),
        bytes: scan.bytes_before(scan.chunks()),
        seconds: started.elapsed().as_secs_f64(),
        max_token: found.max_token,
        problem_count: found.count,
        problems: found.problems,
    })
}

/// Gives the checksums to compare with, and finds out now whether new ones can be written.
fn open_checksums(options: &Options, deadline: Deadline) -> Result<Option<ChecksumFile>> {
    if let Some(path) = options.write_checksums.clone() {
        deadline.run(path.clone().display(), move || ChecksumFile::check_writable(&path))?;
    }
    let read =
        |path: PathBuf| deadline.run(path.clone().display(), move || ChecksumFile::read(&path));
    options.checksums.clone().map(read).transpose()
}

/// Also gives the shards' names. One with a bad header is a problem, and the others are still
/// checked.
fn list_targets(
    survey: Headers,
    settings: &Settings,
    options: &Options,
    deadline: Deadline,
) -> Result<(Scan, Vec<PathBuf>, Findings)> {
    if survey.sources.is_empty() {
        return Err(Error::settings("there is nothing to verify; give --data-path"));
    }
    let (inputs, mut seen) = (survey.sources.iter().flat_map(|it| &it.shards), HashSet::new());
    let unseen =
        inputs.map(|it| it.path.clone()).zip(survey.shards).filter(|it| seen.insert(it.0.clone()));
    let (named, shards): (Vec<_>, Vec<_>) = unseen.unzip();
    let all: Vec<_> = named.iter().cloned().zip(shards).collect();
    let shards = deadline.watch(move |heartbeat| {
        heartbeat.map(
            &all,
            |(path, _)| path.display().to_string(),
            |(path, shard)| Ok(shard.clone().and_then(|shard| Target::of_shard(path, shard))),
        )
    })?;
    let mut targets = Vec::new();
    let mut found = Findings::new(options.max_problems);
    for shard in shards {
        match shard {
            Ok(files) => targets.extend(files),
            Err(error) if error.kind() == ErrorKind::File => found.add(|| error),
            Err(error) => return Err(error),
        }
    }
    let hashes = options.checksums.is_some() || options.write_checksums.is_some();
    Ok((Scan::new(targets, settings.vocab_size, hashes), named, found))
}

/// Every rank must call this. Gives each file's checksum.
fn read_all(
    scan: &Arc<Scan>,
    deadline: Deadline,
    comm: &dyn Comm,
    found: &mut Findings,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Vec<Checksum>> {
    let (rank, size) = (comm.rank() as u64, comm.size() as u64);
    let mut sums = vec![Checksum::default(); scan.files().count()];
    for start in (0..scan.chunks()).step_by((CHUNKS_PER_ROUND * size) as usize) {
        let len = (scan.chunks() - start).min(CHUNKS_PER_ROUND * size);
        let mine = start + len * rank / size..start + len * (rank + 1) / size;
        let room = found.room();
        let shared = Arc::clone(scan);
        let checked = comm::long_work(comm, deadline, drop, move |heartbeat| {
            let chunks: Vec<_> = mine.collect();
            let name = |&chunk: &u64| shared.path_of(chunk).display().to_string();
            heartbeat.map(&chunks, name, |&chunk| Ok(shared.check(chunk, room)))
        })?;
        let mut here = Findings::new(room);
        for (file, sum, findings) in checked {
            sums[file].add(sum);
            here.merge(findings);
        }
        let worst = comm.all_reduce(vec![here.count as i64, here.max_token], Reduce::Max)?;
        found.max_token = found.max_token.max(worst[1]);
        if worst[0] > 0 {
            comm::gather(comm, &here)?.into_iter().for_each(|findings| found.merge(findings));
        }
        progress(scan.bytes_before(start + len), scan.bytes_before(scan.chunks()));
    }
    Checksum::add_over_ranks(&sums, comm)
}
