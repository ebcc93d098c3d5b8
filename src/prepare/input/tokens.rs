//! Records that are already tokenized: `input_ids`, with any labels or masks.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, Visitor};

use super::chunk::Tokens;
use super::json;
use super::schema::{MASK_KEYS, Schema};
use crate::base::tokens::IGNORE_LABEL;

/// A whole number, however Python has come to write it.
#[derive(Clone, Copy)]
struct Number(i64);

pub fn read(record: &str, schema: &Schema) -> Result<Tokens, String> {
    let mut names = vec![schema.keys[0].as_str(), schema.name_of("attention_mask")];
    names.extend(MASK_KEYS.map(|key| schema.name_of(key)));
    let lists = json::pick::<Vec<Number>>(record, &names)?;
    let mut lists = names.into_iter().zip(lists);
    let (ids_name, ids) = lists.next().expect("named above");
    let ids = ids.ok_or_else(|| json::lacking(record, ids_name))?;
    let check_length = |name: &str, list: &[Number]| match list.len() == ids.len() {
        true => Ok(()),
        false => Err(format!(
            "{name:?} has {} entries; expected {}, as {ids_name:?} has",
            list.len(),
            ids.len()
        )),
    };

    let mut is_real = vec![1; ids.len()];
    if let (name, Some(attention)) = lists.next().expect("named above") {
        check_length(name, &attention)?;
        apply_mask(name, &attention, &mut is_real)?;
    }
    let mut mask = vec![1; ids.len()];
    for (key, (name, list)) in MASK_KEYS.into_iter().zip(lists) {
        match (list, schema.keys.iter().any(|key| key == name)) {
            (None, false) => {}
            (None, true) => return Err(json::lacking(record, name)),
            (Some(_), false) => {
                return Err(format!("found {name:?}, which the first record lacks"));
            }
            (Some(list), true) => {
                check_length(name, &list)?;
                match key {
                    "labels" => apply_labels(name, &list, &ids, &mut mask)?,
                    _ => apply_mask(name, &list, &mut mask)?,
                }
            }
        }
    }

    let mut tokens = Tokens::default();
    for (place, &Number(id)) in ids.iter().enumerate().filter(|&(place, _)| is_real[place] == 1) {
        let Some(id) = u32::try_from(id).ok().filter(|&id| id < 1 << 31) else {
            return Err(format!(
                "{ids_name:?} has {id} at {place}; expected ids from 0 to 2^31 - 1"
            ));
        };
        tokens.ids.push(id);
        tokens.mask.push(mask[place]);
    }
    Ok(tokens)
}

fn apply_mask(name: &str, entries: &[Number], mask: &mut [u8]) -> Result<(), String> {
    for (place, &Number(entry)) in entries.iter().enumerate() {
        match entry {
            0 => mask[place] = 0,
            1 => {}
            _ => return Err(format!("{name:?} has {entry} at {place}; expected 0 or 1")),
        }
    }
    Ok(())
}

fn apply_labels(
    name: &str,
    labels: &[Number],
    ids: &[Number],
    mask: &mut [u8],
) -> Result<(), String> {
    for (place, (&Number(label), &Number(id))) in labels.iter().zip(ids).enumerate() {
        if label == IGNORE_LABEL {
            mask[place] = 0;
        } else if label != id {
            return Err(format!(
                "{name:?} has {label} at {place}; expected {IGNORE_LABEL} or {id}, the token \
                 there, since labels must not be shifted"
            ));
        }
    }
    Ok(())
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(NumberVisitor)
    }
}

struct NumberVisitor;

impl Visitor<'_> for NumberVisitor {
    type Value = Number;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a whole number")
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Number, E> {
        Ok(Number(flag.into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Number, E> {
        Ok(Number(number))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Number, E> {
        let too_large = |_| E::invalid_value(de::Unexpected::Unsigned(number), &"a token's id");
        number.try_into().map(Number).map_err(too_large)
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Number, E> {
        match number as i64 as f64 == number {
            true => Ok(Number(number as i64)),
            false => Err(E::invalid_value(de::Unexpected::Float(number), &self)),
        }
    }
}
