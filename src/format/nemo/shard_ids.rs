//! The numbers in the names of tars and manifests, by which they are paired.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::mismatch::check_none_lacking;
use crate::base::{Error, Result};

/// What a name must hold: `WORD…_DIGITS…SUFFIX`, all between two slashes.
#[derive(Clone, Copy)]
struct Pattern {
    word: &'static str,
    suffix: &'static str,
}

const TAR: Pattern = Pattern { word: "audio", suffix: ".tar" };
const MANIFEST: Pattern = Pattern { word: "manifest", suffix: ".json" };

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    /// How often the id has come before.
    round: u64,
    id: u64,
}

/// Each name's place among those given.
type Places = BTreeMap<Key, usize>;

/// A tar's shard id, and the places of the tar and of its manifest among those given.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pair {
    pub id: u64,
    pub tar: usize,
    pub manifest: usize,
}

/// Pairs the `tars` with the `manifests`, in the order of their ids. The user wrote the two lists
/// as `names`. Several manifests may each begin again at 0, as NeMo's buckets do.
pub fn pair(tars: &[&str], manifests: &[&str], names: [&str; 2]) -> Result<Vec<Pair>> {
    let of_tars = TAR.ids(tars)?;
    let of_manifests = match manifests {
        [_] => of_tars.keys().filter(|key| key.round == 0).map(|&key| (key, 0)).collect(),
        _ => MANIFEST.ids(manifests)?,
    };
    let lacking =
        [lacking(&of_tars, &of_manifests, manifests), lacking(&of_manifests, &of_tars, tars)];
    check_none_lacking("shard id", names, lacking)?;
    let pair = |(key, &tar): (&Key, &usize)| Pair { id: key.id, tar, manifest: of_manifests[key] };
    Ok(of_tars.iter().map(pair).collect())
}

/// The ids that only the `other` side has, each with the one of its `names` that has it.
fn lacking(side: &Places, other: &Places, names: &[&str]) -> Vec<String> {
    let lacked = other.iter().filter(|(key, _)| !side.contains_key(key));
    lacked.map(|(key, &place)| format!("{} (for {})", key.id, names[place])).collect()
}

/// For one manifest, whose lines have the ids `listed`.
pub fn check_same_ids(
    tars: &BTreeSet<u64>,
    listed: &BTreeSet<u64>,
    names: [&str; 2],
) -> Result<()> {
    let only_in =
        |side: &BTreeSet<u64>, other| side.difference(other).map(u64::to_string).collect();
    check_none_lacking("shard id", names, [only_in(listed, tars), only_in(tars, listed)])
}

/// Puts braces in place of the other brackets that NeMo allows around a range. Unlike NeMo it
/// leaves any other bracket alone, so that `set (old)/audio_[0..3].tar` works.
pub fn with_bracket_ranges(pattern: &str) -> String {
    let mut result = pattern.to_owned();
    for (open, _) in pattern.match_indices(['(', '[', '<']) {
        let inside =
            pattern[open + 1..].split_once([')', ']', '>']).map_or("", |(inside, _)| inside);
        let is_numbers = inside.chars().all(|mark| mark.is_ascii_digit() || ".,".contains(mark));
        if is_numbers && (inside.contains("..") || inside.contains(',')) {
            result.replace_range(open..open + inside.len() + 2, &format!("{{{inside}}}"));
        }
    }
    result
}

impl Pattern {
    fn ids(self, names: &[&str]) -> Result<Places> {
        let mut rounds = HashMap::<u64, u64>::new();
        let mut places = Places::new();
        for (place, name) in names.iter().enumerate() {
            let id = self.id(name)?;
            let round = rounds.entry(id).or_default();
            places.insert(Key { round: *round, id }, place);
            *round += 1;
        }
        Ok(places)
    }

    /// As NeMo's greedy search finds it: the last `_DIGITS` wins.
    fn id(self, name: &str) -> Result<u64> {
        let Self { word, suffix } = self;
        let between = name
            .split('/')
            .filter_map(|part| Some(part.split_once(word)?.1.rsplit_once(suffix)?.0));
        let number = between.clone().find_map(last_number_in);
        let file = name.rsplit('/').next().unwrap_or(name);
        let why = match number.map(str::parse) {
            Some(Ok(id)) => return Ok(id),
            Some(Err(_)) => "its number is too large".to_owned(),
            None if between.count() > 0 => {
                format!("there is no _NUMBER between \"{word}\" and \"{suffix}\"")
            }
            None if file.contains(word) => format!("there is no \"{suffix}\" after \"{word}\""),
            None => format!("the file's name does not hold the word \"{word}\""),
        };
        Err(Error::settings(format!(
            "{name} has no shard id: NeMo's pattern is {word}[^/]*_(\\d+)[^/]*\\{suffix}, but {why}; \
             rename or link the files as in {word}_0{suffix}, {word}_1{suffix}, and give \
             {word}_{{0..1}}{suffix}. Folders that each have one combined manifest are a source each"
        )))
    }
}

/// The digits after the last underscore that has any after it.
fn last_number_in(text: &str) -> Option<&str> {
    for (underscore, _) in text.rmatch_indices('_') {
        let rest = &text[underscore + 1..];
        let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
        if digits > 0 {
            return Some(&rest[..digits]);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_number_before_the_suffix_is_the_id() {
        for (name, id) in [
            ("sharded_manifests/manifest_0_punctuation.json", Some(0)),
            ("manifest_3_2024.jsonl", Some(2024)),
            ("my_5_manifest_v2_07b.json", Some(7)),
            ("manifest_1/x.json", None),
            ("manifest7.json", None),
            ("manifest.json_7", None),
        ] {
            assert_eq!(MANIFEST.id(name).ok(), id, "{name}");
        }
        assert_eq!(TAR.id("pipe:ais get ais://audio_1/audio_12.tar -"), Ok(12));
    }

    #[test]
    fn only_brackets_around_numbers_become_braces() {
        let changed = with_bracket_ranges("set (old)/[ab]_(1)_<0..3>_[4,5] <x_(0..1).é");
        assert_eq!(changed, "set (old)/[ab]_(1)_{0..3}_{4,5} <x_{0..1}.é");
    }
}
