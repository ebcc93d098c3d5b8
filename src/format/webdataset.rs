//! WebDataset: a tar in which adjacent members `KEY.FIELD` make a sample. Tokens in NumPy members
//! are read in place. JSON lists, as open_lm writes them, are parsed into the cached index.

use std::io::{BufRead, BufReader, Read};

use flate2::read::MultiGzDecoder;

use super::cached_index::{Contents, IndexWriter, Placement};
use super::kind::Format;
use super::npy;
use super::recogniser::{Hints, Recognised, Recogniser};
use super::tar::{self, Member};
use crate::base::message::first_few;
use crate::base::tokens::Dtype;
use crate::base::{Error, Result};
use crate::storage::{Blob, ReadAt};

pub const RECOGNISER: Recogniser = Recogniser::new(&["tar"], recognise);
/// Only the first can be read, but the others must not be passed over in favour of a mask or tags.
const ARRAYS: [&str; 7] = ["npy", "npz", "pt", "pth", "ten", "pyd", "safetensors"];
const LONGEST_LIST: u64 = 1 << 30;

fn recognise(file: &Blob, _: &Hints) -> Result<Option<Recognised>> {
    Ok(tar::is_tar(file)?.then_some(Recognised::NeedsIndex { write_index, sidecar: None }))
}

fn write_index(file: &Blob, hints: &Hints, writer: &mut IndexWriter<'_>) -> Result<Contents> {
    let (mut field, mut dtype) = (None, None);
    for_each_sample(file, |key, sample| {
        let field = match &field {
            Some(field) => field,
            None => &*field.insert(field_of_tokens(file, hints, sample)?),
        };
        let Some((_, member)) = sample.iter().find(|(name, _)| name == field) else {
            return Err(file.error(format!(
                "sample {key} has no member {key}.{field}, as the first has; write the tar with \
                 each sample's members side by side"
            )));
        };
        let added = match is_npy(field) {
            true => add_array(file, member, &mut dtype, writer),
            false => parse_list(file, member).and_then(|tokens| writer.add_parsed(&tokens)),
        };
        added.map_err(|error| error.context(format!("member {}", member.name)))
    })?;
    let placement = if dtype.is_some() { Placement::Apart } else { Placement::Parsed };
    Ok(Contents {
        field,
        ..Contents::new(Format::Webdataset, dtype.unwrap_or(Dtype::Uint32), placement)
    })
}

/// Passes `each` a key, and its members with their fields.
fn for_each_sample(
    file: &Blob,
    mut each: impl FnMut(&str, &[(String, Member)]) -> Result<()>,
) -> Result<()> {
    let (mut key, mut sample) = (String::new(), Vec::<(String, Member)>::new());
    tar::walk(file, |member| {
        let name = &member.name;
        let base = name.rfind('/').map_or(0, |slash| slash + 1);
        let is_metadata =
            name.split('/').next().is_some_and(|it| it.starts_with("__") && it.ends_with("__"));
        let Some(dot) = name[base..].find('.').filter(|&dot| dot > 0 && !is_metadata) else {
            return Ok(());
        };
        let (its_key, field) = (&name[..base + dot], name[base + dot + 1..].to_lowercase());
        if its_key != key {
            (!sample.is_empty()).then(|| each(&key, &sample)).transpose()?;
            sample.clear();
            its_key.clone_into(&mut key);
        } else if sample.iter().any(|(known, _)| *known == field) {
            return Err(
                file.error(format!("member {name} comes twice; give each sample its own key"))
            );
        }
        sample.push((field, member));
        Ok(())
    })?;
    if sample.is_empty() { Ok(()) } else { each(&key, &sample) }
}

/// `--field tokens` will do for `tokens.npy`. With no field, only one member may hold tokens.
fn field_of_tokens(file: &Blob, hints: &Hints, sample: &[(String, Member)]) -> Result<String> {
    let fields = || sample.iter().map(|(field, _)| field);
    let choices: Vec<_> =
        match hints.field.as_ref().map(|it| it.trim_start_matches('.').to_lowercase()) {
            Some(given) if fields().any(|field| *field == given) => return Ok(given),
            Some(given) => {
                fields().filter(|field| field.starts_with(&format!("{given}."))).collect()
            }
            None if sample.len() == 1 => fields().collect(),
            None => {
                let may_hold_tokens = |(field, member): &&(String, Member)| {
                    ARRAYS.iter().any(|kind| field.split('.').any(|part| part == *kind))
                        || is_list(file, member)
                };
                sample.iter().filter(may_hold_tokens).map(|(field, _)| field).collect()
            }
        };
    if let [only] = choices[..] {
        return Ok(only.clone());
    }
    Err(Error::settings(format!(
        "{}: --field is {}, and the first sample, at {}, has the fields {}; give the one that holds tokens, \
         as NumPy or a JSON list, or give --manifest to get the members as records",
        file.path().display(),
        hints.field.as_deref().unwrap_or("not set"),
        sample[0].1.name,
        first_few(fields())
    )))
}

fn is_npy(field: &str) -> bool {
    field.rsplit('.').next() == Some("npy")
}

fn add_array(
    file: &Blob,
    member: &Member,
    dtype: &mut Option<Dtype>,
    writer: &mut IndexWriter<'_>,
) -> Result<()> {
    let array = npy::read_array(file, member.bytes.clone())?;
    let first = *dtype.get_or_insert(array.dtype);
    if array.dtype != first {
        let problem = format!("holds {}, but the first holds {first}; write one type", array.dtype);
        return Err(file.error(problem));
    }
    let row_bytes = array.row_len * first.width();
    (0..array.rows.unwrap_or(1))
        .try_for_each(|row| writer.add(array.row_len, array.offset + row * row_bytes))
}

fn text_of<'a>(file: &'a Blob, member: &Member) -> impl BufRead + use<'a> {
    let stored = file.stream(member.bytes.clone());
    let text: Box<dyn Read> = match member.name.ends_with(".gz") {
        true => Box::new(MultiGzDecoder::new(stored)),
        false => Box::new(stored),
    };
    BufReader::new(text.take(LONGEST_LIST))
}

/// By how it begins, so that a list with a bad token in it still counts.
fn is_list(file: &Blob, member: &Member) -> bool {
    let mut marks =
        text_of(file, member).bytes().map_while(Result::ok).filter(|it| !it.is_ascii_whitespace());
    marks.next() == Some(b'[') && marks.next().is_some_and(|it| b"[]-0123456789".contains(&it))
}

fn parse_list(file: &Blob, member: &Member) -> Result<Vec<u32>> {
    serde_json::from_reader(text_of(file, member)).map_err(|cause| {
        file.error(format!(
            "{:.200}; expected an uncompressed .npy, or a JSON list of token ids; check --field, or \
             give --manifest to get the members as records",
            cause.to_string()
        ))
    })
}
