//! The files to verify, cut into chunks that any rank and thread can check alone.

use std::ops::Range;
use std::path::Path;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::checksums::{CHUNK, Checksum};
use crate::dataset::{Cutting, KnownFile, Shard, extremes, widen};
use crate::format::{DataFile, Index, ReadAt};
use crate::{Dtype, Error, Result};

/// Small enough to stay in the processor's cache between being read and being checked.
const BLOCK: usize = 128 << 10;

/// A shard's file of tokens, or its index.
#[derive(Serialize, Deserialize)]
pub struct Target {
    shard: Shard,
    is_index: bool,
}

impl Target {
    pub fn of_shard(path: &Path, dtype: Option<Dtype>) -> Result<Vec<Self>> {
        let shard = Shard::describe(path, Cutting::whole(dtype))?;
        let index = shard.index.is_some().then(|| Self { shard: shard.clone(), is_index: true });
        Ok([Self { shard, is_index: false }].into_iter().chain(index).collect())
    }

    fn index(&self) -> Option<&(KnownFile, Index)> {
        self.shard.index.as_ref().filter(|_| self.is_index)
    }

    fn file(&self) -> &KnownFile {
        self.index().map_or(&self.shard.file, |(file, _)| file)
    }

    fn path_and_len(&self) -> (&Path, u64) {
        (&self.file().path, self.file().len)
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

    pub fn files(&self) -> impl Iterator<Item = (&Path, u64)> {
        self.targets.iter().map(Target::path_and_len)
    }

    pub fn tokens(&self) -> u64 {
        self.targets.iter().filter(|it| !it.is_index).map(|it| it.shard.tokens).sum()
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
        let file = target.file().open(Path::new(""))?;
        let Some((_, index)) = target.index() else {
            return self.read(&file, bytes, |at, block| {
                self.check_tokens(&target.shard, at, block, found)
            });
        };
        let sum = self.read(&file, bytes.clone(), |_, _| ())?;
        index.verify(&file, bytes, &mut |problem| found.add(|| problem))?;
        Ok(sum)
    }

    fn read(
        &self,
        file: &DataFile,
        bytes: Range<u64>,
        mut look: impl FnMut(u64, &[u8]),
    ) -> Result<Checksum> {
        let _ = posix_fadvise(&file.file, 0, 0, PosixFadviseAdvice::POSIX_FADV_SEQUENTIAL);
        let mut hasher = XxHash3_128::with_seed(bytes.start / CHUNK);
        let mut buffer = vec![0; BLOCK];
        for at in bytes.clone().step_by(BLOCK) {
            let block = &mut buffer[..BLOCK.min((bytes.end - at) as usize)];
            file.read_into(at, block)?;
            look(at, block);
            if self.hashes {
                hasher.write(block);
            }
        }
        Ok(hasher.finish_128().into())
    }

    /// Checks the tokens of a `block` that begins at byte `at` of the shard.
    fn check_tokens(&self, shard: &Shard, at: u64, block: &[u8], found: &mut Findings) {
        let (least, greatest) = extremes(shard.dtype, block);
        found.max_token = found.max_token.max(greatest.try_into().unwrap_or(i64::MAX));
        let limit = self.vocab_size.unwrap_or(1 << 63);
        if least >= 0 && greatest < limit.into() {
            return;
        }
        let width = shard.dtype.width();
        let mut tokens = vec![0; block.len() / width as usize];
        widen(shard.dtype, block, &mut tokens, block.as_ptr());
        for (position, token) in (at / width..).zip(tokens) {
            if token as u64 >= limit {
                found.add(|| {
                    shard.outside_vocabulary((position, position * width), token, self.vocab_size)
                });
            }
        }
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
