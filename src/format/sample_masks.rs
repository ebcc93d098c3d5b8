//! The `labels` and masks that samples carry beside their tokens, turned into one byte a token.
//!
//! Hugging Face's labels are the tokens themselves, with -100 where one is not a target. Other
//! writers shift them by one already. Nothing records which, so the values decide.

use super::remarks::{Remarks, mask_is_applied};
use super::values::{self, Element, Values, Whole};
use crate::base::tokens::{Dtype, IGNORE_LABEL};
use crate::base::{Error, Result};
use crate::storage::{Blob, ReadAt};

/// A sample's tokens and masks are compared in memory.
const MOST_TOKENS: u64 = 1 << 22;
const ADVICE: &str = "write the data again with that field mended or left out";

/// Labels come first, since they tell how a loss mask is to be read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Labels,
    /// 1 for a label that counts. It is shifted if the labels are.
    Loss,
    /// 0 for a token that is padding.
    Attention,
}

/// What the field `name` says of the field `tokens`. `chosen_labels` goes with `chosen_input_ids`.
pub fn role_of(name: &str, tokens: &str) -> Option<Role> {
    if is_named_like_mask(tokens) {
        return None;
    }
    let endings = ["input_ids", "token_ids", "tokens", "ids"];
    let prefix = endings.iter().find_map(|ending| tokens.strip_suffix(ending)).unwrap_or("");
    let name = name.strip_prefix(prefix).unwrap_or(name).to_lowercase();
    match name.strip_suffix('s').unwrap_or(&name) {
        "label" if name == "labels" => Some(Role::Labels),
        "mask"
        | "loss_mask"
        | "label_mask"
        | "labels_mask"
        | "target_mask"
        | "assistant_mask"
        | "assistant_tokens_mask"
        | "completion_mask"
        | "response_mask" => Some(Role::Loss),
        "attention_mask" => Some(Role::Attention),
        _ => None,
    }
}

/// True also of those whose meaning is not known, or is the reverse, as `special_tokens_mask`'s is.
pub fn is_named_like_mask(name: &str) -> bool {
    let last_word = name.rsplit(['_', '-']).next().unwrap_or(name).to_lowercase();
    ["labels", "mask", "masks"].contains(&last_word.as_str())
}

/// One field of one sample.
pub struct MaskField<'a> {
    pub name: &'a str,
    pub role: Role,
    pub values: Values,
}

impl MaskField<'_> {
    /// Its part for one `row` of an array of tokens that has so many `rows`. If it cannot be
    /// divided so, it stays whole, and is then refused for its length.
    pub fn row(&self, row: u64, rows: u64) -> Self {
        let mut values = self.values.clone();
        if let Values::Array(element, bytes) = &mut values
            && (bytes.end - bytes.start).is_multiple_of(rows * element.width())
        {
            let row_bytes = (bytes.end - bytes.start) / rows;
            let start = bytes.start + row * row_bytes;
            *bytes = start..start + row_bytes;
        }
        Self { values, ..*self }
    }
}

/// Goes through the samples of one shard.
#[derive(Default)]
pub struct SampleMasks {
    /// Unknown until some labels fit only one way.
    are_labels_shifted: Option<bool>,
    /// The first field that has masked a token.
    masked_by: Option<String>,
    lost_labels: u64,
}

impl SampleMasks {
    /// A byte for each of a sample's `tokens`: 0 if it is not a target.
    pub fn of_sample(
        &mut self,
        file: &Blob,
        tokens: &Values,
        fields: &mut [MaskField<'_>],
    ) -> Result<Vec<u8>> {
        let (tokens, dtype) = read_tokens(file, tokens)?;
        let mut mask = vec![1; tokens.len()];
        // Whether a shifted label beyond the last token is a target.
        let mut has_label_beyond = false;
        fields.sort_by_key(|field| field.role);
        for field in fields {
            let in_field = |error: Error| error.context(format!("field {}", field.name));
            let numbers = read_like(file, &field.values, tokens.len(), dtype).map_err(in_field)?;
            let counts = self.which_count(field.role, &numbers, &tokens);
            let mut counts =
                counts.map_err(|found| in_field(file.error(format!("{found}; {ADVICE}"))))?;

            if field.role != Role::Attention && self.are_labels_shifted == Some(true) {
                let is_whole = counts.iter().all(|&counts| counts);
                let last_counts = counts.pop().unwrap_or(false);
                has_label_beyond = last_counts && (field.role == Role::Labels || has_label_beyond);
                // No label stands for the first token. Where nothing is masked, nor is that.
                counts.insert(0, is_whole);
            }
            if counts.contains(&false) && self.masked_by.is_none() {
                self.masked_by = Some(field.name.to_owned());
            }
            for (byte, counts) in mask.iter_mut().zip(counts) {
                *byte &= u8::from(counts);
            }
        }
        self.lost_labels += u64::from(has_label_beyond);
        if self.lost_labels > 0 && self.masked_by.is_some() {
            return Err(file.error(
                "the labels are shifted by one and some are masked, but a sample's last target is \
                 not among its tokens, so it would be lost; write the whole sample as tokens, with \
                 labels that are not shifted",
            ));
        }
        Ok(mask)
    }

    /// For each of a field's `numbers`, whether it stands for a target.
    fn which_count(
        &mut self,
        role: Role,
        numbers: &[i64],
        tokens: &[i64],
    ) -> Result<Vec<bool>, String> {
        let allowed = match role {
            Role::Labels => return self.which_labels_count(numbers, tokens),
            Role::Loss => 0..=1,
            // Some packers number the documents of a row in it.
            Role::Attention => 0..=i64::MAX,
        };
        if let Some(place) = numbers.iter().position(|number| !allowed.contains(number)) {
            return Err(format!("found {} at position {place}; expected 0 or 1", numbers[place]));
        }
        Ok(numbers.iter().map(|&number| number != 0).collect())
    }

    fn which_labels_count(&mut self, labels: &[i64], tokens: &[i64]) -> Result<Vec<bool>, String> {
        let targets = |is_shifted: bool| &tokens[usize::from(is_shifted).min(tokens.len())..];
        let misfit = |is_shifted| {
            let mut pairs = labels.iter().zip(targets(is_shifted));
            pairs.position(|(label, token)| label != token && !is_ignored(*label))
        };
        if self.are_labels_shifted.is_none() && misfit(false).is_some() != misfit(true).is_some() {
            self.are_labels_shifted = Some(misfit(false).is_some());
        }
        let is_shifted = self.are_labels_shifted == Some(true);
        let targets = targets(is_shifted);
        if let Some(place) = misfit(is_shifted) {
            return Err(format!(
                "found the label {} at position {place}; expected its token, {}, or {IGNORE_LABEL}, \
                 since labels can only be applied as a mask",
                labels[place], targets[place]
            ));
        }
        let counts = |(place, label)| targets.get(place) == Some(label) || !is_ignored(*label);
        Ok(labels.iter().enumerate().map(counts).collect())
    }

    pub fn into_remarks(self) -> Remarks {
        let correction = self.masked_by.map(mask_is_applied);
        Remarks { correction, lost_labels: self.lost_labels, ..Remarks::default() }
    }
}

/// lit-gpt has used -1; and in an unsigned type -100 wraps round.
fn is_ignored(label: i64) -> bool {
    label < 0 || label == (1 << 16) + IGNORE_LABEL || label == (1 << 32) + IGNORE_LABEL
}

fn read_tokens(file: &Blob, tokens: &Values) -> Result<(Vec<i64>, Dtype)> {
    let check = |count: u64| {
        if count <= MOST_TOKENS {
            return Ok(());
        }
        let limit = format!("the limit for one with labels or a mask is {MOST_TOKENS}");
        Err(file.error(format!("the sample has {count} tokens, but {limit}; write shorter ones")))
    };
    match tokens {
        Values::Array(element, bytes) => {
            check((bytes.end - bytes.start) / element.width())?;
            Ok((values::read_array(file, *element, bytes)?, element.bits()))
        }
        Values::Json(list) => {
            let tokens = list.parse::<u32>(file).map_err(|found| file.error(found))?;
            check(tokens.len() as u64)?;
            Ok((tokens.into_iter().map(i64::from).collect(), Dtype::Uint32))
        }
        Values::Untyped(_) => unreachable!("tokens get their type from --dtype"),
    }
}

/// The numbers of a field that should have one for each of `count` tokens of `dtype`.
fn read_like(file: &Blob, field: &Values, count: usize, dtype: Dtype) -> Result<Vec<i64>> {
    let count = count as u64;
    let wrong_length = |found: String| {
        file.error(format!(
            "it has {found} for {count} tokens, so it cannot be applied as a mask. If the tokens \
             are a prompt and the labels its response, as LLM Foundry's are, write both as the \
             tokens, with {IGNORE_LABEL} as the labels of the prompt; or else {ADVICE}"
        ))
    };
    let (element, bytes) = match field {
        Values::Array(element, bytes) => (*element, bytes),
        Values::Untyped(bytes) => {
            let len = bytes.end - bytes.start;
            let fits = |dtype: &Dtype| count * dtype.width() == len;
            let choices = [dtype, Dtype::Int8, Dtype::Int16, Dtype::Int32, Dtype::Int64];
            let dtype = choices.into_iter().find(fits);
            (Element::Integer(dtype.ok_or_else(|| wrong_length(format!("{len} bytes")))?), bytes)
        }
        Values::Json(list) => {
            let unreadable = |found| file.error(format!("{found}; expected a list; {ADVICE}"));
            let numbers = list.parse::<Whole>(file).map_err(unreadable)?;
            if numbers.len() as u64 != count {
                return Err(wrong_length(format!("{} values", numbers.len())));
            }
            return Ok(numbers.into_iter().map(|Whole(number)| number).collect());
        }
    };
    let len = bytes.end - bytes.start;
    if len != count * element.width() {
        return Err(wrong_length(format!("{} values", len / element.width())));
    }
    values::read_array(file, element, bytes)
}
