//! GPT-NeoX's labels for fine-tuning: a second Megatron pair of `int32`, which has the same tokens
//! but for -100 where one is not a target.
//!
//! Those of `P_KEY_document` are `P_KEY_label_document` if they were made by a chat template, and
//! otherwise those of `P_text_document` are `P_label_document`.

use super::header::{Header, Mask, MaskEntry};
use super::remarks::mask_is_applied;
use crate::base::Result;
use crate::base::tokens::Dtype;
use crate::storage::{Access, Blob, Lookup, ReadAt, with_suffix, without_suffix};

/// Gives the `header` of the tokens in `bin` the labels that lie beside them, if any do.
pub fn add_to(header: &mut Header, bin: &Blob, lookup: &Lookup) -> Result<()> {
    if header.dtype != Dtype::Int32 {
        return Ok(());
    }
    let endings = ["_document.bin", "_text_document.bin"];
    let prefixes = endings.into_iter().filter_map(|ending| without_suffix(bin.path(), ending));
    let mut paths = prefixes.map(|prefix| with_suffix(&prefix, "_label_document.bin"));
    let Some(path) = paths.find(|path| lookup.is_taken(path)) else { return Ok(()) };

    let file = Blob::open(&path, Access::Header)?;
    let name = path.file_name().unwrap_or_default().display().to_string();
    // `--json-keys text label` gives the same name to the tokens of another text.
    if !begins_as_labels_of(bin, &file)? {
        header.remarks.unapplied_masks.push(name);
        return Ok(());
    }
    if file.len() != bin.len() {
        return Err(file.wrong_size(bin.path().display(), bin.len().into()));
    }
    let correction = Some(mask_is_applied(name));
    header.mask = Some(Mask { file, offset: 0, entry: MaskEntry::Label, correction });
    Ok(())
}

fn begins_as_labels_of(tokens: &Blob, labels: &Blob) -> Result<bool> {
    const SAMPLE_LEN: u64 = 4096;
    let tokens = tokens.head(SAMPLE_LEN)?;
    let labels = labels.head(SAMPLE_LEN)?;
    let mut pairs = tokens.as_chunks().0.iter().zip(labels.as_chunks().0);
    Ok(pairs.all(|(token, label)| token == label || i32::from_le_bytes(*label) < 0))
}
