//! MosaicML's MDS: the number of samples n, n + 1 offsets (all u32), the schema as JSON, and the
//! samples. A sample is a u32 size for each column whose size varies, and then its columns.

use std::ops::Range;

use serde::Deserialize;

use super::cached_index::{Contents, IndexWriter, Placement};
use super::index::{Array, COPY_AGAIN, Numbers};
use super::kind::Format;
use super::recogniser::{Hints, Recognised, Recogniser};
use crate::base::message::first_few;
use crate::base::tokens::Dtype;
use crate::base::{Error, Result};
use crate::storage::{Blob, ReadAt};

pub const RECOGNISER: Recogniser =
    Recogniser { notes: &["/index.json"], ..Recogniser::new(&["mds"], recognise) };
const LONGEST_SCHEMA: u64 = 1 << 20;

#[derive(Deserialize)]
struct Schema {
    column_names: Vec<String>,
    column_encodings: Vec<String>,
    column_sizes: Vec<Option<u32>>,
}

fn recognise(file: &Blob, _: &Hints) -> Result<Option<Recognised>> {
    let is_mds = read_schema(file)?.is_some();
    if !is_mds && file.path().extension().is_some_and(|suffix| suffix == "mds") {
        return Err(file.error(format!("does not begin as an MDS shard does; {COPY_AGAIN}")));
    }
    Ok(is_mds.then_some(Recognised::NeedsIndex { write_index, sidecar: None }))
}

/// Also gives the table of offsets.
fn read_schema(file: &Blob) -> Result<Option<(Schema, Numbers)>> {
    let [samples, first] = file.words(0)?.unwrap_or_default();
    let offsets = Array { offset: 4, len: samples + 1 };
    let len = first.saturating_sub(offsets.end());
    if !(1..LONGEST_SCHEMA).contains(&len) || first > file.len() {
        return Ok(None);
    }
    let mut json = vec![0; len as usize];
    file.read_into(offsets.end(), &mut json)?;
    let is_even = |it: &Schema| {
        [it.column_encodings.len(), it.column_sizes.len()] == [it.column_names.len(); 2]
    };
    let Some(schema) = serde_json::from_slice(&json).ok().filter(is_even) else { return Ok(None) };
    match Numbers::Narrow(offsets).get(file, samples)? {
        end if end == file.len() => Ok(Some((schema, Numbers::Narrow(offsets)))),
        end => Err(file.wrong_size("its MDS header", end.into())),
    }
}

fn write_index(file: &Blob, hints: &Hints, writer: &mut IndexWriter<'_>) -> Result<Contents> {
    let (schema, offsets) =
        read_schema(file)?.ok_or_else(|| crate::storage::shrank(file.path(), file.len()))?;
    let column = schema.column_of_tokens(hints).map_err(|it| it.context(file.path().display()))?;
    let (name, encoding) = (&schema.column_names[column], &schema.column_encodings[column]);
    // Then a sample's size tells its layout, and a shard of equal samples need not be read at all.
    let size_tells =
        schema.column_sizes.iter().enumerate().all(|(nth, size)| size.is_some() || nth == column);
    let mut last: Option<(u64, Dtype, Range<u64>)> = None;
    for (nth, edges) in offsets.read(file, &(0..offsets.len()))?.windows(2).enumerate() {
        let (start, size) = (edges[0], edges[1].wrapping_sub(edges[0]));
        let damaged =
            || file.error(format!("sample {nth}, at byte {start}, is damaged; {COPY_AGAIN}"));
        if edges[0] > edges[1] || edges[1] > file.len() {
            return Err(damaged());
        }
        if !size_tells || last.as_ref().is_none_or(|last| last.0 != size) {
            let bytes = schema.bytes_of(column, file, start..edges[1])?.ok_or_else(damaged)?;
            let mut head = vec![0; (bytes.end - bytes.start).min(2) as usize];
            file.read_into(bytes.start, &mut head)?;
            let (dtype, skipped) = decode(encoding, &head, hints.dtype).map_err(|error| {
                error.context(format!("{}: column {name}", file.path().display()))
            })?;
            let len = (bytes.end - bytes.start).checked_sub(skipped).ok_or_else(damaged)?;
            if !len.is_multiple_of(dtype.width()) || last.is_some_and(|last| last.1 != dtype) {
                return Err(file.error(format!(
                    "sample {nth} has {len} bytes of {dtype} in column {name}; expected whole tokens \
                     of one type; check --dtype and --field"
                )));
            }
            last = Some((size, dtype, bytes.start + skipped - start..bytes.end - start));
        }
        let (_, dtype, bytes) = last.as_ref().expect("set above");
        writer.add((bytes.end - bytes.start) / dtype.width(), start + bytes.start)?;
    }
    let contents =
        Contents::new(Format::Mds, last.map_or(Dtype::Uint16, |last| last.1), Placement::Apart);
    Ok(Contents { field: Some(name.clone()), ..contents })
}

impl Schema {
    fn column_of_tokens(&self, hints: &Hints) -> Result<usize> {
        let named = |name: &str| self.column_names.iter().position(|it| it == name);
        let is_array = |&column: &usize| {
            let encoding = &self.column_encodings[column];
            encoding.starts_with("ndarray") || encoding == "bytes"
        };
        let arrays: Vec<_> = (0..self.column_names.len()).filter(is_array).collect();
        let column = match (&hints.field, &arrays[..]) {
            (Some(field), _) => named(field),
            (None, &[only]) => Some(only),
            (None, _) => named("tokens").or(named("input_ids")),
        };
        column.filter(is_array).ok_or_else(|| {
            let all = self.column_names.iter().zip(&self.column_encodings);
            Error::settings(format!(
                "--field is {}, and the columns are {}; give one that holds tokens, as ndarray or \
                 bytes",
                hints.field.as_deref().unwrap_or("not set"),
                first_few(all.map(|(name, encoding)| format!("{name} ({encoding})")))
            ))
        })
    }

    /// Where `column` lies in the file, unless the sizes do not add up to the `sample`.
    fn bytes_of(
        &self,
        column: usize,
        file: &Blob,
        sample: Range<u64>,
    ) -> Result<Option<Range<u64>>> {
        let len = self.column_sizes.iter().filter(|size| size.is_none()).count() as u64;
        let varying = Array { offset: sample.start, len };
        if varying.end() > sample.end {
            return Ok(None);
        }
        let mut stored = Numbers::Narrow(varying).read(file, &(0..len))?.into_iter();
        let sizes = self
            .column_sizes
            .iter()
            .filter_map(|size| size.map(u64::from).or_else(|| stored.next()));
        let sizes: Vec<_> = sizes.collect();
        let before = |column: usize| varying.end() + sizes[..column].iter().sum::<u64>();
        Ok((before(sizes.len()) == sample.end).then(|| before(column)..before(column + 1)))
    }
}

/// The type of a column that begins with `head`, and the bytes that come before its tokens. What
/// the encoding leaves open is stored there: a byte for the type, and then the shape.
fn decode(encoding: &str, head: &[u8], given: Option<Dtype>) -> Result<(Dtype, u64)> {
    let byte = |at: usize| u64::from(head.get(at).copied().unwrap_or(0));
    let shape_len = |byte: u64| 1 + ((byte / 4) << (byte % 4));
    let (dtype, skipped) = match encoding.split(':').collect::<Vec<_>>()[..] {
        ["bytes"] => {
            let problem = "bytes do not record their token type; give --dtype, such as int64";
            return given.map(|dtype| (dtype, 0)).ok_or_else(|| Error::settings(problem));
        }
        // The code is the type's bits, plus 1 if it is signed or 2 if it is a float.
        [_] => (
            Dtype::of_width(byte(0) / 8, byte(0) % 8 == 1).filter(|_| byte(0) % 8 < 2),
            1 + shape_len(byte(1)),
        ),
        [_, name] => (Dtype::named(name), shape_len(byte(0))),
        [_, name, ..] => (Dtype::named(name), 0),
        [] => (None, 0),
    };
    let problem = || {
        format!("holds floats or an unknown type ({encoding}); give --field a column of integers")
    };
    dtype.map(|dtype| (dtype, skipped)).ok_or_else(|| Error::new(crate::ErrorKind::File, problem()))
}
