//! The bytes of Megatron's and datatrove's files.

use std::io;

use super::documents::{Counts, Documents};
use crate::base::tokens::Dtype;
use crate::prepare::input::Schema;
use crate::prepare::provenance::Provenance;
use crate::storage::disk::SharedFile;

const MEGATRON_HEADER_LEN: u64 = 34;

#[derive(Clone, Copy)]
pub enum OutputFormat {
    Megatron,
    Datatrove,
}

/// A file's size, and the part of it that is no chunk's.
pub struct BlankFile {
    pub suffix: &'static str,
    pub len: u64,
    pub header: Vec<u8>,
}

impl BlankFile {
    pub fn of_text(suffix: &'static str, text: String) -> Self {
        Self { suffix, len: text.len() as u64, header: text.into_bytes() }
    }

    fn of_len(suffix: &'static str, len: u64) -> Self {
        Self { suffix, len, header: Vec::new() }
    }
}

impl OutputFormat {
    pub const ALL: [Self; 2] = [Self::Megatron, Self::Datatrove];

    /// Only datatrove's has a loss mask.
    pub fn of(schema: &Schema) -> Self {
        if schema.is_masked() { Self::Datatrove } else { Self::Megatron }
    }

    /// The tokens come last: they are given their name last, as they alone could pass for a whole.
    pub fn suffixes(self) -> &'static [&'static str] {
        match self {
            Self::Megatron => &[".idx", ".bin"],
            Self::Datatrove => &[".ds.index", ".ds.loss", ".ds.metadata", ".ds"],
        }
    }

    /// Those of the tokens, and then of any mask.
    pub fn token_suffixes(self) -> &'static [&'static str] {
        match self {
            Self::Megatron => &[".bin"],
            Self::Datatrove => &[".ds", ".ds.loss"],
        }
    }

    pub fn index_suffix(self) -> &'static str {
        match self {
            Self::Megatron => ".idx",
            Self::Datatrove => ".ds.index",
        }
    }

    /// As the format's own writer chooses it.
    pub fn dtype_for(self, vocab_size: u64) -> Dtype {
        match self {
            Self::Megatron if vocab_size < 65_500 => Dtype::Uint16,
            Self::Megatron => Dtype::Int32,
            Self::Datatrove if vocab_size <= 65_536 => Dtype::Uint16,
            Self::Datatrove => Dtype::Uint32,
        }
    }

    pub fn blank_files(self, provenance: &Provenance, all: Counts) -> Vec<BlankFile> {
        let token_bytes = all.tokens * provenance.dtype.width();
        match self {
            Self::Megatron => {
                let len = MEGATRON_HEADER_LEN + 12 * all.sequences + 8 * (all.documents + 1);
                let header = megatron_header(provenance.dtype, all);
                let index = BlankFile { suffix: ".idx", len, header };
                vec![index, BlankFile::of_len(".bin", token_bytes)]
            }
            Self::Datatrove => vec![
                BlankFile::of_text(".ds.metadata", datatrove_metadata(provenance)),
                BlankFile::of_len(".ds.index", 8 * all.documents),
                BlankFile::of_len(".ds.loss", all.tokens),
                BlankFile::of_len(".ds", token_bytes),
            ],
        }
    }

    /// Enters a chunk's `documents` in the `index`, after what the chunks `before` it hold.
    pub fn write_index(
        self,
        documents: &Documents,
        dtype: Dtype,
        before: Counts,
        all: Counts,
        index: &SharedFile,
    ) -> io::Result<()> {
        match self {
            Self::Megatron => write_megatron(documents, dtype, before, all, index),
            Self::Datatrove => write_datatrove(documents, before, index),
        }
    }
}

fn megatron_header(dtype: Dtype, all: Counts) -> Vec<u8> {
    const VERSION: u64 = 1;
    let mut header = b"MMIDIDX\0\0".to_vec();
    header.extend(VERSION.to_le_bytes());
    header.push(if dtype == Dtype::Uint16 { 8 } else { 4 });
    header.extend(all.sequences.to_le_bytes());
    header.extend((all.documents + 1).to_le_bytes());
    header
}

/// A document is one sequence, or none if it is empty.
fn write_megatron(
    documents: &Documents,
    dtype: Dtype,
    before: Counts,
    all: Counts,
    index: &SharedFile,
) -> io::Result<()> {
    let mut lengths = Vec::new();
    let mut starts = Vec::new();
    let mut edges = Vec::new();
    let mut so_far = before;
    for len in documents.lengths() {
        if len > 0 {
            lengths.extend((len as i32).to_le_bytes());
            starts.extend((so_far.tokens * dtype.width()).to_le_bytes());
            so_far.sequences += 1;
            so_far.tokens += len;
        }
        edges.extend(so_far.sequences.to_le_bytes());
    }
    index.write_at(MEGATRON_HEADER_LEN + 4 * before.sequences, &lengths)?;
    index.write_at(MEGATRON_HEADER_LEN + 4 * all.sequences + 8 * before.sequences, &starts)?;
    index.write_at(MEGATRON_HEADER_LEN + 12 * all.sequences + 8 * (before.documents + 1), &edges)
}

fn write_datatrove(documents: &Documents, before: Counts, index: &SharedFile) -> io::Result<()> {
    let mut ends = Vec::new();
    let mut end = before.tokens;
    for len in documents.lengths() {
        end += len;
        ends.extend(end.to_le_bytes());
    }
    index.write_at(8 * before.documents, &ends)
}

/// Its last line is for people, in datatrove's style: `10.6 kT`.
fn datatrove_metadata(Provenance { tokenizer, dtype, tokens, .. }: &Provenance) -> String {
    let thousands = (tokens.ilog10() / 3).min(4);
    let scaled = *tokens as f64 / 1000_f64.powi(thousands as i32);
    let decimals = 2_usize.saturating_sub(scaled.log10() as usize);
    let prefix = ["", "k", "M", "G", "T"][thousands as usize];
    format!("{tokenizer}|{}\n{tokens}\n{scaled:.decimals$} {prefix}T", dtype.width())
}
