//! The files to verify, cut into chunks that any rank and thread can check alone.

use std::ops::Range;
use std::path::Path;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::checksums::{CHUNK, Checksum};
use super::runs::{Run, runs_in};
use crate::base::tokens::{TokenLimit, extremes, widen};
use crate::base::{Error, Result};
use crate::catalogue::Shard;
use crate::storage::{Access, Blob, PinnedFile, ReadAt};

/// Small enough to stay in the processor's cache between being read and being checked.
const BLOCK: u64 = 128 << 10;
/// A token that begins in a block may end this far past it.
const OVERHANG: u64 = 7;

/// One of a shard's files, and what it holds.
#[derive(Serialize, Deserialize)]
pub struct Target {
    shard: Shard,
    file: PinnedFile,
    /// False for our own listings.
    has_checksum: bool,
}

impl Target {
    /// The shard was made from the file at `path`.
    pub fn of_shard(path: &Path, shard: Shard) -> Result<Vec<Self>> {
        let mut files: Vec<_> = shard.files().cloned().collect();
        if shard.file.path != path {
            files.insert(0, PinnedFile::new(&Blob::open(path, Access::Header)?, 0)?);
        }
        files.dedup_by(|a, b| a.path == b.path);
        let is_listing = |file: &PinnedFile| shard.has_cached_index && file.path != path;
        let target = |file| Self { has_checksum: !is_listing(&file), file, shard: shard.clone() };
        Ok(files.into_iter().map(target).collect())
    }

    fn is(&self, file: &PinnedFile) -> bool {
        self.file.path == file.path
    }

    fn path_and_len(&self) -> (&Path, u64) {
        (&self.file.path, self.file.len)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Scan {
    targets: Vec<Target>,
    /// The chunks and the bytes that come before each target, and then their totals.
    before: Vec<(u64, u64)>,
    vocab_size: Option<u64>,
    hashes: bool,
}

impl Scan {
    pub fn new(targets: Vec<Target>, vocab_size: Option<u64>, hashes: bool) -> Self {
        let mut before = vec![(0, 0)];
        for (_, len) in targets.iter().map(Target::path_and_len) {
            let (chunks, bytes) = before[before.len() - 1];
            before.push((chunks + len.div_ceil(CHUNK), bytes + len));
        }
        Self { targets, before, vocab_size, hashes }
    }

    /// For each file, its path and size if it has a checksum.
    pub fn files(&self) -> impl Iterator<Item = Option<(&Path, u64)>> {
        self.targets.iter().map(|it| it.has_checksum.then(|| it.path_and_len()))
    }

    pub fn tokens(&self) -> u64 {
        self.targets.iter().filter(|it| it.is(&it.shard.file)).map(|it| it.shard.tokens).sum()
    }

    pub fn chunks(&self) -> u64 {
        self.before[self.targets.len()].0
    }

    pub fn bytes_before(&self, chunk: u64) -> u64 {
        let (file, start) = self.locate(chunk);
        self.before[file].1 + start
    }

    pub fn path_of(&self, chunk: u64) -> &Path {
        self.targets[self.locate(chunk).0].path_and_len().0
    }

    /// The chunk's file, and its first byte there.
    fn locate(&self, chunk: u64) -> (usize, u64) {
        let file = self.before.partition_point(|&(chunks, _)| chunks <= chunk) - 1;
        (file, (chunk - self.before[file].0) * CHUNK)
    }

    /// Gives the chunk's file, its part of that file's checksum, and what is wrong with it.
    pub fn check(&self, chunk: u64, room: usize) -> (usize, Checksum, Findings) {
        let (file, start) = self.locate(chunk);
        let target = &self.targets[file];
        let bytes = start..target.path_and_len().1.min(start + CHUNK);
        let mut found = Findings::new(room);
        let sum = self.check_bytes(target, bytes, &mut found).unwrap_or_else(|error| {
            found.add(|| error.context(format!("in the chunk from byte {start}")));
            Checksum::default()
        });
        (file, sum, found)
    }

    fn check_bytes(
        &self,
        target: &Target,
        bytes: Range<u64>,
        found: &mut Findings,
    ) -> Result<Checksum> {
        let (file, shard) = (target.file.open(Path::new(""), Access::Scan)?, &target.shard);
        let runs = if target.is(&shard.file) { runs_in(shard, &bytes)? } else { Vec::new() };
        let is_mask = shard.mask.as_ref().is_some_and(|mask| target.is(mask));

        let mut hasher = XxHash3_128::with_seed(bytes.start / CHUNK);
        let mut buffer = vec![0; (BLOCK + OVERHANG) as usize];
        for start in bytes.clone().step_by(BLOCK as usize) {
            let block = start..bytes.end.min(start + BLOCK);
            let read = &mut buffer[..(file.len().min(block.end + OVERHANG) - start) as usize];
            file.read_into(start, read)?;
            let first = runs.partition_point(|run| run.bytes.end <= start);
            for run in runs[first..].iter().take_while(|run| run.bytes.start < block.end) {
                let run = run.beginning_in(&block, shard.dtype.width());
                let stored =
                    read.get((run.bytes.start - start) as usize..(run.bytes.end - start) as usize);
                self.check_tokens(shard, &run, stored.unwrap_or_default(), found);
            }
            let own = &read[..(block.end - start) as usize];
            if is_mask {
                check_mask(&file, start, own, found);
            }
            if self.hashes {
                hasher.write(own);
            }
        }
        if let Some((_, index)) = shard.index.as_ref().filter(|(index, _)| target.is(index)) {
            index.verify(&file, bytes, &mut |problem| found.add(|| problem))?;
        }
        Ok(hasher.finish_128().into())
    }

    fn check_tokens(&self, shard: &Shard, run: &Run, stored: &[u8], found: &mut Findings) {
        let (least, greatest) = extremes(shard.dtype, stored);
        found.max_token = found.max_token.max(greatest.try_into().unwrap_or(i64::MAX));
        let limit = self.vocab_size.unwrap_or(1 << 63);
        if least >= 0 && greatest < limit.into() {
            return;
        }
        let width = shard.dtype.width();
        let mut tokens = vec![0; stored.len() / width as usize];
        widen::<i64>(shard.dtype, stored, &mut tokens);
        for (nth, token) in (0..).zip(tokens).filter(|&(_, token)| token as u64 >= limit) {
            let place = (run.first_token + nth, run.bytes.start + nth * width);
            found.add(|| {
                shard.outside_vocabulary(
                    place,
                    token,
                    self.vocab_size.map(TokenLimit::of_vocabulary),
                )
            });
        }
    }
}

fn check_mask(file: &Blob, start: u64, bytes: &[u8], found: &mut Findings) {
    if bytes.iter().fold(0, |all, byte| all | byte) <= 1 {
        return;
    }
    for (at, byte) in (start..).zip(bytes).filter(|&(_, &byte)| byte > 1) {
        found.add(|| {
            file.error(format!("byte {at} is {byte}; expected 0 or 1; copy the mask again"))
        });
    }
}

/// Counts every problem, and keeps the words of the first few.
#[derive(Serialize, Deserialize)]
pub struct Findings {
    pub count: u64,
    pub problems: Vec<String>,
    pub max_token: i64,
    most_kept: usize,
}

impl Findings {
    pub fn new(most_kept: usize) -> Self {
        Self { count: 0, problems: Vec::new(), max_token: 0, most_kept }
    }

    pub fn room(&self) -> usize {
        self.most_kept - self.problems.len()
    }

    pub fn add(&mut self, describe: impl FnOnce() -> Error) {
        self.count += 1;
        if self.room() > 0 {
            self.problems.push(describe().to_string());
        }
    }

    pub fn merge(&mut self, later: Self) {
        self.count += later.count;
        self.max_token = self.max_token.max(later.max_token);
        self.problems.extend(later.problems.into_iter().take(self.room()));
    }
}
