//! Checksums that ranks can compute in parts, and the file that records them.
//!
//! A file's checksum is the sum, modulo 2^128, of the XXH3-128 of each 4 MiB chunk, seeded with the
//! chunk's number. It detects damage, not tampering.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{self, Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use serde::{Deserialize, Serialize};

use crate::base::text::without_bom;
use crate::base::version::known_version;
use crate::base::{Error, Result};
use crate::comm::{Comm, Reduce};
use crate::storage::{Access, Blob};

pub const CHUNK: u64 = 4 << 20;
const VERSION: u32 = 1;
const MOST_BYTES: u64 = 1 << 30;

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
    /// `named` lists every shard, even those that did not open, so that the others keep their names.
    pub fn new<'a>(
        files: impl Iterator<Item = ((&'a Path, u64), Checksum)>,
        named: &[PathBuf],
    ) -> Result<Self> {
        let absolute =
            |path: &Path| path::absolute(path).map_err(|cause| Error::io("find", path, &cause));
        let mut entries = Vec::new();
        for ((path, bytes), Checksum(sum)) in files {
            entries.push((absolute(path)?, Entry { bytes, checksum: format!("{sum:032x}") }));
        }
        let named = named.iter().map(|path| absolute(path)).collect::<Result<Vec<_>>>()?;
        let mut folders = named.iter().take(1).flat_map(|path| path.ancestors().skip(1));
        let common = folders.find(|folder| named.iter().all(|path| path.starts_with(folder)));
        let depth = common.map_or(0, |folder| folder.components().count());
        let relative =
            |(path, entry): (PathBuf, _)| (path.components().skip(depth).collect(), entry);
        Ok(Self { version: VERSION, files: entries.into_iter().map(relative).collect() })
    }

    pub fn read(path: &Path) -> Result<Self> {
        let parse = |text: String| serde_json::from_str(without_bom(&text));
        let problem = match Blob::open(path, Access::Scan)?.len() {
            len if len > MOST_BYTES => format!("it has {len} bytes, far too many"),
            _ => match fs::read_to_string(path).map(parse) {
                Ok(Ok(file)) => return Ok(file),
                Ok(Err(cause)) => cause.to_string(),
                Err(cause) => cause.to_string(),
            },
        };
        let expected = "expected a file made by --write-checksums";
        Err(Error::file(path, format!("cannot read checksums: {problem}; {expected}")))
    }

    /// Finds out before hours of reading, and keeps a slip from overwriting data.
    pub fn check_writable(path: &Path) -> Result<()> {
        if path.metadata().is_ok_and(|it| !it.is_file() || it.len() > 0)
            && Self::read(path).is_err()
        {
            let problem = "exists and does not hold checksums; give --write-checksums a new name";
            return Err(Error::settings(problem).context(path.display()));
        }
        let tried = AtomicWriteFile::open(path).and_then(AtomicWriteFile::discard);
        tried.map_err(|cause| Error::io("write", path, &cause))
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let write = || {
            let mut file = AtomicWriteFile::open(path)?;
            file.write_all((serde_json::to_string_pretty(self)? + "\n").as_bytes())?;
            file.commit()
        };
        write().map_err(|cause| Error::io("write", path, &cause))
    }

    /// Reports each way in which these files differ from the `expected` ones, read from `path`.
    pub fn compare(&self, expected: &Self, path: &Path, report: &mut dyn FnMut(Error)) {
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
            report(Error::file(name, problem));
        }
        for name in expected.files.keys().filter(|name| !self.files.contains_key(*name)) {
            report(Error::file(name, format!("is listed in {list}, but is not in the data")));
        }
    }
}
