//! Files that are known not to be bare tokens. Any bytes pass for raw tokens, so without this
//! list `--dtype` would train on headers, text and archives.

use super::{DataFile, Dtype, Header, ReadAt};
use crate::Result;

/// Only marks that real tokens would not begin with by chance.
const MAGICS: [(&[u8], &str); 6] = [
    (b"\x93NUMPY", "a NumPy array with a header"),
    (b"\x88\xd8\x34\x01\x01\0\0\0", "an llm.c shard"),
    (b"\xa1\xd9\x34\x01\x07\0\0\0", "an llm.c shard"),
    (b"MMIDIDX\0\0", "a Megatron index"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd"),
    (b"version https://git-lfs", "a Git LFS pointer to data that was not fetched"),
];

const SUFFIXES: [(&[&str], &str); 4] = [
    (&["gz", "zst", "zstd", "xz", "bz2", "lz4"], "compressed"),
    (&["tar", "tgz", "zip", "npz"], "an archive"),
    (&["txt", "md", "json", "jsonl", "csv", "toml", "yaml", "yml", "log", "py", "sh"], "text"),
    (
        &["parquet", "arrow", "mds", "pkl", "pt", "safetensors", "index", "metadata", "loss"],
        "in another format",
    ),
];

pub fn recognise(file: &DataFile, _: Option<Dtype>) -> Result<Option<Header>> {
    let head = file.head(32)?;
    let suffix = file.path.extension().and_then(|suffix| suffix.to_str()).unwrap_or_default();
    let by_magic = MAGICS.iter().find(|(magic, _)| head.starts_with(magic)).map(|known| known.1);
    let by_suffix = || SUFFIXES.iter().find(|(all, _)| all.contains(&suffix)).map(|known| known.1);
    let is_chunk =
        file.path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"chunk-"));
    let is_litdata = is_chunk && file.path.with_file_name("index.json").is_file();
    match by_magic.or_else(by_suffix).or(is_litdata.then_some("a litdata chunk")) {
        None => Ok(None),
        Some(what) => Err(file.error(format!(
            "this file is {what}; expected a Megatron .bin and .idx pair or raw tokens. Convert \
             it, or leave it out of the paths"
        ))),
    }
}
