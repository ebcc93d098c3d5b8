//! datatrove and nanotron: bare unsigned tokens in `X.ds`, with up to three files beside it.
//!
//! `X.ds.index` has each document's end in tokens (u64), `X.ds.loss` a byte for each token, and
//! `X.ds.metadata` the lines `TOKENIZER|WIDTH` and the number of tokens.

use std::path::{Path, PathBuf};

use super::header::{Header, Mask, MaskEntry};
use super::index::{Array, COPY_AGAIN, Ends, Index};
use super::kind::Format;
use super::likely_dtype::{SAMPLE_LEN, likely_dtype};
use super::raw;
use super::recogniser::{Hints, Recognised, Recogniser};
use crate::base::Result;
use crate::base::text::bad_line;
use crate::base::tokens::Dtype;
use crate::storage::{Access, Blob, Lookup, ReadAt, with_suffix, without_suffix};

pub const RECOGNISER: Recogniser =
    Recogniser { token_file_for, notes: &[".ds.metadata"], ..Recogniser::new(&["ds"], recognise) };

fn token_file_for(name: &Path, lookup: &Lookup) -> Option<PathBuf> {
    let companions = [".ds.index", ".ds.loss", ".ds.metadata"];
    let prefix = companions.into_iter().find_map(|suffix| without_suffix(name, suffix));
    let prefix = prefix.or_else(|| (!lookup.exists(name)).then(|| name.to_owned()))?;
    Some(with_suffix(&prefix, ".ds")).filter(|file| lookup.is_file(file))
}

fn recognise(file: &Blob, hints: &Hints) -> Result<Option<Recognised>> {
    if without_suffix(file.path(), ".ds").is_none() {
        return Ok(None);
    }
    let beside =
        |suffix| hints.lookup.open_if_there(&with_suffix(file.path(), suffix), Access::Header);
    let index = beside(".index")?.map(read_index).transpose()?;
    let recorded = match beside(".metadata")? {
        Some(metadata) => dtype_in(&metadata, file)?,
        None => None,
    };
    let dtype = match (&index, recorded) {
        (Some((index, ends)), None) => {
            raw::dtype_by_count(file, ends.tokens, index.path(), hints.dtype)?
        }
        _ => raw::header(file, recorded.or(hints.dtype))?.dtype,
    };

    let mut header = Header::bare(Format::Datatrove, dtype, file.len() / dtype.width());
    if index.is_none() && recorded.is_none() {
        header.remarks.likely_dtype = likely_dtype(&file.head(SAMPLE_LEN)?, file.len(), dtype);
    }
    if let Some((index, ends)) = index {
        if ends.tokens != header.tokens {
            let described = u128::from(ends.tokens) * u128::from(dtype.width());
            return Err(file.wrong_size(index.path().display(), described));
        }
        header = header.with_index(index, Index::Ends(ends));
    }
    header.mask = beside(".loss")?.map(|file| Mask {
        file,
        offset: 0,
        entry: MaskEntry::Byte,
        correction: None,
    });
    Ok(Some(header.into()))
}

fn read_index(file: Blob) -> Result<(Blob, Ends)> {
    if !file.len().is_multiple_of(8) {
        let problem = format!("has {} bytes; expected 8 for each document", file.len());
        return Err(file.error(format!("{problem}; {COPY_AGAIN}")));
    }
    let ends = Array { offset: 0, len: file.len() / 8 };
    let tokens = ends.len.checked_sub(1).map_or(Ok(0), |last| ends.get(&file, last))?;
    Ok((file, Ends::in_tokens(ends, tokens as u64)))
}

/// The type that the metadata gives, if any. The count there must fit the `tokens`.
fn dtype_in(metadata: &Blob, tokens: &Blob) -> Result<Option<Dtype>> {
    const LONGEST: u64 = 64 << 10;
    let path = metadata.path();
    let text = String::from_utf8(metadata.head(LONGEST)?);
    let Some(text) = text.ok().filter(|_| metadata.len() <= LONGEST) else {
        return Err(metadata.error(format!("expected three short lines of text; {COPY_AGAIN}")));
    };
    let mut lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    let Some((number, line)) = lines.next() else { return Ok(None) };
    let Some((_, width)) = line.rsplit_once('|') else { return Ok(None) };
    let dtype = width.trim().parse().ok().and_then(|width| Dtype::of_width(width, false));
    let problem = || format!("found the token width {width:.20}; expected 2 or 4; correct it");
    let dtype = dtype.ok_or_else(|| bad_line(path, number, problem()))?;

    let count = lines.next().and_then(|(_, line)| line.trim().parse::<u64>().ok());
    match count.map(|count| u128::from(count) * u128::from(dtype.width())) {
        Some(bytes) if bytes != tokens.len().into() => {
            Err(tokens.wrong_size(path.display(), bytes))
        }
        _ => Ok(Some(dtype)),
    }
}
