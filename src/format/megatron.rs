//! Megatron, NeMo and GPT-NeoX: bare tokens in `PREFIX.bin`, described by `PREFIX.idx`.
//!
//! The index is a 34-byte header and then three unaligned arrays: each sequence's length in tokens
//! (i32), each sequence's start in bytes (i64), and the sequence at which each document begins,
//! ending with the number of sequences (i64). Multimodal files add a byte per sequence.
//!
//! fairseq, from which it descends, has no documents: a 26-byte header and the first two arrays.

use std::path::{Path, PathBuf};

use super::header::Header;
use super::index::{Array, COPY_AGAIN, Index, Sequences};
use super::kind::Format;
use super::neox_labels;
use super::recogniser::{Hints, Recognised, Recogniser};
use crate::base::Result;
use crate::base::tokens::Dtype;
use crate::storage::{Access, Blob, Lookup, ReadAt, has_extension, with_suffix};

pub const RECOGNISER: Recogniser = Recogniser {
    token_file_for,
    notes: &[".prepared"],
    ..Recogniser::new(&["bin", "idx"], recognise)
};
const MAGIC: &[u8] = b"MMIDIDX\0\0";
const HEADER_LEN: u64 = 34;
const FAIRSEQ_HEADER_LEN: u64 = 26;

fn token_file_for(name: &Path, lookup: &Lookup) -> Option<PathBuf> {
    let bin = with_suffix(name, ".bin");
    if lookup.is_file(&with_suffix(name, ".idx")) || (!lookup.exists(name) && lookup.is_file(&bin))
    {
        return Some(bin);
    }
    let is_index = has_extension(name, "idx") && lookup.is_file(name);
    is_index.then(|| name.with_extension("bin"))
}

fn recognise(bin: &Blob, hints: &Hints) -> Result<Option<Recognised>> {
    if !has_extension(bin.path(), "bin") {
        return Ok(None);
    }
    let index_path = bin.path().with_extension("idx");
    let Some(file) = hints.lookup.open_if_there(&index_path, Access::Header)? else {
        return Ok(None);
    };
    let IndexHeader { dtype, sequences, edges } = read_header(&file)?;
    let format = if edges.is_some() { Format::Megatron } else { Format::Fairseq };
    let offset = if edges.is_some() { HEADER_LEN } else { FAIRSEQ_HEADER_LEN };
    let lengths = Array { offset, len: sequences };
    let starts = Array { offset: lengths.end(), len: sequences };
    let index = Sequences {
        lengths,
        starts,
        document_edges: edges.map(|len| Array { offset: starts.end(), len }),
        token_width: dtype.width(),
        token_bytes: bin.len(),
    };

    let described = index.end_of_first(&file, sequences)?;
    if described != i128::from(bin.len()) {
        let describer = format!("its index {}", file.path().display());
        return Err(bin.wrong_size(describer, described.max(0) as u128));
    }
    index.document_start(&file, 0)?;
    index.document_start(&file, index.documents())?;
    let mut header = Header::bare(format, dtype, bin.len() / dtype.width());
    neox_labels::add_to(&mut header, bin, &hints.lookup)?;
    Ok(Some(header.with_index(file, Index::Sequences(index)).into()))
}

struct IndexHeader {
    dtype: Dtype,
    sequences: u64,
    /// The entries in the table of documents, which fairseq lacks.
    edges: Option<u64>,
}

/// The numbers that it gives fit the file.
fn read_header(file: &Blob) -> Result<IndexHeader> {
    let mut head = file.head(HEADER_LEN)?;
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
    if file.len() < FAIRSEQ_HEADER_LEN {
        return Err(truncated(HEADER_LEN.into()));
    }
    head.resize(HEADER_LEN as usize, 0);

    let number_at = |at: usize| u64::from_le(bytemuck::pod_read_unaligned(&head[at..at + 8]));
    let version = number_at(9);
    let sequences = number_at(18);
    let edges = number_at(26);
    if version != 1 {
        return Err(file.error(format!("is version {version}; expected 1; {COPY_AGAIN}")));
    }
    let dtype = dtype_of(file, head[17])?;

    let len = u128::from(file.len());
    let sequences_wide = u128::from(sequences);
    let needed = u128::from(HEADER_LEN) + 12 * sequences_wide + 8 * u128::from(edges);
    if edges > 0 && (len == needed || len == needed + sequences_wide) {
        Ok(IndexHeader { dtype, sequences, edges: Some(edges) })
    } else if len == u128::from(FAIRSEQ_HEADER_LEN) + 12 * sequences_wide {
        Ok(IndexHeader { dtype, sequences, edges: None })
    } else {
        Err(truncated(needed + if edges == 0 { 8 } else { 0 }))
    }
}

/// The type that has this `code` in `file`. lit-gpt has taken the codes over.
pub fn dtype_of(file: &Blob, code: u8) -> Result<Dtype> {
    let refuse = |found: &str| {
        file.error(format!("has dtype code {code}, {found}; tokens must be integers"))
    };
    Ok(match code {
        1 => Dtype::Uint8,
        2 => Dtype::Int8,
        3 => Dtype::Int16,
        4 => Dtype::Int32,
        5 => Dtype::Int64,
        8 => Dtype::Uint16,
        9 => Dtype::Uint32,
        10 => Dtype::Uint64,
        6 | 7 => return Err(refuse("a float type")),
        _ => return Err(refuse("which is unknown")),
    })
}
