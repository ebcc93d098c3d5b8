//! litdata's chunks: a [`Table`] whose columns are in the `index.json` beside it.
//!
//! For `TokensLoader` an item is bare tokens, so the offsets are an index to use in place. For the
//! default loader it is the size of each of its leaves, and then the leaves.

mod items;

use std::io::{BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use super::cached_index::{Contents, IndexWriter};
use super::header::Header;
use super::index::{Array, COPY_AGAIN, Ends, Index, Numbers};
use super::kind::Format;
use super::recogniser::{Hints, Indexing, Recognised, Recogniser};
use super::shard_list::{ChunkConfig, LIST_NAME};
use super::table::{self, Column, Samples, Size, Table};
use super::values::Element;
use crate::base::tokens::Dtype;
use crate::base::{Error, Result};
use crate::storage::{Blob, Compression, ReadAt, shrank};

pub const RECOGNISER: Recogniser =
    Recogniser { notes: &["/index.json"], ..Recogniser::new(&[], recognise) };
/// Of a chunk whose items are compressed in batches.
const BATCHES_MAGIC: &[u8] = b"LDFZ01\0\0\x01\0";
/// Offsets have 32 bits.
const LONGEST_CHUNK: u64 = 1 << 32;

/// What `index.json` says of one chunk.
struct Listed {
    config: Arc<ChunkConfig>,
    tokens: Option<u64>,
}

fn recognise(file: &Blob, hints: &Hints) -> Result<Option<Recognised>> {
    let Some(listed) = listed(file, hints)? else {
        if offsets_of(file).is_ok() || file.head(BATCHES_MAGIC.len() as u64)? == BATCHES_MAGIC {
            let problem = "is a litdata chunk, but no index.json beside it lists it";
            return Err(file.error(format!("{problem}; restore that file")));
        }
        return Ok(None);
    };
    let columns = columns_of(file, &listed.config)?;
    if let [Column { size: Size::Whole, encoding, .. }] = &columns[..]
        && listed.config.compression.is_none()
        && let Some(Element::Integer(dtype)) = items::element_of_bare(encoding)
    {
        return Ok(Some(header_of_tokens(file, dtype, listed.tokens)?.into()));
    }
    let sidecar = Some(file.path().with_file_name(LIST_NAME));
    Ok(Some(Indexing { sidecar, ..Indexing::by(write_index) }.into()))
}

fn listed(file: &Blob, hints: &Hints) -> Result<Option<Listed>> {
    let Some(list) = hints.shard_list_beside(file.path())? else { return Ok(None) };
    let tokens = list.chunk_tokens.get(Path::new(file.path().file_name().unwrap_or_default()));
    Ok(list.config.clone().zip(tokens).map(|(config, &tokens)| Listed { config, tokens }))
}

fn columns_of(file: &Blob, config: &ChunkConfig) -> Result<Vec<Column>> {
    let refuse = |found: &str| {
        file.error(format!(
            "is a litdata chunk {found}, which cannot be read; write each item as an array of \
             integers, or as a dictionary of them without TokensLoader"
        ))
    };
    if config.encryption.is_some() {
        return Err(refuse("that is encrypted"));
    }
    if let Some(kind) = config.compression.as_ref().filter(|kind| !kind.starts_with("zstd")) {
        return Err(refuse(&format!("that is compressed with {kind}")));
    }
    let size = match config.item_loader.as_deref() {
        Some("TokensLoader") => Size::Whole,
        Some("PyTreeLoader") => Size::Stored,
        Some(loader) => return Err(refuse(&format!("for {loader}"))),
        // Early versions did not record it.
        None if has_bare_items(file, config)? => Size::Whole,
        None => Size::Stored,
    };
    let columns = items::columns(config, size).map_err(|found| refuse(&found))?;
    if size == Size::Whole && columns.len() != 1 {
        return Err(refuse("of several arrays for TokensLoader, which stores only the first"));
    }
    Ok(columns)
}

/// Whether the items are one array with no size in front, judging by the first.
fn has_bare_items(file: &Blob, config: &ChunkConfig) -> Result<bool> {
    if config.data_format.len() != 1 || config.compression.is_some() {
        return Ok(false);
    }
    let Some([_, start, end]) = file.words(0)? else { return Ok(true) };
    Ok(file.words(start)?.is_none_or(|[size]| start + 4 + size != end))
}

/// The table of offsets, which must end where the file does.
fn offsets_of(file: &Blob) -> Result<Array<4>> {
    let [items, first] = file.words(0)?.unwrap_or_default();
    let offsets = Array { offset: 4, len: items + 1 };
    if first != offsets.end() || first > file.len() {
        return Err(not_a_chunk(file));
    }
    let end = Numbers::Narrow(offsets).get(file, items)?;
    if end != file.len() {
        return Err(file.wrong_size("its index", end.into()));
    }
    Ok(offsets)
}

fn not_a_chunk(file: &Blob) -> Error {
    file.error(format!("does not begin as a litdata chunk does; {COPY_AGAIN}"))
}

fn header_of_tokens(file: &Blob, dtype: Dtype, listed_tokens: Option<u64>) -> Result<Header> {
    let offsets = offsets_of(file)?;
    let offset = offsets.end();
    let tokens = listed_tokens.unwrap_or((file.len() - offset) / dtype.width());
    let described = u128::from(offset) + u128::from(tokens) * u128::from(dtype.width());
    if described != file.len().into() {
        return Err(file.wrong_size("its index", described));
    }
    let ends = Ends {
        ends: Numbers::Narrow(Array { offset: offsets.offset_of(1), len: offsets.len - 1 }),
        origin: offset,
        scale: dtype.width(),
        tokens,
        places: None,
        notes: None,
    };
    let header = Header { offset, ..Header::bare(Format::Litdata, dtype, tokens) };
    Ok(header.with_index(file.clone(), Index::Ends(ends)))
}

fn write_index(file: &Blob, hints: &Hints, writer: &mut IndexWriter<'_>) -> Result<Contents> {
    let config = listed(file, hints)?.ok_or_else(|| shrank(file.path(), file.len()))?.config;
    let columns = columns_of(file, &config)?;
    let table =
        |samples| Table { format: Format::Litdata, columns, samples, decode: items::decode };

    let head = file.head(BATCHES_MAGIC.len() as u64)?;
    if config.compression.is_some() && matches!(Compression::of(&head), Some(Compression::Zstd)) {
        table::unpack(file, zstd_from(file, 0)?, writer)?;
        return writer.with_unpacked(file, |chunk, writer| {
            table(Samples::AtOffsets(offsets_of(chunk)?)).write_index(chunk, hints, writer)
        });
    }
    let (count, first_frame) = if head == BATCHES_MAGIC {
        // Then come the offsets, and a table of the frames, with 24 bytes for each.
        let [count, _, frames] = file.words(12)?.ok_or_else(|| not_a_chunk(file))?;
        (count, 24 + 4 * (count + 1) + 24 * frames)
    } else if config.compression_level.as_deref() == Some("sample") {
        let offsets = offsets_of(file)?;
        (offsets.len - 1, offsets.end())
    } else {
        return table(Samples::AtOffsets(offsets_of(file)?)).write_index(file, hints, writer);
    };

    // The frames lie back to back, and so do the items in them.
    let items = zstd_from(file, first_frame)?.take(LONGEST_CHUNK);
    if writer.unpack(file, items)? == LONGEST_CHUNK {
        return Err(file.error(format!("unpacks to over the limit of 4 GiB; {COPY_AGAIN}")));
    }
    writer.with_unpacked(file, |items, writer| {
        table(Samples::BackToBack(count)).write_index(items, hints, writer)
    })
}

fn zstd_from(file: &Blob, start: u64) -> Result<impl Read + use<>> {
    let stored = BufReader::with_capacity(1 << 20, file.stream(start..file.len()));
    zstd::Decoder::with_buffer(stored).map_err(|cause| file.error(cause))
}
