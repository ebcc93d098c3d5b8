//! OLMo and Dolma: bare unsigned tokens in `X.npy`, with no NumPy header. `X.csv.gz` has a row for
//! each document, which begins with its start and its end in tokens.

use std::path::{Path, PathBuf};

use super::cached_index::{Contents, IndexWriter, Placement};
use super::kind::Format;
use super::raw;
use super::recogniser::{Hints, Recognised, Recogniser};
use crate::base::text::bad_line;
use crate::base::{Error, Result};
use crate::storage::{Blob, Lookup, ReadAt, open_text, with_suffix, without_suffix};

pub const RECOGNISER: Recogniser = Recogniser { token_file_for, ..Recogniser::new(&[], recognise) };

fn token_file_for(name: &Path, lookup: &Lookup) -> Option<PathBuf> {
    Some(with_suffix(&without_suffix(name, ".csv.gz")?, ".npy")).filter(|file| lookup.is_file(file))
}

fn sidecar_of(file: &Blob) -> Option<PathBuf> {
    Some(with_suffix(&without_suffix(file.path(), ".npy")?, ".csv.gz"))
}

fn recognise(file: &Blob, hints: &Hints) -> Result<Option<Recognised>> {
    let sidecar = sidecar_of(file).filter(|path| hints.lookup.is_taken(path));
    Ok(sidecar.is_some().then_some(Recognised::NeedsIndex { write_index, sidecar }))
}

fn write_index(file: &Blob, hints: &Hints, writer: &mut IndexWriter<'_>) -> Result<Contents> {
    let path = sidecar_of(file).expect("it was recognised");
    let mut rows = csv::ReaderBuilder::new();
    let mut rows = rows.has_headers(false).flexible(true).from_reader(open_text(&path)?);
    let mut row = csv::ByteRecord::new();
    let mut tokens = 0;
    let unreadable = |cause| Error::file(&path, format!("{cause}; copy the file again"));
    while rows.read_byte_record(&mut row).map_err(unreadable)? {
        let number = |column| str::from_utf8(row.get(column)?).ok()?.parse::<u64>().ok();
        let Some(end) = number(1).filter(|&end| number(0) == Some(tokens) && end >= tokens) else {
            let found: Vec<_> = row.iter().take(2).map(String::from_utf8_lossy).collect();
            let problem = format!(
                "found {:.60}; expected a document's start, {tokens}, and its end; copy the file \
                 again",
                found.join(",")
            );
            return Err(bad_line(&path, row.position().map_or(0, |at| at.line()), problem));
        };
        writer.add(end - tokens, 0)?;
        tokens = end;
    }
    let dtype = raw::dtype_by_count(file, tokens, &path, hints.dtype)?;
    Ok(Contents::new(Format::Olmo, dtype, Placement::BackToBack))
}
