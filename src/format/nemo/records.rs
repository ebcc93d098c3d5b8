//! Matching a tar's members with its lines. Records come in NeMo's order: the members as in the
//! tar, and each one's lines by their `audio_filepath`.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::manifest::Line;
use super::mismatch::check_none_lacking;
use crate::base::message::warn_of;
use crate::base::text::bad_line;
use crate::base::tokens::Dtype;
use crate::base::{Error, Result};
use crate::format::allowance::{MOST_HELD_IN_WORDS, OVERHEAD};
use crate::format::cached_index::{Contents, IndexWriter, Placement};
use crate::format::kind::Format;
use crate::format::{foreign, tar};
use crate::storage::{Blob, ReadAt};

/// The settings that leave records out. The names of cached indexes depend on how it is serialised.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Filter {
    pub skip_missing_manifest_entries: bool,
    pub min_duration: Option<f64>,
    pub max_duration: Option<f64>,
}

impl Filter {
    /// As in NeMo, both ends count as inside, and NaN does not.
    fn has_duration_of(&self, line: &Line, manifest: &str) -> Result<bool> {
        if self.min_duration.is_none() && self.max_duration.is_none() {
            return Ok(true);
        }
        let Some(duration) = line.duration else {
            let problem = "there is no number under \"duration\", which --min-duration and \
                           --max-duration need; add it, or leave them out";
            return Err(bad_line(Path::new(manifest), line.number, problem));
        };
        let least = self.min_duration.unwrap_or(f64::NEG_INFINITY);
        Ok((least..=self.max_duration.unwrap_or(f64::INFINITY)).contains(&duration))
    }
}

/// The lines that name one member.
#[derive(Default)]
struct Listed<'a> {
    kept: Vec<&'a Line>,
    has_line_left_out: bool,
}

/// Indexes the records of a tar, given its `lines`. The user knows the two as `names`.
pub fn write_index(
    file: &Blob,
    lines: &[Line],
    names: [&str; 2],
    filter: &Filter,
    writer: &mut IndexWriter<'_>,
) -> Result<Contents> {
    let [_, manifest] = names;
    let members = members_of(file, writer)?;
    let mut place_of = HashMap::new();
    for (place, member) in members.iter().enumerate() {
        if place_of.insert(member.name.as_str(), place).is_some() {
            let problem = format!("member {} comes twice; write the tar with one", member.name);
            return Err(file.error(problem));
        }
    }

    let mut contents = Contents::new(Format::Nemo, Dtype::Uint8, Placement::Records);
    let mut listed: Vec<_> = members.iter().map(|_| Listed::default()).collect();
    let mut absent = Vec::new();
    let mut seen = HashSet::new();
    let mut repeated = Vec::new();
    for line in lines {
        writer.beat()?;
        let place = line.member_names().find_map(|name| place_of.get(name.as_str()).copied());
        if line.says_to_skip || !filter.has_duration_of(line, manifest)? {
            contents.skipped += 1;
            contents.remarks.outside_durations += u64::from(!line.says_to_skip);
            if let Some(place) = place {
                listed[place].has_line_left_out = true;
            }
            continue;
        }
        match place {
            Some(place) => listed[place].kept.push(line),
            None => absent.push(format!("{:.200} (line {})", line.audio_filepath, line.number)),
        }
        if !seen.insert(&line.text) {
            repeated.push(line.number);
        }
    }

    let mut unlisted = Vec::new();
    for (member, lines) in members.iter().zip(&listed) {
        if lines.kept.is_empty() && !lines.has_line_left_out {
            unlisted.push(format!("{:.200}", member.name));
        }
    }
    if filter.skip_missing_manifest_entries {
        contents.remarks.unlisted_members = unlisted.len() as u64;
        contents.skipped += unlisted.len() as u64;
        unlisted.clear();
    }
    let is_filtered = absent.is_empty();
    check_none_lacking("member", names, [absent, unlisted]).map_err(|error| {
        let advice = "If the manifest was filtered, give --skip-missing-manifest-entries";
        if is_filtered { Error::new(error.kind(), format!("{error}. {advice}")) } else { error }
    })?;

    for (member, mut lines) in members.iter().zip(listed) {
        lines.kept.sort_by_key(|line| &line.audio_filepath);
        for line in lines.kept {
            writer.add_record(member, &line.text)?;
        }
    }
    warn_of(&format!("{manifest}: repeated lines, each a record"), repeated);
    Ok(contents)
}

fn members_of(file: &Blob, writer: &mut IndexWriter<'_>) -> Result<Vec<tar::Member>> {
    if !tar::is_tar(file)? {
        let found = foreign::by_content(&file.head(512)?).unwrap_or("something else");
        return Err(file.error(format!(
            "this file is {found}; with --manifest, expected a plain tar. Unpack it, or leave it \
             out of the paths"
        )));
    }
    let mut members = Vec::new();
    tar::walk(file, |member| {
        if !writer.allowance.take(member.name.len() as u64 + OVERHEAD) {
            let problem = format!("its members and their lines take over {MOST_HELD_IN_WORDS}");
            return Err(file.error(format!("{problem}; write more tars")));
        }
        members.push(member);
        writer.beat()
    })?;
    Ok(members)
}
