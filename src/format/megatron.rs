//! Megatron, NeMo and GPT-NeoX: bare tokens in `PREFIX.bin`, described by `PREFIX.idx`.
//!
//! The index is a 34-byte header and then three unaligned arrays: each sequence's length in tokens
//! (i32), each sequence's start in bytes (i64), and the sequence at which each document begins,
//! ending with the number of sequences (i64). Multimodal files add a byte per sequence.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::{DataFile, Dtype, Header, Index, with_suffix};
use crate::{Error, Result};

const MAGIC: &[u8] = b"MMIDIDX\0\0";
const HEADER_LEN: u64 = 34;
const COPY_AGAIN: &str = "copy or prepare the pair again";

pub fn token_file_for(name: &Path) -> Option<PathBuf> {
    let bin = with_suffix(name, ".bin");
    if with_suffix(name, ".idx").is_file() || (!name.exists() && bin.is_file()) {
        return Some(bin);
    }
    let is_index = name.extension().is_some_and(|suffix| suffix == "idx") && name.is_file();
    is_index.then(|| name.with_extension("bin"))
}

pub fn recognise(bin: &DataFile, _: Option<Dtype>) -> Result<Option<Header>> {
    let path = bin.path.with_extension("idx");
    // A dangling link is a missing index, not the absence of one.
    if bin.path.extension().is_none_or(|suffix| suffix != "bin") || path.symlink_metadata().is_err()
    {
        return Ok(None);
    }
    let index = MegatronIndex::open(&path, bin)?;
    Ok(Some(Header {
        format: "megatron",
        dtype: index.dtype,
        offset: 0,
        tokens: bin.len() / index.dtype.width(),
        index: Some(Box::new(index)),
    }))
}

struct MegatronIndex {
    file: DataFile,
    dtype: Dtype,
    bin_len: u64,
    lengths: Array<4>,
    starts: Array<8>,
    document_edges: Array<8>,
}

impl MegatronIndex {
    fn open(path: &Path, bin: &DataFile) -> Result<Self> {
        let file = DataFile::open(path)?;
        let (dtype, sequences, edges) = read_header(&file)?;
        let lengths = Array { offset: HEADER_LEN, len: sequences };
        let starts = Array { offset: lengths.end(), len: sequences };
        let document_edges = Array { offset: starts.end(), len: edges };
        let index = Self { file, dtype, bin_len: bin.len(), lengths, starts, document_edges };

        let described = index.end_of_first(sequences)?;
        if described != i128::from(bin.len()) {
            return Err(bin.error(format!(
                "has {} bytes, but its index {} describes {described}; the file is truncated or \
                 the two do not belong together, so {COPY_AGAIN}",
                bin.len(),
                path.display(),
            )));
        }
        index.first_token(0)?;
        for entry in [0, edges - 1] {
            index.check_edge(entry, 0, document_edges.get(&index.file, entry)?)?;
        }
        Ok(index)
    }

    /// The byte at which the first `count` sequences end, by the last one's own entries.
    fn end_of_first(&self, count: u64) -> Result<i128> {
        let Some(last) = count.checked_sub(1) else { return Ok(0) };
        Ok(self.end(self.starts.get(&self.file, last)?, self.lengths.get(&self.file, last)?))
    }

    fn end(&self, start: i64, length: i64) -> i128 {
        i128::from(start) + i128::from(length) * i128::from(self.dtype.width())
    }

    fn check_start(&self, sequence: u64, start: i64, expected: i128) -> Result<u64> {
        let inside = u64::try_from(start).ok().filter(|&start| start <= self.bin_len);
        let expected = match inside.filter(|start| start.is_multiple_of(self.dtype.width())) {
            Some(start) if i128::from(start) == expected => return Ok(start),
            Some(_) => format!("{expected}, where the sequence before it ends"),
            None => format!("a token's start within the {} bytes of the .bin", self.bin_len),
        };
        let entry = format!("sequence {sequence} starts at byte {start}");
        Err(self.bad_entry(self.starts.offset_of(sequence), &entry, &expected))
    }

    fn check_edge(&self, entry: u64, previous: i64, edge: i64) -> Result<()> {
        let sequences = self.sequences() as i64;
        let allowed = match entry {
            _ if entry == self.documents() => sequences..=sequences,
            0 => 0..=0,
            _ => previous.clamp(0, sequences)..=sequences,
        };
        if allowed.contains(&edge) {
            return Ok(());
        }
        let found = format!("document {entry} begins at sequence {edge}");
        let expected = format!("{} to {}", allowed.start(), allowed.end());
        Err(self.bad_entry(self.document_edges.offset_of(entry), &found, &expected))
    }

    fn bad_entry(&self, offset: u64, found: &str, expected: &str) -> Error {
        self.file.error(format!("at byte {offset}: {found}; expected {expected}; {COPY_AGAIN}"))
    }
}

impl Index for MegatronIndex {
    fn file(&self) -> &DataFile {
        &self.file
    }

    fn documents(&self) -> u64 {
        self.document_edges.len - 1
    }

    fn sequences(&self) -> u64 {
        self.starts.len
    }

    fn first_token(&self, sequence: u64) -> Result<u64> {
        if sequence == self.sequences() {
            return Ok(self.bin_len / self.dtype.width());
        }
        let start = self.starts.get(&self.file, sequence)?;
        Ok(self.check_start(sequence, start, self.end_of_first(sequence)?)? / self.dtype.width())
    }

    fn verify(&self, bytes: Range<u64>, report: &mut dyn FnMut(Error)) -> Result<()> {
        let sequences = self.starts.entries_in(&bytes);
        let mut expected = self.end_of_first(sequences.start)?;
        let starts = self.starts.read(&self.file, &sequences)?;
        let lengths = self.lengths.read(&self.file, &sequences)?;
        for (sequence, (start, length)) in sequences.zip(starts.zip(lengths)) {
            if let Err(error) = self.check_start(sequence, start, expected) {
                report(error);
            }
            expected = self.end(start, length);
            if length < 0 || expected > i128::from(self.bin_len) && start <= self.bin_len as i64 {
                let found = format!("sequence {sequence} has {length} tokens");
                let offset = self.lengths.offset_of(sequence);
                report(self.bad_entry(offset, &found, "a length that fits in the .bin"));
            }
        }

        let entries = self.document_edges.entries_in(&bytes);
        let mut previous = self.document_edges.get(&self.file, entries.start.saturating_sub(1))?;
        for (entry, edge) in entries.clone().zip(self.document_edges.read(&self.file, &entries)?) {
            match self.check_edge(entry, previous, edge) {
                Ok(()) => previous = edge,
                Err(error) => report(error),
            }
        }
        Ok(())
    }
}

/// Gives the token type and the numbers of sequences and document edges, which fit the file.
fn read_header(file: &DataFile) -> Result<(Dtype, u64, u64)> {
    let head = file.head(HEADER_LEN)?;
    let magic = &head[..head.len().min(MAGIC.len())];
    if !MAGIC.starts_with(magic) {
        let found = match magic {
            [b'T', b'N', b'T', b'I', b'D', b'X', ..] => "the old unmapped layout (TNTIDX)".into(),
            b"MMIDRET\0\0" => "NeMo's RETRO layout (MMIDRET)".into(),
            _ => format!("a file that begins \"{}\"", magic.escape_ascii()),
        };
        let expected = "a Megatron index, whose magic is MMIDIDX";
        return Err(file.error(format!("found {found}; expected {expected}; {COPY_AGAIN}")));
    }
    let truncated = |needed: u128| {
        file.error(format!(
            "has {} bytes, but its header calls for {needed}; the index is truncated or damaged, \
             so {COPY_AGAIN}",
            file.len()
        ))
    };
    if file.len() < HEADER_LEN {
        return Err(truncated(HEADER_LEN.into()));
    }

    let number_at = |at: usize| u64::from_le(bytemuck::pod_read_unaligned(&head[at..at + 8]));
    let (version, sequences, edges) = (number_at(9), number_at(18), number_at(26));
    if version != 1 {
        return Err(file.error(format!("is version {version}; expected 1; {COPY_AGAIN}")));
    }
    let dtype = dtype_of(head[17]).map_err(|found| {
        file.error(format!("has dtype code {}, {found}; tokens must be integers", head[17]))
    })?;

    let (len, sequences_wide) = (u128::from(file.len()), u128::from(sequences));
    let needed = u128::from(HEADER_LEN) + 12 * sequences_wide + 8 * u128::from(edges);
    if edges > 0 && (len == needed || len == needed + sequences_wide) {
        Ok((dtype, sequences, edges))
    } else if len == 26 + 12 * sequences_wide {
        Err(file.error(
            "has no document index, so it is fairseq's or was cut short; expected Megatron's. \
             To read the tokens alone, move the index away and give --dtype",
        ))
    } else {
        Err(truncated(needed + if edges == 0 { 8 } else { 0 }))
    }
}

fn dtype_of(code: u8) -> Result<Dtype, &'static str> {
    Ok(match code {
        1 => Dtype::Uint8,
        2 => Dtype::Int8,
        3 => Dtype::Int16,
        4 => Dtype::Int32,
        5 => Dtype::Int64,
        8 => Dtype::Uint16,
        9 => Dtype::Uint32,
        10 => Dtype::Uint64,
        6 | 7 => return Err("a float type"),
        _ => return Err("which is unknown"),
    })
}

/// An array of `WIDTH`-byte signed integers in the index file.
#[derive(Clone, Copy)]
struct Array<const WIDTH: usize> {
    offset: u64,
    len: u64,
}

impl<const WIDTH: usize> Array<WIDTH> {
    fn offset_of(self, entry: u64) -> u64 {
        self.offset + entry * WIDTH as u64
    }

    fn end(self) -> u64 {
        self.offset_of(self.len)
    }

    /// The entries that begin in `bytes` of the file.
    fn entries_in(self, bytes: &Range<u64>) -> Range<u64> {
        let from = |byte: u64| byte.saturating_sub(self.offset).div_ceil(WIDTH as u64);
        from(bytes.start).min(self.len)..from(bytes.end).min(self.len)
    }

    fn get(self, file: &DataFile, entry: u64) -> Result<i64> {
        file.read(self.offset_of(entry)).map(Self::decode)
    }

    fn read(self, file: &DataFile, entries: &Range<u64>) -> Result<std::vec::IntoIter<i64>> {
        let mut stored = vec![[0; WIDTH]; (entries.end - entries.start) as usize];
        file.read_into(self.offset_of(entries.start), stored.as_flattened_mut())?;
        Ok(stored.into_iter().map(Self::decode).collect::<Vec<_>>().into_iter())
    }

    fn decode(stored: [u8; WIDTH]) -> i64 {
        let mut bytes = [0; 8];
        bytes[8 - WIDTH..].copy_from_slice(&stored);
        i64::from_le_bytes(bytes) >> (64 - 8 * WIDTH)
    }
}
