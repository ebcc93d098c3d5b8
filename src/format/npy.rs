//! NumPy: a header that gives the type and the shape, then the array. Each row is a document.

use std::ops::Range;

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};

use super::header::Header;
use super::index::Index;
use super::kind::Format;
use super::recogniser::{Hints, Recognised, Recogniser};
use crate::base::Result;
use crate::base::tokens::Dtype;
use crate::storage::{Blob, ReadAt};

pub const RECOGNISER: Recogniser = Recogniser::new(&["npy"], recognise);
const MAGIC: &[u8] = b"\x93NUMPY";
/// Ample for an array of integers. NumPy itself refuses more than 10,000.
const LONGEST_HEADER: u64 = 4096;

pub struct Array {
    pub dtype: Dtype,
    /// Where its first token lies in the file.
    pub offset: u64,
    /// `None` if it has one dimension.
    pub rows: Option<u64>,
    pub row_len: u64,
}

fn recognise(file: &Blob, _: &Hints) -> Result<Option<Recognised>> {
    if file.head(6)? != MAGIC {
        return Ok(None);
    }
    let Array { dtype, offset, rows, row_len } = read_array(file, 0..file.len())?;
    let header = Header { offset, ..Header::bare(Format::Npy, dtype, rows.unwrap_or(1) * row_len) };
    let Some(count) = rows else { return Ok(Some(header.into())) };
    Ok(Some(header.with_index(file.clone(), Index::Rows { count, len: row_len }).into()))
}

/// The array that takes exactly `bytes` of the file.
pub fn read_array(file: &Blob, bytes: Range<u64>) -> Result<Array> {
    let size = bytes.end - bytes.start;
    let mut head = vec![0; size.min(LONGEST_HEADER) as usize];
    file.read_into(bytes.start, &mut head)?;
    let (header, header_len) = parse(&head).map_err(|problem| {
        file.error(format!("cannot read the NumPy header: {problem}; save the array again"))
    })?;
    let refuse = |found: String, fix: &str| {
        file.error(format!("the NumPy array {found}, which cannot be read in place; save it {fix}"))
    };
    let dtype = dtype_of(&header.dtype()).map_err(|found| {
        refuse(format!("is {found} ({})", header.dtype().descr()), "as little-endian integers")
    })?;
    let (rows, row_len) = match *header.shape() {
        [len] => (None, len),
        [rows, len] if header.order() == Order::Fortran && rows.min(len) > 1 => {
            return Err(refuse("is in Fortran order".into(), "after numpy.ascontiguousarray"));
        }
        [rows, len] if len > 0 => (Some(rows), len),
        ref shape => return Err(refuse(format!("has the shape {shape:?}"), "as tokens or rows")),
    };
    let tokens = u128::from(rows.unwrap_or(1)) * u128::from(row_len);
    let described = tokens.saturating_mul(dtype.width().into()).saturating_add(header_len.into());
    if described != size.into() {
        return Err(file.error(format!(
            "has {size} bytes, but its NumPy header describes {described}; it is truncated or \
             damaged, so copy it again"
        )));
    }
    Ok(Array { dtype, offset: bytes.start + header_len, rows, row_len })
}

fn parse(head: &[u8]) -> Result<(NpyHeader, u64), String> {
    // The library allocates what the header claims, recurses into brackets, and multiplies the
    // shape unchecked.
    let is_long = head.get(6).is_some_and(|&major| major > 1) && head.get(10..12) != Some(&[0, 0]);
    let after_length = head.get(10..).unwrap_or_default();
    let text = after_length.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let brackets = text.iter().filter(|byte| b"([{".contains(byte)).count();
    let digits = text.iter().filter(|byte| byte.is_ascii_digit()).count();
    if is_long || brackets > 8 || digits > 19 {
        return Err("it is not that of a plain array".to_owned());
    }
    let mut rest = head;
    let header = NpyHeader::from_reader(&mut rest).map_err(|cause| cause.to_string())?;
    Ok((header, (head.len() - rest.len()) as u64))
}

fn dtype_of(dtype: &DType) -> Result<Dtype, &'static str> {
    let DType::Plain(plain) = dtype else { return Err("of records") };
    let is_signed = match plain.type_char() {
        TypeChar::Int => true,
        TypeChar::Uint => false,
        TypeChar::Float => return Err("of floats"),
        _ => return Err("not of integers"),
    };
    if plain.endianness() == Endianness::Big && plain.size_field() > 1 {
        return Err("big-endian");
    }
    Dtype::of_width(plain.size_field(), is_signed).ok_or("of an unknown width")
}
