//! WebDataset: a tar in which adjacent members `KEY.FIELD` make a sample. Tokens in NumPy members
//! are read in place. JSON lists, as open_lm writes them, are parsed into the cached index.

use std::collections::HashMap;
use std::ops::ControlFlow;

use super::allowance::{MOST_HELD_IN_WORDS, OVERHEAD};
use super::cached_index::{Contents, IndexWriter, Placement};
use super::kind::Format;
use super::npy;
use super::recogniser::{Hints, Indexing, Recognised, Recogniser};
use super::sample_masks::{MaskField, Role, SampleMasks, is_named_like_mask, role_of};
use super::tar::{self, Member};
use super::values::{Element, JsonList, Values};
use crate::base::message::first_few;
use crate::base::tokens::Dtype;
use crate::base::{Error, Result};
use crate::storage::{Blob, ReadAt};

pub const RECOGNISER: Recogniser = Recogniser::new(&["tar"], recognise);
/// Only the first can be read, but the others must not be passed over in favour of a mask or tags.
const ARRAYS: [&str; 7] = ["npy", "npz", "pt", "pth", "ten", "pyd", "safetensors"];
/// How far into the first sample start-up looks for a mask.
const MEMBERS_LOOKED_AT: usize = 64;

fn recognise(file: &Blob, _: &Hints) -> Result<Option<Recognised>> {
    if !tar::is_tar(file)? {
        return Ok(None);
    }
    Ok(Some(
        Indexing { has_mask_fields: begins_with_mask(file), ..Indexing::by(write_index) }.into(),
    ))
}

/// Whether a member of the first sample is named like a mask.
fn begins_with_mask(file: &Blob) -> bool {
    let mut first_key = None;
    let mut members = 0;
    let mut has_mask = false;
    // Any error comes again when the tar is indexed.
    let _ = tar::walk_until(file, |member| {
        members += 1;
        if let Some((key, field)) = split_name(&member.name) {
            if *first_key.get_or_insert_with(|| key.to_owned()) != key {
                return Ok(ControlFlow::Break(()));
            }
            has_mask |= is_named_like_mask(&name_of(&field)) && !field.ends_with(".cls");
        }
        let is_done = has_mask || members == MEMBERS_LOOKED_AT;
        Ok(if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    });
    has_mask
}

/// A member's key and its field, unless it belongs to no sample.
fn split_name(name: &str) -> Option<(&str, String)> {
    let top = name.split('/').next()?;
    if top.starts_with("__") && top.ends_with("__") {
        return None;
    }
    let base = name.rfind('/').map_or(0, |slash| slash + 1);
    let dot = base + name[base..].find('.').filter(|&dot| dot > 0)?;
    Some((&name[..dot], name[dot + 1..].to_lowercase()))
}

/// What a field is called, without the suffixes that say how it is stored.
fn name_of(field: &str) -> String {
    let field = field.strip_suffix(".gz").unwrap_or(field);
    field.rsplit_once('.').map_or(field, |(name, _)| name).replace('.', "_")
}

#[derive(Default)]
struct Sample {
    key: String,
    /// By field.
    members: HashMap<String, Member>,
}

/// What the first sample has, and so all must.
struct Fields {
    tokens: String,
    masks: Vec<(String, Role)>,
    unapplied_masks: Vec<String>,
}

/// Goes through the samples of one tar.
struct Indexer<'a> {
    file: &'a Blob,
    hints: &'a Hints,
    fields: Option<Fields>,
    /// That of the NumPy members.
    dtype: Option<Dtype>,
    masks: SampleMasks,
}

fn write_index(file: &Blob, hints: &Hints, writer: &mut IndexWriter<'_>) -> Result<Contents> {
    let mut indexer =
        Indexer { file, hints, fields: None, dtype: None, masks: SampleMasks::default() };
    let mut sample = Sample::default();
    tar::walk(file, |member| {
        writer.beat()?;
        let Some((key, field)) = split_name(&member.name) else { return Ok(()) };
        if key != sample.key {
            indexer.add(&sample, writer)?;
            sample = Sample { key: key.to_owned(), members: HashMap::new() };
            writer.allowance.release();
        }
        if !writer.allowance.take(2 * member.name.len() as u64 + OVERHEAD) {
            let problem = format!("the members of sample {key} take over {MOST_HELD_IN_WORDS}");
            return Err(file.error(format!("{problem}; give each sample its own key")));
        }
        if let Some(same) = sample.members.insert(field, member) {
            let problem = format!("member {} comes twice; give each sample its own key", same.name);
            return Err(file.error(problem));
        }
        Ok(())
    })?;
    indexer.add(&sample, writer)?;

    let mut contents = match indexer.dtype {
        Some(dtype) => Contents::new(Format::Webdataset, dtype, Placement::Apart),
        None => Contents::new(Format::Webdataset, Dtype::Uint32, Placement::Parsed),
    };
    contents.remarks = indexer.masks.into_remarks();
    if let Some(fields) = indexer.fields {
        contents.field = Some(fields.tokens);
        contents.remarks.unapplied_masks = fields.unapplied_masks;
    }
    Ok(contents)
}

impl Indexer<'_> {
    fn add(&mut self, sample: &Sample, writer: &mut IndexWriter<'_>) -> Result<()> {
        if sample.members.is_empty() {
            return Ok(());
        }
        let fields = match self.fields.take() {
            Some(fields) => fields,
            None => sample.fields(self.file, self.hints)?,
        };
        let member = sample.member(self.file, &fields.tokens)?;
        let masks = sample.masks(self.file, &fields)?;
        let added = if is_npy(&fields.tokens) {
            self.add_array(member, &masks, writer)
        } else {
            self.add_list(member, masks, writer)
        };
        added.map_err(|error| error.context(format!("member {}", member.name)))?;
        self.fields = Some(fields);
        Ok(())
    }

    /// Each row is a document.
    fn add_array(
        &mut self,
        member: &Member,
        masks: &[MaskField<'_>],
        writer: &mut IndexWriter<'_>,
    ) -> Result<()> {
        let (array, dtype) = npy::read_tokens(self.file, member.bytes.clone())?;
        let first = *self.dtype.get_or_insert(dtype);
        if dtype != first {
            let problem = format!("holds {dtype}, but the first holds {first}; write one type");
            return Err(self.file.error(problem));
        }
        let rows = array.rows.unwrap_or(1);
        let row_bytes = array.row_len * dtype.width();
        for row in 0..rows {
            let start = array.offset + row * row_bytes;
            writer.add(array.row_len, start)?;
            if masks.is_empty() {
                continue;
            }
            let mut masks: Vec<_> = masks.iter().map(|mask| mask.row(row, rows)).collect();
            let tokens = Values::Array(Element::Integer(dtype), start..start + row_bytes);
            writer.add_mask(&self.masks.of_sample(self.file, &tokens, &mut masks)?)?;
        }
        Ok(())
    }

    fn add_list(
        &mut self,
        member: &Member,
        mut masks: Vec<MaskField<'_>>,
        writer: &mut IndexWriter<'_>,
    ) -> Result<()> {
        let list = list_in(member);
        let tokens = list.parse(self.file).map_err(|found| {
            self.file.error(format!(
                "{found}; expected an uncompressed .npy, or a JSON list of token ids; check \
                 --field, or give --manifest to get the members as records"
            ))
        })?;
        writer.add_parsed(&tokens)?;
        drop(tokens);
        if !masks.is_empty() {
            writer.add_mask(&self.masks.of_sample(
                self.file,
                &Values::Json(list),
                &mut masks,
            )?)?;
        }
        Ok(())
    }
}

impl Sample {
    fn fields(&self, file: &Blob, hints: &Hints) -> Result<Fields> {
        let tokens = self.field_of_tokens(file, hints)?;
        let mut masks = Vec::new();
        let mut unapplied_masks = Vec::new();
        for field in self.in_order() {
            if !self.is_mask(file, field, &tokens) {
                continue;
            }
            match role_of(&name_of(field), &name_of(&tokens)) {
                Some(role) => masks.push((field.to_owned(), role)),
                None => unapplied_masks.push(field.to_owned()),
            }
        }
        // The warning shows only the first few.
        unapplied_masks.truncate(MEMBERS_LOOKED_AT);
        Ok(Fields { tokens, masks, unapplied_masks })
    }

    /// `--field tokens` will do for `tokens.npy`.
    fn field_of_tokens(&self, file: &Blob, hints: &Hints) -> Result<String> {
        let mut choices = self.in_order();
        if let Some(given) = &hints.field {
            let given = given.trim_start_matches('.').to_lowercase();
            if self.members.contains_key(&given) {
                return Ok(given);
            }
            let start = format!("{given}.");
            choices.retain(|field| field.starts_with(&start));
        } else if choices.len() > 1 {
            choices.retain(|field| self.may_hold_numbers(file, field));
        }
        if choices.len() > 1 {
            choices.retain(|field| !is_named_like_mask(&name_of(field)));
        }
        if choices.len() > 1 {
            choices.retain(|field| ["tokens", "input_ids"].contains(&name_of(field).as_str()));
        }
        if let [only] = choices[..] {
            return Ok(only.to_owned());
        }
        let fields = self.in_order();
        Err(Error::settings(format!(
            "{}: --field is {}, and the first sample, at {}, has the fields {}; give the one that \
             holds tokens, as NumPy or a JSON list, or give --manifest to get the members as records",
            file.path().display(),
            hints.field.as_deref().unwrap_or("not set"),
            self.members[fields[0]].name,
            first_few(&fields)
        )))
    }

    /// Its fields, as they come in the tar.
    fn in_order(&self) -> Vec<&str> {
        let mut fields: Vec<_> = self.members.keys().map(String::as_str).collect();
        fields.sort_by_cached_key(|field| self.members[*field].bytes.start);
        fields
    }

    fn may_hold_numbers(&self, file: &Blob, field: &str) -> bool {
        field.split('.').any(|part| ARRAYS.contains(&part))
            || list_in(&self.members[field])
                .first_mark(file)
                .is_some_and(|mark| b"[]-0123456789".contains(&mark))
    }

    fn is_mask(&self, file: &Blob, field: &str, tokens: &str) -> bool {
        let is_pickled = field.ends_with(".pkl") || field.ends_with(".pickle");
        let is_of_bools =
            || matches!(list_in(&self.members[field]).first_mark(file), Some(b't' | b'f'));
        field != tokens
            && is_named_like_mask(&name_of(field))
            && (is_pickled || is_of_bools() || self.may_hold_numbers(file, field))
    }

    fn member(&self, file: &Blob, field: &str) -> Result<&Member> {
        let key = &self.key;
        self.members.get(field).ok_or_else(|| {
            file.error(format!(
                "sample {key} has no member {key}.{field}, as the first has; write the tar with \
                 each sample's members side by side"
            ))
        })
    }

    fn masks<'a>(&self, file: &Blob, fields: &'a Fields) -> Result<Vec<MaskField<'a>>> {
        let tokens = name_of(&fields.tokens);
        for (field, member) in &self.members {
            if role_of(&name_of(field), &tokens).is_some()
                && fields.masks.iter().all(|(known, _)| known != field)
                && self.is_mask(file, field, &fields.tokens)
            {
                let problem =
                    format!("member {} is a mask, which the first sample lacks", member.name);
                return Err(file.error(format!("{problem}; give every sample one, or none")));
            }
        }
        let mut masks = Vec::new();
        for (field, role) in &fields.masks {
            let member = self.member(file, field)?;
            let values = if is_npy(field) {
                let array = npy::read_array(file, member.bytes.clone())
                    .map_err(|error| error.context(format!("member {}", member.name)))?;
                Values::Array(array.element, array.offset..member.bytes.end)
            } else {
                Values::Json(list_in(member))
            };
            masks.push(MaskField { name: field, role: *role, values });
        }
        Ok(masks)
    }
}

fn is_npy(field: &str) -> bool {
    field.rsplit('.').next() == Some("npy")
}

fn list_in(member: &Member) -> JsonList {
    JsonList { bytes: member.bytes.clone(), is_gzipped: member.name.ends_with(".gz") }
}
