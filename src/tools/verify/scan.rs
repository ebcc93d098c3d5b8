//! The files to verify, cut into chunks that any rank and thread can check alone.

use std::ops::Range;
use std::path::Path;

use twox_hash::XxHash3_128;

use super::checksums::{CHUNK, Checksum};
use super::findings::Findings;
use super::targets::Target;
use crate::base::Result;
use crate::base::tokens::{TokenLimit, extremes, widen};
use crate::catalogue::Shard;
use crate::format::MaskEntry;
use crate::storage::{Access, Blob, ReadAt};
use crate::tools::runs::{Run, runs_in};

/// Small enough to stay in the processor's cache between being read and being checked.
const BLOCK: u64 = 128 << 10;
/// A token that begins in a block may end this far past it.
const OVERHANG: u64 = 7;

pub struct Scan {
    pub targets: Vec<Target>,
    /// What comes before each target, and then the totals.
    before: Vec<Extent>,
    vocab_size: Option<u64>,
    makes_checksums: bool,
}

#[derive(Clone, Copy, Default)]
struct Extent {
    chunks: u64,
    bytes: u64,
}

/// The result of checking one chunk.
pub struct Checked {
    pub target: usize,
    /// The chunk's part of its file's checksum.
    pub checksum: Checksum,
    pub findings: Findings,
}

impl Scan {
    pub fn new(targets: Vec<Target>, vocab_size: Option<u64>, makes_checksums: bool) -> Self {
        let mut total = Extent::default();
        let mut before = vec![total];
        for target in &targets {
            total.chunks += target.file.len.div_ceil(CHUNK);
            total.bytes += target.file.len;
            before.push(total);
        }
        Self { targets, before, vocab_size, makes_checksums }
    }

    pub fn tokens(&self) -> u64 {
        let of_tokens = self.targets.iter().filter(|target| target.is(&target.shard.file));
        of_tokens.map(|target| target.shard.tokens).sum()
    }

    pub fn chunks(&self) -> u64 {
        self.before[self.targets.len()].chunks
    }

    pub fn bytes(&self) -> u64 {
        self.before[self.targets.len()].bytes
    }

    pub fn bytes_before(&self, chunk: u64) -> u64 {
        let (target, start) = self.locate(chunk);
        self.before[target].bytes + start
    }

    pub fn path_of(&self, chunk: u64) -> &Path {
        let (target, _) = self.locate(chunk);
        &self.targets[target].file.path
    }

    /// The chunk's target, and its first byte there.
    fn locate(&self, chunk: u64) -> (usize, u64) {
        let target = self.before.partition_point(|before| before.chunks <= chunk) - 1;
        (target, (chunk - self.before[target].chunks) * CHUNK)
    }

    /// Describes at most `room` problems.
    pub fn check(&self, chunk: u64, room: usize) -> Checked {
        let (number, start) = self.locate(chunk);
        let target = &self.targets[number];
        let bytes = start..target.file.len.min(start + CHUNK);
        let mut findings = Findings::new(room);
        let checksum = self.check_bytes(target, bytes, &mut findings).unwrap_or_else(|error| {
            findings.add(|| error.context(format!("in the chunk from byte {start}")));
            Checksum::default()
        });
        Checked { target: number, checksum, findings }
    }

    fn check_bytes(
        &self,
        target: &Target,
        bytes: Range<u64>,
        found: &mut Findings,
    ) -> Result<Checksum> {
        let shard = &target.shard;
        let file = target.file.open(Path::new(""), Access::Scan)?;
        file.will_scan(bytes.start..bytes.end + OVERHANG);
        let runs = if target.is(&shard.file) { runs_in(shard, &bytes)? } else { Vec::new() };
        let is_mask = shard.mask.as_ref().is_some_and(|mask| target.is(mask));
        let mask_bytes =
            shard.mask_bytes_of(&(0..shard.tokens)).filter(|_| is_mask).unwrap_or(0..0);

        let mut hasher = XxHash3_128::with_seed(bytes.start / CHUNK);
        let mut buffer = vec![0; (BLOCK + OVERHANG) as usize];
        for start in bytes.clone().step_by(BLOCK as usize) {
            let block = start..bytes.end.min(start + BLOCK);
            let read = &mut buffer[..(file.len().min(block.end + OVERHANG) - start) as usize];
            file.read_into(start, read)?;
            let part = |bytes: &Range<u64>| {
                let within = (bytes.start - start) as usize..(bytes.end - start) as usize;
                read.get(within).unwrap_or_default()
            };

            let first = runs.partition_point(|run| run.bytes.end <= start);
            for run in runs[first..].iter().take_while(|run| run.bytes.start < block.end) {
                let run = run.beginning_in(&block, shard.dtype.width());
                self.check_tokens(shard, &run, part(&run.bytes), found);
            }
            let of_mask = mask_bytes.start.max(block.start)..mask_bytes.end.min(block.end);
            if !of_mask.is_empty() && shard.mask_entry == MaskEntry::Byte {
                check_mask(&file, of_mask.start, part(&of_mask), found);
            }
            if self.makes_checksums {
                hasher.write(part(&block));
            }
        }
        if let Some((index_file, index)) = &shard.index
            && target.is(index_file)
        {
            index.verify(&file, bytes, &mut |problem| found.add(|| problem))?;
        }
        Ok(hasher.finish_128().into())
    }

    fn check_tokens(&self, shard: &Shard, run: &Run, stored: &[u8], found: &mut Findings) {
        let (least, greatest) = extremes(shard.dtype, stored);
        found.max_token = found.max_token.max(greatest.try_into().unwrap_or(i64::MAX));
        let end = self.vocab_size.unwrap_or(1 << 63);
        if least >= 0 && greatest < end.into() {
            return;
        }
        let limit = self.vocab_size.map(TokenLimit::of_vocabulary);
        let width = shard.dtype.width();
        let mut tokens = vec![0; stored.len() / width as usize];
        widen::<i64>(shard.dtype, stored, &mut tokens);
        for (nth, token) in (0..).zip(tokens) {
            if token as u64 >= end {
                let position = run.first_token + nth;
                let byte = run.bytes.start + nth * width;
                found.add(|| shard.outside_vocabulary(position, byte, token, limit));
            }
        }
    }
}

/// The `bytes` are those from `start` of the file.
fn check_mask(file: &Blob, start: u64, bytes: &[u8], found: &mut Findings) {
    if bytes.iter().fold(0, |all, byte| all | byte) <= 1 {
        return;
    }
    for (offset, &byte) in (start..).zip(bytes) {
        if byte > 1 {
            let problem = "expected 0 or 1; copy the mask again";
            found.add(|| file.error(format!("byte {offset} is {byte}; {problem}")));
        }
    }
}
