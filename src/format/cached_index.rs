//! An index of our own, for a file that has none to use in place. It is kept in the cache folder.
//!
//! It holds any parsed tokens or records' notes; then each document's end in tokens, its first byte
//! in the data file, and where its note begins (all u64); then a JSON footer and that one's length.

use std::hash::Hasher;
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::header::Header;
use super::index::{Array, Ends, Index};
use super::kind::Format;
use crate::base::progress::Heartbeat;
use crate::base::tokens::Dtype;
use crate::base::{Error, Result};
use crate::storage::{Blob, ReadAt};

/// Part of each cached index's name, so that after any change here they are made afresh.
pub const VERSION: u32 = 1;

/// Where the tokens of an indexed file lie.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Placement {
    /// The data file is nothing but tokens.
    BackToBack,
    /// Each document has a place of its own there.
    Apart,
    /// The same, and each has a note.
    Records,
    /// The tokens are in the cached index.
    Parsed,
}

/// What a format found, besides the documents.
#[derive(Serialize, Deserialize)]
pub struct Contents {
    pub format: Format,
    pub dtype: Dtype,
    #[serde(rename = "layout")]
    pub placement: Placement,
    /// The member or column that was read.
    pub field: Option<String>,
    /// Records that the manifest says to leave out.
    pub skipped: u64,
}

impl Contents {
    pub fn new(format: Format, dtype: Dtype, placement: Placement) -> Self {
        Self { format, dtype, placement, field: None, skipped: 0 }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Footer {
    pub contents: Contents,
    documents: u64,
    tokens: u64,
    tables_offset: u64,
    /// Of all that was indexed. Saved states depend on it, so it must outlast changes of layout.
    pub digest: u64,
}

/// Takes a file's documents in turn, and writes their cached index.
pub struct IndexWriter<'a> {
    path: &'a Path,
    output: &'a mut dyn Write,
    heartbeat: &'a Heartbeat,
    ends: Vec<u64>,
    places: Vec<u64>,
    /// Where each parsed document or note ends in the output.
    written: Vec<u64>,
    digest: XxHash3_64,
}

impl<'a> IndexWriter<'a> {
    pub fn new(path: &'a Path, output: &'a mut dyn Write, heartbeat: &'a Heartbeat) -> Self {
        let (ends, places, written, digest) = (Vec::new(), Vec::new(), vec![0], XxHash3_64::new());
        Self { path, output, heartbeat, ends, places, written, digest }
    }

    /// A document of `tokens`, which begin at byte `place` of the data file.
    pub fn add(&mut self, tokens: u64, place: u64) -> Result<()> {
        self.digest.write([tokens, place].map(u64::to_le_bytes).as_flattened());
        self.ends.push(self.ends.last().unwrap_or(&0) + tokens);
        self.places.push(place);
        self.beat()
    }

    pub fn add_parsed(&mut self, tokens: &[u32]) -> Result<()> {
        self.keep(&tokens.iter().flat_map(|token| token.to_le_bytes()).collect::<Vec<_>>())?;
        self.add(tokens.len() as u64, 0)
    }

    pub fn add_record(&mut self, member: &super::tar::Member, entry: &str) -> Result<()> {
        self.keep(format!("{}\n{entry}", member.name).as_bytes())?;
        self.add(member.bytes.end - member.bytes.start, member.bytes.start)
    }

    pub fn beat(&self) -> Result<()> {
        self.heartbeat.beat()
    }

    fn keep(&mut self, bytes: &[u8]) -> Result<()> {
        self.digest.write(bytes);
        self.written.push(self.written[self.written.len() - 1] + bytes.len() as u64);
        self.output.write_all(bytes).map_err(|cause| Error::io("write", self.path, &cause))
    }

    pub fn finish(self, contents: Contents) -> Result<()> {
        let Self { path, output, ends, places, written, digest, .. } = self;
        let tables = match contents.placement {
            Placement::BackToBack | Placement::Parsed => vec![&ends],
            Placement::Apart => vec![&ends, &places],
            Placement::Records => vec![&ends, &places, &written],
        };
        let footer = Footer {
            contents,
            documents: ends.len() as u64,
            tokens: ends.last().copied().unwrap_or(0),
            tables_offset: written[written.len() - 1],
            digest: digest.finish(),
        };
        let write = || -> io::Result<()> {
            tables.into_iter().flatten().try_for_each(|it| output.write_all(&it.to_le_bytes()))?;
            let json = serde_json::to_vec(&footer)?;
            output.write_all(&json)?;
            output.write_all(&(json.len() as u32).to_le_bytes())
        };
        write().map_err(|cause| Error::io("write", path, &cause))
    }
}

/// The header that the `cached` gives its data file.
pub fn read(cached: Blob) -> Result<(Header, Footer)> {
    const LONGEST_FOOTER: u64 = 1 << 20;
    let damaged =
        || cached.error("this cached index is damaged; delete it, and it will be made again");
    let end = cached.len().saturating_sub(4);
    let len = cached.words(end)?.filter(|&[len]| len <= end.min(LONGEST_FOOTER));
    let [len] = len.ok_or_else(damaged)?;
    let footer: Footer = serde_json::from_reader(io::BufReader::new(cached.stream(end - len..end)))
        .map_err(|_| damaged())?;
    let Footer {
        contents: Contents { format, dtype, placement, .. },
        documents,
        tokens,
        tables_offset,
        ..
    } = footer;
    if documents.max(tables_offset) > end
        || placement == Placement::Parsed
            && tokens.checked_mul(dtype.width()) != Some(tables_offset)
    {
        return Err(damaged());
    }
    let ends = Array { offset: tables_offset, len: documents };
    let places = matches!(placement, Placement::Apart | Placement::Records)
        .then_some(Array { offset: ends.end(), ..ends });
    let notes = places
        .filter(|_| placement == Placement::Records)
        .map(|it| Array { offset: it.end(), len: documents + 1 });
    if notes.or(places).unwrap_or(ends).end() != end - len {
        return Err(damaged());
    }
    let index = Index::Ends(Ends { places, notes, ..Ends::in_tokens(ends, tokens) });
    Ok((Header::bare(format, dtype, tokens).with_index(cached, index), footer))
}
