//! Keeping what a scan for documents has found, so that the next launch need not scan again.
//!
//! A file holds one shard's document starts and then their hash, all u64. Unlike the rest of the
//! cache it is only a short cut: one that cannot be read or written costs a scan, not the job.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use twox_hash::XxHash3_64;

use super::fill::PARTIAL_PREFIX;
use super::names::hashed_name;
use crate::base::Result;
use crate::base::progress::Heartbeat;
use crate::base::tokens::Separators;
use crate::catalogue::shard::Shard;
use crate::storage::disk::{self, PartialFile};
use crate::storage::{self, Access, Blob, ReadAt};

const VERSION: u32 = 1;
/// Between two beats.
const NUMBERS_AT_A_TIME: usize = 1 << 17;

/// The place in the cache of one shard's scan.
pub struct CachedScan {
    pub path: PathBuf,
    tokens: u64,
}

impl CachedScan {
    /// `None` for a shard that ends with this process, as the generated corpus does.
    pub fn of(shard: &Shard, separators: Separators, cache: &Path) -> Result<Option<Self>> {
        let file = &shard.file;
        if disk::is_anonymous(&file.path) {
            return Ok(None);
        }
        let modified = file.open_original(Path::new(""), Access::Header)?.metadata().modified;
        let path = storage::absolute(&file.path)?.display().to_string();
        let contents = (file.len, modified, file.sample_hash, file.offset, shard.dtype);
        let facts = (VERSION, path, contents, separators.eod, separators.bos);
        Ok(Some(Self { path: cache.join(hashed_name(&facts, "documents")), tokens: shard.tokens }))
    }

    /// `None` if it is not there. One that is damaged is removed.
    pub fn load(&self, heartbeat: &Heartbeat) -> Option<Vec<u64>> {
        let file = Blob::open(&self.path, Access::Scan).ok()?;
        // A document has at least one token.
        let mut numbers = vec![0u64; (file.len() / 8).min(self.tokens + 2) as usize];
        for (nth, some) in numbers.chunks_mut(NUMBERS_AT_A_TIME).enumerate() {
            file.read_into((8 * nth * NUMBERS_AT_A_TIME) as u64, bytemuck::cast_slice_mut(some))
                .ok()?;
            heartbeat.beat().ok()?;
        }
        if numbers.pop() == Some(hash_of(&numbers)) && numbers.last() == Some(&self.tokens) {
            return Some(numbers);
        }
        let _ = disk::remove_file(&self.path);
        None
    }

    pub fn save(&self, starts: &[u64], heartbeat: &Heartbeat) -> io::Result<()> {
        let folder = self.path.parent().expect("it is in the cache");
        let mut partial = PartialFile::create(folder, PARTIAL_PREFIX)?;
        write(starts, &mut partial, heartbeat)?;
        // Its hash shows if it was cut short, so it need not be waited for on its way to the disk.
        partial.publish_unsynced(&self.path)
    }
}

pub fn write(starts: &[u64], output: &mut PartialFile, heartbeat: &Heartbeat) -> io::Result<()> {
    for some in starts.chunks(NUMBERS_AT_A_TIME).chain([&[hash_of(starts)][..]]) {
        output.file().write_all(bytemuck::cast_slice(some))?;
        heartbeat.beat().map_err(io::Error::other)?;
    }
    Ok(())
}

fn hash_of(starts: &[u64]) -> u64 {
    XxHash3_64::oneshot(bytemuck::cast_slice(starts))
}
