//! What MDS and litdata have in common. A shard is the number of samples n, n + 1 offsets (all
//! u32), and the samples. A sample is a u32 size for each column whose size varies, and then its
//! columns.

use std::io::Read;
use std::ops::Range;

use super::cached_index::{Contents, IndexWriter, Placement, cannot_unpack};
use super::index::{Array, COPY_AGAIN, Numbers};
use super::kind::Format;
use super::likely_dtype::{SAMPLE_LEN, likely_dtype};
use super::recogniser::Hints;
use super::sample_masks::{MaskField, Role, SampleMasks, is_named_like_mask, role_of};
use super::values::{Element, Values};
use crate::base::message::first_few;
use crate::base::tokens::Dtype;
use crate::base::{Error, Result};
use crate::storage::{Blob, ReadAt};

const OFFSETS_PER_READ: u64 = 1 << 16;
/// Room for a type and a shape, in front of an array.
const LONGEST_ARRAY_HEADER: u64 = 512;

pub struct Table {
    pub format: Format,
    pub columns: Vec<Column>,
    pub samples: Samples,
    pub decode: Decode,
}

/// From a column's encoding, its first bytes and all its bytes, where its numbers lie.
type Decode = fn(&str, &[u8], Range<u64>) -> Result<Values, Undecodable>;

pub enum Undecodable {
    /// It is in no encoding or type that can be read.
    Unknown,
    /// Its shape does not fit its size.
    Damaged,
}

pub struct Column {
    pub name: String,
    pub encoding: String,
    pub size: Size,
    pub holds: Holds,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Size {
    Fixed(u32),
    /// In front of each sample.
    Stored,
    /// It is the only column, and is all of the sample.
    Whole,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holds {
    Array,
    /// One number or string, such as a class.
    Scalar,
    Other,
}

pub enum Samples {
    AtOffsets(Array<4>),
    /// So many, from the first byte of the file to the last.
    BackToBack(u64),
}

/// Where the tokens of a sample lie, counted from its start.
#[derive(Clone)]
struct Layout {
    sample_len: u64,
    dtype: Dtype,
    tokens: Range<u64>,
}

impl Table {
    /// Whether it has a column that 0.1.0 passed over, but that is now applied or warned of.
    pub fn has_masks(&self, hints: &Hints) -> bool {
        self.column_of_tokens(hints).is_ok_and(|tokens| self.named_like_masks(tokens).count() > 0)
    }

    pub fn write_index(
        &self,
        file: &Blob,
        hints: &Hints,
        writer: &mut IndexWriter<'_>,
    ) -> Result<Contents> {
        let column =
            self.column_of_tokens(hints).map_err(|error| error.context(file.path().display()))?;
        let name = &self.columns[column].name;
        let mut mask_columns = Vec::new();
        let mut unapplied_masks = Vec::new();
        for other in self.named_like_masks(column) {
            match role_of(&self.columns[other].name, name) {
                Some(role) => mask_columns.push((other, role)),
                None => unapplied_masks.push(self.columns[other].name.clone()),
            }
        }
        // Then a sample's size tells its layout, and a shard of equal samples need not be read.
        let is_fixed = |(nth, other): (usize, &Column)| other.size != Size::Stored || nth == column;
        let size_tells = self.columns.iter().enumerate().all(is_fixed);

        let mut last: Option<Layout> = None;
        let mut masks = SampleMasks::default();
        let mut first_tokens = FirstTokens::default();
        self.for_each_sample(file, |sample| {
            let sample_len = sample.bytes.end - sample.bytes.start;
            let layout = match last.take() {
                Some(last) if size_tells && last.sample_len == sample_len => last,
                last => sample.layout(column, hints.dtype, last.map(|last| last.dtype))?,
            };
            let start = sample.bytes.start;
            let bytes = start + layout.tokens.start..start + layout.tokens.end;
            writer.add((bytes.end - bytes.start) / layout.dtype.width(), bytes.start)?;
            if self.columns[column].encoding == "bytes" {
                first_tokens.add(file, &bytes)?;
            }
            if !mask_columns.is_empty() {
                let tokens = Values::Array(Element::Integer(layout.dtype), bytes);
                let mask = masks.of_sample(file, &tokens, &mut sample.masks(&mask_columns)?);
                writer.add_mask(
                    &mask.map_err(|error| error.context(format!("sample {}", sample.number)))?,
                )?;
            }
            last = Some(layout);
            Ok(())
        })?;

        let dtype = last.map_or(Dtype::Uint16, |last| last.dtype);
        let mut contents = Contents::new(self.format, dtype, Placement::Apart);
        contents.field = Some(name.clone()).filter(|name| !name.is_empty());
        contents.remarks = masks.into_remarks();
        if self.format == Format::Litdata {
            // 0.1.0 refused such chunks, so there is nothing to correct.
            contents.remarks.correction = None;
        }
        contents.remarks.unapplied_masks = unapplied_masks;
        contents.remarks.likely_dtype = likely_dtype(&first_tokens.bytes, first_tokens.lens, dtype);
        Ok(contents)
    }

    fn column_of_tokens(&self, hints: &Hints) -> Result<usize> {
        let named = |name: &str| self.columns.iter().position(|column| column.name == name);
        let is_array = |&column: &usize| self.columns[column].holds == Holds::Array;
        let mut arrays: Vec<_> = (0..self.columns.len()).filter(is_array).collect();
        if arrays.len() > 1 {
            arrays.retain(|&column| !is_named_like_mask(&self.columns[column].name));
        }
        let column = match (&hints.field, &arrays[..]) {
            // An item that is a bare array has no fields, so `--field` is for other shards.
            (_, &[only]) if self.columns[only].name.is_empty() => Some(only),
            (Some(field), _) => named(field),
            (None, &[only]) => Some(only),
            (None, _) => named("tokens").or(named("input_ids")),
        };
        column.filter(is_array).ok_or_else(|| {
            let described = |column: &Column| format!("{} ({})", column.name, column.encoding);
            let arrays = if self.format == Format::Mds { "ndarray or bytes" } else { "an array" };
            Error::settings(format!(
                "--field is {}, and the columns are {}; give one that holds tokens, as {arrays}",
                hints.field.as_deref().unwrap_or("not set"),
                first_few(self.columns.iter().map(described))
            ))
        })
    }

    fn named_like_masks(&self, tokens: usize) -> impl Iterator<Item = usize> {
        (0..self.columns.len()).filter(move |&nth| {
            let column = &self.columns[nth];
            nth != tokens && column.holds != Holds::Scalar && is_named_like_mask(&column.name)
        })
    }

    fn for_each_sample(
        &self,
        file: &Blob,
        mut each: impl FnMut(&Sample<'_>) -> Result<()>,
    ) -> Result<()> {
        match self.samples {
            Samples::AtOffsets(offsets) => {
                for first in (0..offsets.len - 1).step_by(OFFSETS_PER_READ as usize) {
                    let entries = first..offsets.len.min(first + OFFSETS_PER_READ + 1);
                    let edges = Numbers::Narrow(offsets).read(file, &entries)?;
                    for (number, edges) in entries.zip(edges.windows(2)) {
                        let sample =
                            Sample { table: self, file, number, bytes: edges[0]..edges[1] };
                        if edges[0] < offsets.end() || edges[0] > edges[1] || edges[1] > file.len()
                        {
                            return Err(sample.damaged());
                        }
                        each(&sample)?;
                    }
                }
            }
            Samples::BackToBack(count) => {
                let mut start = 0;
                for number in 0..count {
                    let mut sample = Sample { table: self, file, number, bytes: start..file.len() };
                    start = sample.column_edges()?[self.columns.len()];
                    sample.bytes.end = start;
                    each(&sample)?;
                }
                if start != file.len() {
                    return Err(file.wrong_size("its header", start.into()));
                }
            }
        }
        Ok(())
    }
}

struct Sample<'a> {
    table: &'a Table,
    file: &'a Blob,
    number: u64,
    bytes: Range<u64>,
}

impl<'a> Sample<'a> {
    /// Its tokens are in `column`, and must have the type of those of the sample `before`.
    fn layout(&self, column: usize, given: Option<Dtype>, before: Option<Dtype>) -> Result<Layout> {
        let Column { name, encoding, .. } = &self.table.columns[column];
        let (dtype, bytes) = match (self.values(column)?, given) {
            (Some(Values::Array(Element::Integer(dtype), bytes)), _) => (dtype, bytes),
            (Some(Values::Untyped(bytes)), Some(dtype)) => (dtype, bytes),
            (Some(Values::Untyped(_)), None) => {
                let problem = "bytes do not record their token type; give --dtype, such as int64";
                let place = format!("{}: column {name}", self.file.path().display());
                return Err(Error::settings(problem).context(place));
            }
            _ => {
                return Err(self.file.error(format!(
                    "column {name}: holds floats or an unknown type ({encoding}); give --field a \
                     column of integers"
                )));
            }
        };
        let len = bytes.end - bytes.start;
        if !len.is_multiple_of(dtype.width()) || before.is_some_and(|before| before != dtype) {
            return Err(self.file.error(format!(
                "sample {} has {len} bytes of {dtype} in column {name}; expected whole tokens of \
                 one type; check --dtype and --field",
                self.number
            )));
        }
        let Range { start, end } = self.bytes;
        Ok(Layout {
            sample_len: end - start,
            dtype,
            tokens: bytes.start - start..bytes.end - start,
        })
    }

    fn masks(&self, columns: &[(usize, Role)]) -> Result<Vec<MaskField<'a>>> {
        let mut fields = Vec::new();
        for &(column, role) in columns {
            let Column { name, encoding, .. } = &self.table.columns[column];
            let values = self.values(column)?.ok_or_else(|| {
                self.file.error(format!(
                    "column {name} is a mask, but cannot be read as {encoding}; write it as an \
                     array of integers"
                ))
            })?;
            fields.push(MaskField { name, role, values });
        }
        Ok(fields)
    }

    /// `None` if `column` is in no encoding that can be read.
    fn values(&self, column: usize) -> Result<Option<Values>> {
        let edges = self.column_edges()?;
        if edges[edges.len() - 1] != self.bytes.end {
            return Err(self.damaged());
        }
        let bytes = edges[column]..edges[column + 1];
        let mut head = vec![0; (bytes.end - bytes.start).min(LONGEST_ARRAY_HEADER) as usize];
        self.file.read_into(bytes.start, &mut head)?;
        match (self.table.decode)(&self.table.columns[column].encoding, &head, bytes) {
            Ok(values) => Ok(Some(values)),
            Err(Undecodable::Unknown) => Ok(None),
            Err(Undecodable::Damaged) => Err(self.damaged()),
        }
    }

    /// Where each column begins in the file, and where the last ends.
    fn column_edges(&self) -> Result<Vec<u64>> {
        let columns = &self.table.columns;
        let len = columns.iter().filter(|column| column.size == Size::Stored).count() as u64;
        let sizes = Array { offset: self.bytes.start, len };
        if sizes.end() > self.bytes.end {
            return Err(self.damaged());
        }
        let mut stored = Numbers::Narrow(sizes).read(self.file, &(0..len))?.into_iter();
        let mut end = sizes.end();
        let mut edges = vec![end];
        for column in columns {
            end += match column.size {
                Size::Fixed(size) => size.into(),
                Size::Stored => stored.next().expect("they were counted"),
                Size::Whole => self.bytes.end - self.bytes.start,
            };
            edges.push(end);
        }
        if end > self.bytes.end {
            return Err(self.damaged());
        }
        Ok(edges)
    }

    fn damaged(&self) -> Error {
        let place = format!("sample {}, at byte {}", self.number, self.bytes.start);
        self.file.error(format!("{place}, is damaged; {COPY_AGAIN}"))
    }
}

/// The first tokens of a column that does not record its type, to check `--dtype` against.
#[derive(Default)]
struct FirstTokens {
    bytes: Vec<u8>,
    /// The bits of all the samples' sizes, so that a width divides this if it divides each.
    lens: u64,
}

impl FirstTokens {
    fn add(&mut self, file: &Blob, bytes: &Range<u64>) -> Result<()> {
        let len = bytes.end - bytes.start;
        self.lens |= len;
        let known = self.bytes.len();
        self.bytes.resize(SAMPLE_LEN.min(known as u64 + len) as usize, 0);
        file.read_into(bytes.start, &mut self.bytes[known..])
    }
}

/// The elements that follow a header of `header_len` in a column's `bytes`, if they fit the `shape`.
pub fn array_of_shape(
    element: Element,
    shape: impl IntoIterator<Item = u64>,
    header_len: u64,
    bytes: Range<u64>,
) -> Result<Values, Undecodable> {
    let len = shape.into_iter().try_fold(element.width(), u64::checked_mul);
    let start = bytes.start + header_len;
    if len.is_none() || len != bytes.end.checked_sub(start) {
        return Err(Undecodable::Damaged);
    }
    Ok(Values::Array(element, start..bytes.end))
}

/// Unpacks the whole shard that is in `packed` into the cached index. Its offsets say where it
/// ends, and no more than that is ever written.
pub fn unpack(packed: &Blob, mut shard: impl Read, writer: &mut IndexWriter<'_>) -> Result<()> {
    let unreadable = |cause| cannot_unpack(packed, cause);
    let misshapen = || packed.error(format!("does not unpack to one whole shard; {COPY_AGAIN}"));
    let mut word = [0; 4];

    shard.read_exact(&mut word).map_err(unreadable)?;
    let offsets = Array::<4> { offset: 4, len: u64::from(u32::from_le_bytes(word)) + 1 };
    if offsets.end() > u32::MAX.into() {
        return Err(misshapen());
    }
    writer.unpack(packed, &word[..])?;
    writer.unpack(packed, shard.by_ref().take(4 * (offsets.len - 1)))?;

    shard.read_exact(&mut word).map_err(unreadable)?;
    writer.unpack(packed, &word[..])?;
    let rest =
        u64::from(u32::from_le_bytes(word)).checked_sub(offsets.end()).ok_or_else(misshapen)?;
    if writer.unpack(packed, shard.take(rest + 1))? != rest {
        return Err(misshapen());
    }
    Ok(())
}
