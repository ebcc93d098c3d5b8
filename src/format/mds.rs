//! MosaicML's MDS: a [`Table`] with its schema, as JSON, between the offsets and the samples. A
//! compressed shard is the same, packed whole, with a suffix that says how.

use std::io::{BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use serde::Deserialize;

use super::allowance::MOST_HELD_IN_WORDS;
use super::cached_index::{Contents, IndexWriter, cannot_unpack};
use super::index::{Array, COPY_AGAIN, Numbers};
use super::kind::Format;
use super::recogniser::{Hints, Indexing, Recognised, Recogniser};
use super::table::{self, Column, Holds, Samples, Size, Table, Undecodable, array_of_shape};
use super::values::{Element, JsonList, Values};
use crate::base::tokens::Dtype;
use crate::base::{Error, Result};
use crate::storage::{Blob, Lookup, ReadAt, has_extension, shrank};

pub const RECOGNISER: Recogniser = Recogniser {
    token_file_for,
    notes: &["/index.json"],
    ..Recogniser::new(&["mds", "mds.zstd", "mds.gz", "mds.snappy"], recognise)
};
const LONGEST_SCHEMA: u64 = 1 << 20;

#[derive(Deserialize)]
struct Schema {
    column_names: Vec<String>,
    column_encodings: Vec<String>,
    column_sizes: Vec<Option<u32>>,
}

/// MosaicML's reader unpacks a shard beside itself, and the two are one shard.
fn token_file_for(name: &Path, lookup: &Lookup) -> Option<PathBuf> {
    compression_of(name)?;
    Some(name.with_extension("")).filter(|plain| lookup.is_file(plain))
}

fn compression_of(name: &Path) -> Option<&str> {
    let suffix = name.extension()?.to_str()?;
    let is_known = ["zstd", "gz", "snappy", "bz2", "br"].contains(&suffix);
    (is_known && has_extension(Path::new(name.file_stem()?), "mds")).then_some(suffix)
}

fn recognise(file: &Blob, hints: &Hints) -> Result<Option<Recognised>> {
    if let Some(table) = read_table(file)? {
        let has_mask_fields = table.has_masks(hints);
        return Ok(Some(Indexing { has_mask_fields, ..Indexing::by(write_index) }.into()));
    }
    match compression_of(file.path()) {
        Some(kind @ ("bz2" | "br")) => Err(file.error(format!(
            "is compressed with {kind}; expected zstd, gz or snappy; unpack it beside itself"
        ))),
        Some(_) => Ok(Some(Indexing::by(unpack_and_write_index).into())),
        None if has_extension(file.path(), "mds") => Err(not_mds(file)),
        None => Ok(None),
    }
}

fn not_mds(file: &Blob) -> Error {
    file.error(format!("does not begin as an MDS shard does; {COPY_AGAIN}"))
}

fn write_index(file: &Blob, hints: &Hints, writer: &mut IndexWriter<'_>) -> Result<Contents> {
    let table = read_table(file)?.ok_or_else(|| shrank(file.path(), file.len()))?;
    table.write_index(file, hints, writer)
}

fn unpack_and_write_index(
    packed: &Blob,
    hints: &Hints,
    writer: &mut IndexWriter<'_>,
) -> Result<Contents> {
    let stored = BufReader::with_capacity(1 << 20, packed.stream(0..packed.len()));
    let shard: Box<dyn Read> = match compression_of(packed.path()) {
        Some("gz") => Box::new(MultiGzDecoder::new(stored)),
        Some("snappy") => Box::new(std::io::Cursor::new(undo_snappy(packed, writer)?)),
        _ => Box::new(zstd::Decoder::with_buffer(stored).map_err(|cause| packed.error(cause))?),
    };
    table::unpack(packed, shard, writer)?;
    writer.allowance.release();
    writer.with_unpacked(packed, |file, writer| {
        read_table(file)?.ok_or_else(|| not_mds(file))?.write_index(file, hints, writer)
    })
}

/// It is one block, which cannot be unpacked in parts.
fn undo_snappy(packed: &Blob, writer: &mut IndexWriter<'_>) -> Result<Vec<u8>> {
    let unreadable = |cause| cannot_unpack(packed, cause);
    let len = snap::raw::decompress_len(&packed.head(16)?).map_err(unreadable)?;
    if !writer.allowance.take(packed.len() + len as u64) {
        return Err(packed.error(format!(
            "it unpacks to {len} bytes, which with its own is over {MOST_HELD_IN_WORDS} for snappy; \
             unpack it beside itself"
        )));
    }
    snap::raw::Decoder::new().decompress_vec(&packed.head(packed.len())?).map_err(unreadable)
}

fn read_table(file: &Blob) -> Result<Option<Table>> {
    let [samples, first] = file.words(0)?.unwrap_or_default();
    let offsets = Array { offset: 4, len: samples + 1 };
    let schema_len = first.saturating_sub(offsets.end());
    if !(1..LONGEST_SCHEMA).contains(&schema_len) || first > file.len() {
        return Ok(None);
    }
    let mut json = vec![0; schema_len as usize];
    file.read_into(offsets.end(), &mut json)?;
    let Some(columns) = serde_json::from_slice(&json).ok().and_then(Schema::into_columns) else {
        return Ok(None);
    };
    let end = Numbers::Narrow(offsets).get(file, samples)?;
    if end != file.len() {
        return Err(file.wrong_size("its MDS header", end.into()));
    }
    Ok(Some(Table { format: Format::Mds, columns, samples: Samples::AtOffsets(offsets), decode }))
}

impl Schema {
    fn into_columns(self) -> Option<Vec<Column>> {
        let count = self.column_names.len();
        if self.column_encodings.len() != count || self.column_sizes.len() != count {
            return None;
        }
        let mut columns = Vec::new();
        let named = self.column_names.into_iter().zip(self.column_encodings);
        for ((name, encoding), size) in named.zip(self.column_sizes) {
            let holds = if encoding.starts_with("ndarray") || encoding == "bytes" {
                Holds::Array
            } else if size.is_some() || encoding.starts_with("str") {
                Holds::Scalar
            } else {
                Holds::Other
            };
            let size = size.map_or(Size::Stored, Size::Fixed);
            columns.push(Column { name, encoding, size, holds });
        }
        Some(columns)
    }
}

/// What the encoding leaves open is stored in front: a byte for the type, and then the shape.
fn decode(encoding: &str, head: &[u8], bytes: Range<u64>) -> Result<Values, Undecodable> {
    let (element, type_len) = match encoding.split(':').collect::<Vec<_>>()[..] {
        ["bytes"] => return Ok(Values::Untyped(bytes)),
        ["json"] => return Ok(Values::Json(JsonList { bytes, is_gzipped: false })),
        ["ndarray"] => (element_of_code(*head.first().ok_or(Undecodable::Damaged)?)?, 1),
        ["ndarray", name] => (element_named(name)?, 0),
        ["ndarray", name, _] => return Ok(Values::Array(element_named(name)?, bytes)),
        _ => return Err(Undecodable::Unknown),
    };
    // The rank times 4, plus k; and then the dimensions, of 2^k bytes each.
    let (&code, rest) = head[type_len..].split_first().ok_or(Undecodable::Damaged)?;
    let width = 1 << (code % 4);
    let dimensions = rest.get(..usize::from(code / 4) * width).ok_or(Undecodable::Damaged)?;
    let number =
        |bytes: &[u8]| bytes.iter().rev().fold(0, |high, &byte| high << 8 | u64::from(byte));
    let header_len = (type_len + 1 + dimensions.len()) as u64;
    array_of_shape(element, dimensions.chunks(width).map(number), header_len, bytes)
}

/// The code is the type's bits, plus 1 if it is signed or 2 if it is a float.
fn element_of_code(code: u8) -> Result<Element, Undecodable> {
    let element = match (code / 8, code % 8) {
        (4, 2) => Some(Element::Float32),
        (8, 2) => Some(Element::Float64),
        (width, sign @ (0 | 1)) => Dtype::of_width(width.into(), sign == 1).map(Element::Integer),
        _ => None,
    };
    element.ok_or(Undecodable::Unknown)
}

fn element_named(name: &str) -> Result<Element, Undecodable> {
    match name {
        "float32" => Ok(Element::Float32),
        "float64" => Ok(Element::Float64),
        _ => Dtype::named(name).map(Element::Integer).ok_or(Undecodable::Unknown),
    }
}
