//! Files that are known not to be bare tokens. Any bytes pass for raw tokens, so without this
//! list `--dtype` would train on headers, text and archives.

use crate::base::Result;
use crate::storage::{Blob, ReadAt};

const TEXT: &str = "text (--tokenizer reads .jsonl, .json and .txt files, and --as-records \
                    gives JSON as it is)";

/// Only marks that real tokens would not begin with by chance.
const MAGICS: [(&[u8], &str); 9] = [
    (b"\x04\x22\x4d\x18", "compressed with LZ4"),
    (b"MMIDIDX\0\0", "a Megatron index"),
    (b"\x1f\x8b\x08\0", "compressed with gzip"),
    (b"\x1f\x8b\x08\x08", "compressed with gzip"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd"),
    (b"\xfd7zXZ\0", "compressed with xz"),
    (b"PK\x03\x04", "a zip archive"),
    (b"PAR1\x15", "Parquet (--tokenizer or --as-records reads .parquet files)"),
    (b"version https://git-lfs", "a Git LFS pointer to data that was not fetched"),
];

const SUFFIXES: [(&[&str], &str); 5] = [
    (&["gz", "tgz", "zst", "zstd", "xz", "bz2", "lz4", "br"], "compressed"),
    (&["txt", "md", "json", "jsonl", "csv"], TEXT),
    (&["toml", "yaml", "yml", "log", "py", "sh"], "text"),
    (&["arrow"], "Arrow (--tokenizer or --as-records reads .arrow files)"),
    (&["pkl", "pt", "safetensors", "index", "metadata", "loss"], "in another format"),
];

/// What a file is, judging by its first 512 bytes.
pub fn by_content(head: &[u8]) -> Option<&'static str> {
    if let Some((_, what)) = MAGICS.iter().find(|(magic, _)| head.starts_with(magic)) {
        return Some(what);
    }
    if head.starts_with(b"BZh") && head.get(4..10) == Some(b"1AY&SY") {
        return Some("compressed with bzip2");
    }
    is_text(head).then_some(TEXT)
}

/// As a server's excuses are. Tokens of any width soon have a byte below a space.
fn is_text(head: &[u8]) -> bool {
    let is_markup = matches!(head, [b'{', b'"' | b' ', ..] | [b'<', b'?' | b'!' | b'A'..=b'z', ..]);
    let begins_word = |run: &[u8]| run[0] == b' ' && run[1..].iter().all(u8::is_ascii_lowercase);
    let is_prose = head.windows(4).any(begins_word);
    let is_printable = |byte: &u8| *byte >= b' ' || byte.is_ascii_whitespace();
    head.len() >= 16 && head.iter().all(is_printable) && (is_markup || is_prose && head.is_ascii())
}

/// An error if the `file`, which begins with `head`, is known to be something else than tokens.
pub fn refuse(file: &Blob, head: &[u8]) -> Result<()> {
    let suffix = file.path().extension().and_then(|suffix| suffix.to_str()).unwrap_or_default();
    let by_suffix = SUFFIXES.iter().find(|(all, _)| all.contains(&suffix)).map(|(_, what)| *what);
    match by_suffix.or(by_content(&head[..head.len().min(512)])) {
        None => Ok(()),
        Some(what) => Err(file.error(format!(
            "this file is {what}; expected tokens that can be read in place. Unpack or convert it, \
             or leave it out of the paths"
        ))),
    }
}
