//! Checksums that ranks can compute in parts, and the file that records them.
//!
//! A file's checksum is the sum, modulo 2^128, of the XXH3-128 of each 4 MiB chunk, seeded with the
//! chunk's number. It detects damage, not tampering.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::findings::Findings;
use super::targets::Target;
use crate::base::text::without_bom;
use crate::base::version::known_version;
use crate::base::{Error, Result};
use crate::comm::{Comm, Reduce};
use crate::storage::{self, Access, Blob, Lookup, disk};

pub const CHUNK: u64 = 4 << 20;
const VERSION: u32 = 1;
const MOST_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy, Default)]
pub struct Checksum(u128);

impl From<u128> for Checksum {
    fn from(hash: u128) -> Self {
        Self(hash)
    }
}

impl Checksum {
    pub fn add(&mut self, part: Self) {
        self.0 = self.0.wrapping_add(part.0);
    }

    /// Every rank must call this. The sums travel as 32-bit digits, which leaves room to carry.
    pub fn add_over_ranks(parts: &[Self], comm: &dyn Comm) -> Result<Vec<Self>> {
        let digits = |part: &Self| [96, 64, 32, 0].map(|shift| i64::from((part.0 >> shift) as u32));
        let sums = comm.all_reduce(parts.iter().flat_map(digits).collect(), Reduce::Sum)?;
        let join = |sum: u128, &digit: &i64| (sum << 32).wrapping_add(digit as u128);
        Ok(sums.chunks(4).map(|digits| Self(digits.iter().fold(0, join))).collect())
    }
}

#[derive(Serialize, Deserialize)]
pub struct ChecksumFile {
    #[serde(deserialize_with = "known_version::<VERSION, _>")]
    version: u32,
    /// By path from the deepest folder that holds them all, so that the data may be moved.
    files: BTreeMap<PathBuf, Entry>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Entry {
    bytes: u64,
    checksum: String,
}

impl ChecksumFile {
    /// `shard_paths` has even the shards that did not open, so that the others keep their names.
    pub fn new(targets: &[Target], sums: &[Checksum], shard_paths: &[PathBuf]) -> Result<Self> {
        let depth = depth_of_common_folder(shard_paths)?;
        let mut files = BTreeMap::new();
        for (target, Checksum(sum)) in targets.iter().zip(sums) {
            if target.has_checksum {
                let name = storage::absolute(&target.file.path)?.components().skip(depth).collect();
                let entry = Entry { bytes: target.file.len, checksum: format!("{sum:032x}") };
                files.insert(name, entry);
            }
        }
        Ok(Self { version: VERSION, files })
    }

    pub fn read(path: &Path) -> Result<Self> {
        let unreadable = |problem: String| {
            let expected = "expected a file made by --write-checksums";
            Error::file(path, format!("cannot read checksums: {problem}; {expected}"))
        };
        // This also refuses a FIFO, which would block.
        let len = Blob::open(path, Access::Header)?.len();
        if len > MOST_BYTES {
            return Err(unreadable(format!("it has {len} bytes, far too many")));
        }
        let text =
            disk::read_text(path, MOST_BYTES).map_err(|cause| unreadable(cause.to_string()))?;
        serde_json::from_str(without_bom(&text)).map_err(|cause| unreadable(cause.to_string()))
    }

    /// Finds out before hours of reading, and keeps a slip from overwriting data.
    pub fn check_writable(path: &Path) -> Result<()> {
        let is_empty_file = Blob::open(path, Access::Header).is_ok_and(|file| file.len() == 0);
        if Lookup::default().exists(path) && !is_empty_file && Self::read(path).is_err() {
            let problem = "exists and does not hold checksums; give --write-checksums a new name";
            return Err(Error::settings(problem).context(path.display()));
        }
        disk::check_replaceable(path).map_err(|cause| Error::io("write", path, &cause))
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let write = || {
            let json = serde_json::to_string_pretty(self)? + "\n";
            disk::replace(path, json.as_bytes())
        };
        write().map_err(|cause| Error::io("write", path, &cause))
    }

    /// Reports each way in which these files differ from the `expected` ones, read from `path`.
    pub fn compare(&self, expected: &Self, path: &Path, findings: &mut Findings) {
        let list = path.display();
        for (name, found) in &self.files {
            let problem = match expected.files.get(name) {
                Some(expected) if expected == found => continue,
                Some(Entry { bytes, checksum }) => format!(
                    "has checksum {} over {} bytes, but {list} says {checksum} over {bytes}; copy \
                     the file again",
                    found.checksum, found.bytes
                ),
                None => format!("has no checksum in {list}; give the paths it was made from"),
            };
            findings.add(|| Error::file(name, problem));
        }
        for name in expected.files.keys().filter(|name| !self.files.contains_key(*name)) {
            let problem = format!("is listed in {list}, but is not in the data");
            findings.add(|| Error::file(name, problem));
        }
    }
}

/// The number of components in the deepest folder that holds all of `files`.
fn depth_of_common_folder(files: &[PathBuf]) -> Result<usize> {
    let files = files.iter().map(|file| storage::absolute(file)).collect::<Result<Vec<_>>>()?;
    let Some(first) = files.first() else { return Ok(0) };
    let holds_all = |folder: &&Path| files.iter().all(|file| file.starts_with(folder));
    let common = first.ancestors().skip(1).find(holds_all);
    Ok(common.map_or(0, |folder| folder.components().count()))
}
