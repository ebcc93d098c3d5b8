//! datatrove and nanotron: bare unsigned tokens in `X.ds`, with up to three files beside it.
//!
//! `X.ds.index` has each document's end in tokens (u64), `X.ds.loss` a byte for each token, and
//! `X.ds.metadata` the lines `TOKENIZER|WIDTH` and the number of tokens.

use std::path::{Path, PathBuf};

use super::header::Header;
use super::index::{Array, COPY_AGAIN, Ends, Index};
use super::kind::Format;
use super::raw;
use super::recogniser::{Hints, Recognised, Recogniser};
use crate::base::Result;
use crate::base::text::bad_line;
use crate::base::tokens::Dtype;
use crate::storage::{Access, Blob, Lines, Lookup, ReadAt, with_suffix, without_suffix};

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
        Some(metadata) => dtype_in(metadata.path(), file)?,
        None => None,
    };
    let dtype = match (&index, recorded) {
        (Some((index, ends)), None) => {
            raw::dtype_by_count(file, ends.tokens, index.path(), hints.dtype)?
        }
        _ => raw::header(file, recorded.or(hints.dtype))?.dtype,
    };

    let mut header = Header::bare(Format::Datatrove, dtype, file.len() / dtype.width());
    if let Some((index, ends)) = index {
        if ends.tokens != header.tokens {
            let described = u128::from(ends.tokens) * u128::from(dtype.width());
            return Err(file.wrong_size(index.path().display(), described));
        }
        header = header.with_index(index, Index::Ends(ends));
    }
    header.mask = beside(".loss")?;
    match header.mask.as_ref().filter(|mask| mask.len() != header.tokens) {
        Some(mask) => Err(mask.wrong_size(file.path().display(), header.tokens.into())),
        None => Ok(Some(header.into())),
    }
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
fn dtype_in(metadata: &Path, tokens: &Blob) -> Result<Option<Dtype>> {
    let mut lines = Lines::open(metadata)?;
    let Some((line, text)) = lines.next()? else { return Ok(None) };
    let Some((_, width)) = text.rsplit_once('|') else { return Ok(None) };
    let dtype = width.trim().parse().ok().and_then(|width| Dtype::of_width(width, false));
    let problem = || format!("found the token width {width:.20}; expected 2 or 4; correct it");
    let dtype = dtype.ok_or_else(|| bad_line(metadata, line, problem()))?;
    let count = lines.next()?.and_then(|(_, line)| line.trim().parse::<u64>().ok());
    match count.map(|count| u128::from(count) * u128::from(dtype.width())) {
        Some(bytes) if bytes != tokens.len().into() => {
            Err(tokens.wrong_size(metadata.display(), bytes))
        }
        _ => Ok(Some(dtype)),
    }
}
