//! What the job knows of one token file, and checking a file against that.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::format::{self, DataFile, Header};
use crate::{Dtype, Error, Result, Split};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shard {
    pub path: PathBuf,
    pub format: String,
    pub dtype: Dtype,
    pub tokens: u64,
    pub documents: Option<u64>,
    /// Where the split's training and validation parts end, in tokens.
    pub split_edges: [u64; 2],
    /// A hash of the first, middle and last tokens. Saved states depend on it.
    pub sample_hash: u64,
    pub file_len: u64,
    offset: u64,
    /// How the file looked when this rank first saw it.
    #[serde(skip)]
    stamp: OnceLock<Stamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stamp {
    inode: u64,
    modified: (i64, i64),
}

impl Stamp {
    fn of(file: &DataFile) -> Self {
        let metadata = &file.metadata;
        Self { inode: metadata.ino(), modified: (metadata.mtime(), metadata.mtime_nsec()) }
    }
}

impl Shard {
    /// Costs a few small reads, whatever the size of the file.
    pub fn describe(path: &Path, dtype: Option<Dtype>, split: Option<Split>) -> Result<Self> {
        let file = DataFile::open(path)?;
        Self::from_header(&file, &format::read_header(&file, dtype)?, split)
    }

    pub fn from_header(file: &DataFile, header: &Header, split: Option<Split>) -> Result<Self> {
        let mut shard = Self {
            path: file.path.clone(),
            format: header.format.to_owned(),
            dtype: header.dtype,
            tokens: header.tokens,
            documents: header.index.as_ref().map(|index| index.documents()),
            split_edges: split_edges(file, header, split)?,
            sample_hash: 0,
            file_len: file.len(),
            offset: header.offset,
            stamp: Stamp::of(file).into(),
        };
        shard.sample_hash = shard.hash_samples(file)?;
        Ok(shard)
    }

    /// Where `tokens` lie in the file.
    pub fn bytes_of(&self, tokens: &Range<u64>) -> Range<u64> {
        let byte = |token| self.offset + token * self.dtype.width();
        byte(tokens.start)..byte(tokens.end)
    }

    /// Opens the file, from `folder` if its path is relative, and checks that it is this shard.
    pub fn open(&self, folder: &Path) -> Result<DataFile> {
        let file = DataFile::open(&folder.join(&self.path))?;
        let (now, before) = (Stamp::of(&file), self.stamp.get());
        let difference = if file.len() != self.file_len {
            format!("it has {} bytes, not {}", file.len(), self.file_len)
        } else if before.is_some_and(|before| before.inode != now.inode) {
            "it was replaced by another file".to_owned()
        // A new date alone is no change: people touch their data to save it from being purged.
        } else if before != Some(&now) && self.hash_samples(&file)? != self.sample_hash {
            "it holds other tokens".to_owned()
        } else {
            self.stamp.get_or_init(|| now);
            return Ok(file);
        };
        Err(file.error(match before {
            Some(_) => format!("changed during the run: {difference}; restore it, then resume"),
            None => format!(
                "differs from the file that rank 0 saw at start-up: {difference}; give every rank \
                 the same data, and leave it alone during the run"
            ),
        }))
    }

    /// The error for the token at `position`, which was widened to `value`.
    pub fn outside_vocabulary(&self, position: u64, value: i64, vocab_size: u64) -> Error {
        let value: i128 =
            if self.dtype == Dtype::Uint64 { (value as u64).into() } else { value.into() };
        let byte = self.bytes_of(&(position..position)).start;
        let problem = format!(
            "token {value} at position {position} (byte {byte}) is outside the vocabulary \
             0..{vocab_size}; raise --vocab-size, or check that the file holds {} tokens",
            self.dtype
        );
        Error::file(&self.path, problem)
    }

    fn hash_samples(&self, file: &DataFile) -> Result<u64> {
        const BLOCK: u64 = 4096;
        let data = self.bytes_of(&(0..self.tokens));
        let block = BLOCK.min(data.end - data.start);
        let last = data.end - data.start - block;
        let mut samples = vec![0; 3 * block as usize];
        let starts = [0, last / 2 / BLOCK * BLOCK, last];
        for (start, sample) in starts.iter().zip(samples.chunks_mut(block.max(1) as usize)) {
            file.read_into(data.start + start, sample)?;
        }
        Ok(XxHash3_64::oneshot(&samples))
    }
}

/// Cuts between sequences as Megatron does, or between tokens where there is no index.
fn split_edges(file: &DataFile, header: &Header, split: Option<Split>) -> Result<[u64; 2]> {
    let Some(split) = split else { return Ok([header.tokens; 2]) };
    let Some(index) = &header.index else { return Ok(split.edges(header.tokens)) };
    let [first, second] = split.edges(index.sequences());
    let edges = [index.first_token(first)?, index.first_token(second)?];
    if edges[0] > edges[1] {
        return Err(file.error(format!(
            "its index puts sequence {second} before sequence {first}; expected sequences in \
             order, so copy or prepare it again"
        )));
    }
    Ok(edges)
}
