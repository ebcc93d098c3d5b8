//! The files to verify.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::findings::Findings;
use crate::base::progress::Heartbeat;
use crate::base::{Error, ErrorKind, Result};
use crate::catalogue::{Headers, Shard};
use crate::storage::{Access, Blob, PinnedFile};

/// One of a shard's files, and what it holds.
#[derive(Serialize, Deserialize)]
pub struct Target {
    pub shard: Shard,
    pub file: PinnedFile,
    /// False for a cached index.
    pub has_checksum: bool,
}

/// The files of all the shards.
#[derive(Serialize, Deserialize)]
pub struct Targets {
    pub files: Vec<Target>,
    /// Of every shard, even one that did not open.
    pub shard_paths: Vec<PathBuf>,
}

impl Targets {
    /// A shard with a bad header goes into `found`, and the others are still checked.
    pub fn list(headers: Headers, found: &mut Findings, heartbeat: &Heartbeat) -> Result<Self> {
        if headers.sources.is_empty() {
            return Err(Error::settings("there is nothing to verify; give --data-path"));
        }
        let inputs = headers.sources.iter().flat_map(|source| &source.shards);
        let mut shards: Vec<_> = inputs.map(|input| &input.path).zip(headers.shards).collect();
        let mut seen = HashSet::new();
        shards.retain(|(path, _)| seen.insert(*path));

        let by_shard = heartbeat.map(
            &shards,
            |(path, _)| path.display().to_string(),
            |(path, shard)| Ok(shard.clone().and_then(|shard| Target::of_shard(path, &shard))),
        )?;
        let mut files = Vec::new();
        for of_shard in by_shard {
            match of_shard {
                Ok(targets) => files.extend(targets),
                Err(error) if error.kind() == ErrorKind::File => found.add(|| error),
                Err(error) => return Err(error),
            }
        }
        let shard_paths = shards.into_iter().map(|(path, _)| path.clone()).collect();
        Ok(Self { files, shard_paths })
    }
}

impl Target {
    /// The shard was made from the file at `path`.
    fn of_shard(path: &Path, shard: &Shard) -> Result<Vec<Self>> {
        let mut files: Vec<_> = shard.files().cloned().collect();
        if shard.file.path != path {
            files.insert(0, PinnedFile::new(&Blob::open(path, Access::Header)?, 0)?);
        }
        files.dedup_by(|next, last| next.path == last.path);

        let cached_index = shard.index.as_ref().filter(|_| shard.has_cached_index);
        let mut targets = Vec::new();
        for file in files {
            let has_checksum = cached_index.is_none_or(|(index, _)| index.path != file.path);
            targets.push(Self { shard: shard.clone(), file, has_checksum });
        }
        Ok(targets)
    }

    pub fn is(&self, file: &PinnedFile) -> bool {
        self.file.path == file.path
    }
}
