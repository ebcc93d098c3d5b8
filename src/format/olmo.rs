//! OLMo and Dolma: bare unsigned tokens in `X.npy`, with no NumPy header. `X.csv.gz` has a row for
//! each document, which begins with its start and its end in tokens. Data for fine-tuning has a
//! [mask](super::mask_files) too.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::cached_index::{Contents, IndexWriter, Placement};
use super::header::Header;
use super::kind::Format;
use super::recogniser::{Hints, Indexing, Recognised, Recogniser};
use super::{npy, raw};
use crate::base::text::bad_line;
use crate::base::{Error, Result};
use crate::storage::{Blob, Lookup, ReadAt, open_text, with_suffix, without_suffix};

pub const RECOGNISER: Recogniser = Recogniser { token_file_for, ..Recogniser::new(&[], recognise) };
/// With any blank lines before it. A row has two numbers, an id and a path.
const LONGEST_CSV_LINE: u64 = 1 << 20;
/// Besides one for each byte of the tokens. Rows cost next to nothing when they are compressed.
const MOST_EMPTY_DOCUMENTS: u64 = 1 << 20;

fn token_file_for(name: &Path, lookup: &Lookup) -> Option<PathBuf> {
    Some(with_suffix(&without_suffix(name, ".csv.gz")?, ".npy")).filter(|file| lookup.is_file(file))
}

fn sidecar_of(file: &Blob) -> Option<PathBuf> {
    Some(with_suffix(&without_suffix(file.path(), ".npy")?, ".csv.gz"))
}

fn recognise(file: &Blob, hints: &Hints) -> Result<Option<Recognised>> {
    let sidecar = sidecar_of(file).filter(|path| hints.lookup.is_taken(path));
    let npy::MasksBeside { applied: mask, unapplied: unapplied_masks } =
        npy::masks_beside(file, hints)?;
    if sidecar.is_some() {
        let indexing = Indexing { sidecar, mask, unapplied_masks, ..Indexing::by(write_index) };
        return Ok(Some(indexing.into()));
    }
    let mut header = match &mask {
        Some(mask) => {
            let dtype = raw::dtype_by_count(file, mask.tokens(), mask.file.path(), hints.dtype)?;
            Header::bare(Format::Olmo, dtype, mask.tokens())
        }
        None if unapplied_masks.is_empty() => return Ok(None),
        None => raw::recognise(file, hints.dtype)?,
    };
    header.mask = mask;
    header.remarks.unapplied_masks = unapplied_masks;
    Ok(Some(header.into()))
}

fn write_index(file: &Blob, hints: &Hints, writer: &mut IndexWriter<'_>) -> Result<Contents> {
    let path = sidecar_of(file).expect("it was recognised");
    let text = open_text(&path)?.take(LONGEST_CSV_LINE);
    let mut rows = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(text);
    let mut row = csv::ByteRecord::new();
    let mut tokens = 0;
    let mut empty_documents = 0;
    loop {
        let line = rows.position().line();
        let bad = |line, problem: String| {
            bad_line(&path, line, format!("{problem}; copy the file again"))
        };
        rows.get_mut().set_limit(LONGEST_CSV_LINE);
        let has_row = rows
            .read_byte_record(&mut row)
            .map_err(|cause| Error::file(&path, format!("{cause}; copy the file again")))?;
        if rows.get_ref().limit() == 0 {
            return Err(bad(
                line,
                format!("the row is over the limit of {} MiB", LONGEST_CSV_LINE >> 20),
            ));
        }
        if !has_row {
            break;
        }

        let line = row.position().map_or(line, csv::Position::line);
        let number = |column| str::from_utf8(row.get(column)?).ok()?.parse::<u64>().ok();
        let Some(end) = number(1).filter(|&end| number(0) == Some(tokens) && end >= tokens) else {
            let found: Vec<_> = row.iter().take(2).map(String::from_utf8_lossy).collect();
            let expected = format!("expected a document's start, {tokens}, and its end");
            return Err(bad(line, format!("found {:.60}; {expected}", found.join(","))));
        };
        empty_documents += u64::from(end == tokens);
        let most = MOST_EMPTY_DOCUMENTS + file.len();
        if empty_documents > most {
            return Err(bad(line, format!("the empty documents are over the limit of {most}")));
        }
        // Beyond the end of the tokens, the rows are only counted for the error.
        if end <= file.len() {
            writer.add(end - tokens, 0)?;
        }
        writer.beat()?;
        tokens = end;
    }
    let dtype = raw::dtype_by_count(file, tokens, &path, hints.dtype)?;
    Ok(Contents::new(Format::Olmo, dtype, Placement::BackToBack))
}
