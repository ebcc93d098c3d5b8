//! Which of a folder's `.npy` files are masks of which.
//!
//! open-instruct writes `labels_mask_part_0000.npy` beside `token_ids_part_0000.npy`, OLMo writes
//! `label_mask.npy` beside `input_ids.npy`, and their users vary that. So two files belong together
//! if their names are the same but for the words that say what each holds.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use crate::storage::{Lookup, has_extension};

#[derive(Default)]
pub struct MaskFiles {
    /// By the words that they share with their tokens.
    by_key: HashMap<Vec<String>, Vec<MaskFile>>,
    /// A few of the label masks whose names fit no file of tokens.
    strays: Vec<MaskFile>,
}

#[derive(Clone)]
pub struct MaskFile {
    pub path: PathBuf,
    /// False for labels, and for masks of other kinds.
    pub can_be_applied: bool,
}

#[derive(PartialEq)]
enum Holds {
    Tokens,
    LabelMask,
    OtherMask,
}

impl MaskFiles {
    pub fn of(folder: &Path, lookup: &Lookup) -> Self {
        // A folder that may be entered but not listed can still have its shards named.
        let entries = lookup.list(folder).unwrap_or_default();
        let mut paths: Vec<_> = entries.into_iter().map(|entry| entry.name).collect();
        paths.retain(|path| has_extension(path, "npy") && !is_hidden(path));
        paths.sort();

        let mut masks = Self::default();
        let mut keys_of_tokens = HashSet::new();
        for path in paths {
            let (holds, key) = read_name(&path);
            if holds == Holds::Tokens {
                keys_of_tokens.insert(key);
            } else {
                let mask = MaskFile { path, can_be_applied: holds == Holds::LabelMask };
                masks.by_key.entry(key).or_default().push(mask);
            }
        }
        let unpaired = masks.by_key.iter().filter(|(key, _)| !keys_of_tokens.contains(*key));
        let strays = unpaired.flat_map(|(_, masks)| masks).filter(|mask| mask.can_be_applied);
        masks.strays =
            strays.map(|mask| MaskFile { can_be_applied: false, ..mask.clone() }).collect();
        masks.strays.sort_by(|one, other| one.path.cmp(&other.path));
        masks.strays.truncate(4);
        masks
    }

    /// Those of the file `tokens`; or, if it has none, those that may have been meant for it.
    pub fn for_tokens(&self, tokens: &Path) -> &[MaskFile] {
        match read_name(tokens) {
            (Holds::Tokens, key) => self.by_key.get(&key).unwrap_or(&self.strays),
            _ => &[],
        }
    }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// What a file holds, and the other words of its name.
fn read_name(path: &Path) -> (Holds, Vec<String>) {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    let words: Vec<_> = stem.split(|letter: char| !letter.is_alphanumeric()).collect();
    let mut holds = Holds::Tokens;
    let mut key = Vec::new();
    let mut rest = &words[..];
    while !rest.is_empty() {
        rest = match rest {
            ["label" | "labels" | "loss", "mask" | "masks", rest @ ..] => {
                holds = Holds::LabelMask;
                rest
            }
            ["attention", "mask" | "masks", rest @ ..]
            | ["labels" | "mask" | "masks", rest @ ..] => {
                if holds == Holds::Tokens {
                    holds = Holds::OtherMask;
                }
                rest
            }
            ["token" | "input", "ids", rest @ ..] | ["tokens" | "ids" | "", rest @ ..] => rest,
            _ => {
                key.push(rest[0].to_owned());
                &rest[1..]
            }
        };
    }
    (holds, key)
}
