//! Bare tokens with no header or index, as nanoGPT writes them.

use super::{DataFile, Dtype, Header, ReadAt};
use crate::{Error, Result};

pub fn header(file: &DataFile, dtype: Option<Dtype>) -> Result<Header> {
    let Some(dtype) = dtype else {
        return Err(Error::settings(format!(
            "{} does not record its token type, and there is no index {}. If it is a Megatron \
             file, restore the index; if it is raw tokens, give --dtype, such as --dtype uint16",
            file.path.display(),
            file.path.with_extension("idx").display(),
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
    Ok(Header::bare("raw", dtype, file.len() / dtype.width()))
}
