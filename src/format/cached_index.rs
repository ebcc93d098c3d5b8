//! An index of our own, for a file that has none to use in place. It is kept in the cache folder.
//!
//! It holds, in this order:
//!
//! 1. any parsed tokens, records' notes, or the file itself, unpacked;
//! 2. each document's end in tokens, its first byte in the data, and where its note begins (u64);
//! 3. any mask, with a byte for each token;
//! 4. a JSON footer, and that one's length.

use std::fmt::Display;
use std::hash::Hasher;
use std::io::{self, Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::allowance::{Allowance, Turns};
use super::header::Header;
use super::index::{Array, COPY_AGAIN, Ends, Index};
use super::kind::Format;
use super::remarks::Remarks;
use super::spool::Spool;
use super::tar::Member;
use crate::base::progress::Heartbeat;
use crate::base::tokens::Dtype;
use crate::base::{Error, Result};
use crate::storage::{Access, Blob, PinnedFile, ReadAt};

/// Part of each cached index's name, so that after a change of layout they are made afresh. What
/// has been added since 0.1.0 is written only where it is used.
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
    /// Records that are left out, for any reason.
    pub skipped: u64,
    #[serde(default, skip_serializing_if = "Remarks::is_empty")]
    pub remarks: Remarks,
}

impl Contents {
    pub fn new(format: Format, dtype: Dtype, placement: Placement) -> Self {
        Self { format, dtype, placement, field: None, skipped: 0, remarks: Remarks::default() }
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
    /// If the data is in here, unpacked: the sample hash that it would have as a file of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unpacked_hash: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mask_offset: Option<u64>,
}

/// Takes a file's documents in turn, and writes their index.
pub struct IndexWriter<'a> {
    pub allowance: Allowance<'a>,
    path: &'a Path,
    output: &'a mut dyn Write,
    heartbeat: &'a Heartbeat,
    /// The bytes in the output so far.
    written: u64,
    documents: u64,
    tokens: u64,
    ends: Spool,
    places: Spool,
    note_ends: Spool,
    digest: XxHash3_64,
    mask: Spool,
    mask_digest: XxHash3_64,
    has_masked_token: bool,
    unpacked_hash: Option<u64>,
}

impl<'a> IndexWriter<'a> {
    /// The `output` goes to the file at `path`.
    pub fn new(
        path: &'a Path,
        output: &'a mut dyn Write,
        turns: &'a Turns,
        heartbeat: &'a Heartbeat,
    ) -> Self {
        Self {
            allowance: Allowance::new(turns),
            path,
            output,
            heartbeat,
            written: 0,
            documents: 0,
            tokens: 0,
            ends: Spool::new(path),
            places: Spool::new(path),
            note_ends: Spool::new(path),
            digest: XxHash3_64::new(),
            mask: Spool::new(path),
            mask_digest: XxHash3_64::new(),
            has_masked_token: false,
            unpacked_hash: None,
        }
    }

    /// A document of `tokens`, which begin at byte `place` of the data.
    pub fn add(&mut self, tokens: u64, place: u64) -> Result<()> {
        self.digest.write([tokens, place].map(u64::to_le_bytes).as_flattened());
        self.documents += 1;
        self.tokens += tokens;
        self.ends.push(&self.tokens.to_le_bytes())?;
        self.places.push(&place.to_le_bytes())?;
        self.beat()
    }

    pub fn add_parsed(&mut self, tokens: &[u32]) -> Result<()> {
        let bytes: Vec<_> = tokens.iter().flat_map(|token| token.to_le_bytes()).collect();
        self.digest.write(&bytes);
        self.write(&bytes)?;
        self.add(tokens.len() as u64, 0)
    }

    pub fn add_record(&mut self, member: &Member, entry: &str) -> Result<()> {
        let note = format!("{}\n{entry}", member.name);
        self.digest.write(note.as_bytes());
        self.write(note.as_bytes())?;
        self.note_ends.push(&self.written.to_le_bytes())?;
        self.add(member.bytes.end - member.bytes.start, member.bytes.start)
    }

    /// A record that is nothing but its `entry`, which is then its bytes too. So the data is in
    /// here.
    pub fn add_entry(&mut self, entry: &str) -> Result<()> {
        self.unpacked_hash = Some(0);
        let start = self.written + "\n".len() as u64;
        self.add_record(
            &Member { name: String::new(), bytes: start..start + entry.len() as u64 },
            entry,
        )
    }

    /// The mask of the last document. If one has a mask, all must.
    pub fn add_mask(&mut self, mask: &[u8]) -> Result<()> {
        self.has_masked_token |= mask.contains(&0);
        self.mask_digest.write(mask);
        self.mask.push(mask).map(drop)
    }

    /// Appends `data`, from the file `packed`, to the unpacked file, and gives its size. Call this
    /// before any document is added.
    pub fn unpack(&mut self, packed: &Blob, data: impl Read) -> Result<u64> {
        self.copy(data, |cause| cannot_unpack(packed, cause))
    }

    /// Has `index` go through what was unpacked from the file `packed`.
    pub fn with_unpacked(
        &mut self,
        packed: &Blob,
        index: impl FnOnce(&Blob, &mut Self) -> Result<Contents>,
    ) -> Result<Contents> {
        self.output.flush().map_err(|cause| Error::io("write", self.path, &cause))?;
        let unpacked = Blob::open(self.path, Access::Index)?;
        self.unpacked_hash = Some(PinnedFile::new(&unpacked, 0)?.sample_hash);
        let name = format!("{} (unpacked)", packed.path().display());
        index(&unpacked, self).map_err(|error| error.renaming(self.path, &name))
    }

    /// Room in the cache folder for whatever else must be set aside.
    pub fn spool(&self) -> Spool {
        Spool::new(self.path)
    }

    pub fn beat(&self) -> Result<()> {
        self.heartbeat.beat()
    }

    /// Copies all of `data` to the output, and gives its size.
    fn copy(
        &mut self,
        mut data: impl Read,
        unreadable: impl Fn(io::Error) -> Error,
    ) -> Result<u64> {
        let start = self.written;
        let mut buffer = vec![0; 1 << 16];
        loop {
            match data.read(&mut buffer).map_err(&unreadable)? {
                0 => return Ok(self.written - start),
                len => self.write(&buffer[..len])?,
            }
            self.beat()?;
        }
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.written += bytes.len() as u64;
        self.output.write_all(bytes).map_err(|cause| Error::io("write", self.path, &cause))
    }

    fn append(&mut self, pick: fn(&mut Self) -> &mut Spool) -> Result<()> {
        let path = self.path;
        let unreadable = |cause| Error::io("read", path, &cause);
        let mut spool = std::mem::replace(pick(self), Spool::new(path));
        self.copy(spool.contents().map_err(unreadable)?, unreadable).map(drop)
    }

    pub fn finish(mut self, contents: Contents) -> Result<()> {
        let tables_offset = self.written;
        self.append(|writer| &mut writer.ends)?;
        if matches!(contents.placement, Placement::Apart | Placement::Records) {
            self.append(|writer| &mut writer.places)?;
        }
        if contents.placement == Placement::Records {
            self.write(&0u64.to_le_bytes())?;
            self.append(|writer| &mut writer.note_ends)?;
        }
        // A mask that masks nothing is no part of the data.
        let mask_offset = self.has_masked_token.then_some(self.written);
        if self.has_masked_token {
            self.digest.write(&self.mask_digest.finish().to_le_bytes());
            self.append(|writer| &mut writer.mask)?;
        }
        let footer = Footer {
            contents,
            documents: self.documents,
            tokens: self.tokens,
            tables_offset,
            digest: self.digest.finish(),
            unpacked_hash: self.unpacked_hash,
            mask_offset,
        };
        let json = serde_json::to_vec(&footer).expect("it has only numbers and text");
        self.write(&json)?;
        self.write(&(json.len() as u32).to_le_bytes())
    }
}

pub fn cannot_unpack(packed: &Blob, cause: impl Display) -> Error {
    packed.error(format!("cannot unpack it ({cause}); {COPY_AGAIN}"))
}

/// The header that the `cached` index gives its data file. Only the footer tells of a mask.
pub fn read(cached: Blob) -> Result<(Header, Footer)> {
    const LONGEST_FOOTER: u64 = 4 << 20;
    let damaged =
        || cached.error("this cached index is damaged; delete it, and it will be made again");
    let footer_end = cached.len().saturating_sub(4);
    let [footer_len] = cached.words(footer_end)?.ok_or_else(damaged)?;
    if footer_len > footer_end.min(LONGEST_FOOTER) {
        return Err(damaged());
    }
    let footer_start = footer_end - footer_len;
    let json = io::BufReader::new(cached.stream(footer_start..footer_end));
    let footer: Footer = serde_json::from_reader(json).map_err(|_| damaged())?;

    let Footer { documents, tokens, tables_offset, mask_offset, .. } = footer;
    let Contents { format, dtype, placement, .. } = footer.contents;
    let lacks_tokens =
        placement == Placement::Parsed && tokens.checked_mul(dtype.width()) != Some(tables_offset);
    let lacks_mask =
        mask_offset.is_some_and(|offset| offset.checked_add(tokens) != Some(footer_start));
    if documents.max(tables_offset) > footer_end || lacks_tokens || lacks_mask {
        return Err(damaged());
    }
    let ends = Array { offset: tables_offset, len: documents };
    let has_places = matches!(placement, Placement::Apart | Placement::Records);
    let places = Array { offset: ends.end(), len: documents };
    let notes = Array { offset: places.end(), len: documents + 1 };
    let places = has_places.then_some(places);
    let notes = (placement == Placement::Records).then_some(notes);
    if notes.or(places).unwrap_or(ends).end() != mask_offset.unwrap_or(footer_start) {
        return Err(damaged());
    }
    let index = Index::Ends(Ends { places, notes, ..Ends::in_tokens(ends, tokens) });
    let mut header = Header::bare(format, dtype, tokens).with_index(cached, index);
    header.remarks = footer.contents.remarks.clone();
    Ok((header, footer))
}
