//! Bare tokens with no header or index, as nanoGPT writes them.

use std::path::Path;

use super::foreign;
use super::header::Header;
use super::kind::Format;
use super::likely_dtype::{SAMPLE_LEN, likely_dtype};
use crate::base::tokens::Dtype;
use crate::base::{Error, Result};
use crate::storage::{Blob, ReadAt, has_extension};

pub const EXTENSIONS: &[&str] = &["raw", "tokens", "u16", "u32"];

/// For a file that no format has claimed.
pub fn recognise(file: &Blob, dtype: Option<Dtype>) -> Result<Header> {
    let head = file.head(SAMPLE_LEN)?;
    foreign::refuse(file, &head)?;
    let mut header = header(file, dtype)?;
    header.remarks.likely_dtype = likely_dtype(&head, file.len(), header.dtype);
    Ok(header)
}

pub fn header(file: &Blob, dtype: Option<Dtype>) -> Result<Header> {
    let Some(dtype) = dtype else {
        let index = if has_extension(file.path(), "bin") {
            file.path().with_extension("idx").display().to_string()
        } else {
            "beside it".to_owned()
        };
        return Err(Error::settings(format!(
            "{} does not record its token type, and there is no index {index}. If it had one, \
             restore it; if it is raw tokens, give --dtype, such as --dtype uint16",
            file.path().display(),
        )));
    };
    if !file.len().is_multiple_of(dtype.width()) {
        return Err(file.error(format!(
            "{} bytes is not a whole number of {}-byte {dtype} tokens; the file is truncated, or \
             --dtype is wrong",
            file.len(),
            dtype.width(),
        )));
    }
    Ok(Header::bare(Format::Raw, dtype, file.len() / dtype.width()))
}

/// The unsigned type in which as many `tokens` as the `index` has fill the file. A file cut in half
/// would pass for one of narrower tokens, so a `given` type is a check, and one byte needs it.
pub fn dtype_by_count(
    file: &Blob,
    tokens: u64,
    index: &Path,
    given: Option<Dtype>,
) -> Result<Dtype> {
    let choices = match given {
        Some(dtype) => vec![dtype],
        None => vec![Dtype::Uint16, Dtype::Uint32, Dtype::Uint64],
    };
    let fits = |dtype: &Dtype| tokens.checked_mul(dtype.width()) == Some(file.len());
    choices.into_iter().find(fits).ok_or_else(|| {
        file.error(format!(
            "has {} bytes, but {} describes {tokens} tokens of {}; check --dtype, or copy both \
             files again",
            file.len(),
            index.display(),
            given.map_or("2, 4 or 8 bytes".to_owned(), |dtype| dtype.to_string()),
        ))
    })
}
