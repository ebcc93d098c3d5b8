//! NumPy: a header that gives the type and the shape, then the array. Each row is a document.

use std::ops::Range;

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};

use super::header::{Header, Mask, MaskEntry};
use super::index::Index;
use super::kind::Format;
use super::recogniser::{Hints, Recognised, Recogniser};
use super::remarks::mask_is_applied;
use super::values::Element;
use crate::base::tokens::Dtype;
use crate::base::{Error, Result};
use crate::storage::{Access, Blob, ReadAt, has_extension};

pub const RECOGNISER: Recogniser = Recogniser::new(&["npy"], recognise);
const MAGIC: &[u8] = b"\x93NUMPY";
/// Ample for an array of integers. NumPy itself refuses more than 10,000.
const LONGEST_HEADER: u64 = 4096;

pub struct Array {
    pub element: Element,
    /// The type as NumPy writes it.
    descr: String,
    /// Where its first element lies in the file.
    pub offset: u64,
    /// `None` if it has one dimension.
    pub rows: Option<u64>,
    pub row_len: u64,
}

fn recognise(file: &Blob, hints: &Hints) -> Result<Option<Recognised>> {
    if file.head(6)? != MAGIC {
        return Ok(None);
    }
    let (array, dtype) = read_tokens(file, 0..file.len())?;
    let mut header = Header::bare(Format::Npy, dtype, array.rows.unwrap_or(1) * array.row_len);
    header.offset = array.offset;
    if let Some(count) = array.rows {
        header = header.with_index(file.clone(), Index::Rows { count, len: array.row_len });
    }
    let masks = masks_beside(file, hints)?;
    header.mask = masks.applied;
    header.remarks.unapplied_masks = masks.unapplied;
    Ok(Some(header.into()))
}

#[derive(Default)]
pub struct MasksBeside {
    pub applied: Option<Mask>,
    pub unapplied: Vec<String>,
}

/// The masks that lie beside the file of `tokens`, with a NumPy header or bare.
pub fn masks_beside(tokens: &Blob, hints: &Hints) -> Result<MasksBeside> {
    let mut masks = MasksBeside::default();
    if !has_extension(tokens.path(), "npy") {
        return Ok(masks);
    }
    for found in hints.mask_files_beside(tokens.path()).for_tokens(tokens.path()) {
        let name = found.path.file_name().unwrap_or_default().display().to_string();
        if !found.can_be_applied {
            masks.unapplied.push(name);
            continue;
        }
        if let Some(other) = &masks.applied {
            let problem = format!("has two masks, {} and {name}", other.file.path().display());
            return Err(tokens.error(format!("{problem}; move one of them away")));
        }
        let file = Blob::open(&found.path, Access::Header)?;
        let offset = offset_of_mask(&file)?;
        let correction = Some(mask_is_applied(name));
        masks.applied = Some(Mask { file, offset, entry: MaskEntry::Byte, correction });
    }
    Ok(masks)
}

fn offset_of_mask(file: &Blob) -> Result<u64> {
    if file.head(6)? != MAGIC {
        return Ok(0);
    }
    let array = read_array(file, 0..file.len())?;
    if array.element.width() != 1 {
        return Err(not_in_place(file, format!("is a mask of {}", array.descr), "as bool"));
    }
    Ok(array.offset)
}

/// As [`read_array`], for one that must hold integers.
pub fn read_tokens(file: &Blob, bytes: Range<u64>) -> Result<(Array, Dtype)> {
    let array = read_array(file, bytes)?;
    let found = match array.element {
        _ if array.descr.contains("b1") => "not of integers",
        Element::Integer(dtype) => return Ok((array, dtype)),
        Element::Float32 | Element::Float64 => "of floats",
    };
    Err(not_in_place(file, format!("is {found} ({})", array.descr), "as little-endian integers"))
}

fn not_in_place(file: &Blob, found: String, fix: &str) -> Error {
    file.error(format!("the NumPy array {found}, which cannot be read in place; save it {fix}"))
}

/// The array that takes exactly `bytes` of the file.
pub fn read_array(file: &Blob, bytes: Range<u64>) -> Result<Array> {
    let size = bytes.end - bytes.start;
    let mut head = vec![0; size.min(LONGEST_HEADER) as usize];
    file.read_into(bytes.start, &mut head)?;
    let (header, header_len) = parse(&head).map_err(|problem| {
        file.error(format!("cannot read the NumPy header: {problem}; save the array again"))
    })?;
    let refuse = |found: String, fix: &str| not_in_place(file, found, fix);
    let descr = header.dtype().descr();
    let element = element_of(&header.dtype())
        .map_err(|found| refuse(format!("is {found} ({descr})"), "as little-endian integers"))?;
    let (rows, row_len) = match *header.shape() {
        [len] => (None, len),
        [rows, len] if header.order() == Order::Fortran && rows.min(len) > 1 => {
            return Err(refuse("is in Fortran order".into(), "after numpy.ascontiguousarray"));
        }
        [rows, len] if len > 0 => (Some(rows), len),
        ref shape => return Err(refuse(format!("has the shape {shape:?}"), "as tokens or rows")),
    };
    let tokens = u128::from(rows.unwrap_or(1)) * u128::from(row_len);
    let described = tokens.saturating_mul(element.width().into()).saturating_add(header_len.into());
    if described != size.into() {
        return Err(file.error(format!(
            "has {size} bytes, but its NumPy header describes {described}; it is truncated or \
             damaged, so copy it again"
        )));
    }
    Ok(Array { element, descr, offset: bytes.start + header_len, rows, row_len })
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

fn element_of(dtype: &DType) -> Result<Element, &'static str> {
    let DType::Plain(plain) = dtype else { return Err("of records") };
    let width = plain.size_field();
    let integer = |is_signed| Dtype::of_width(width, is_signed).ok_or("of an unknown width");
    let element = match (plain.type_char(), width) {
        (TypeChar::Int, _) => Element::Integer(integer(true)?),
        (TypeChar::Uint | TypeChar::Bool, _) => Element::Integer(integer(false)?),
        (TypeChar::Float, 4) => Element::Float32,
        (TypeChar::Float, 8) => Element::Float64,
        (TypeChar::Float, _) => return Err("of floats"),
        _ => return Err("not of integers"),
    };
    if plain.endianness() == Endianness::Big && width > 1 {
        return Err("big-endian");
    }
    Ok(element)
}
