//! NeMo's tarred datasets: tars of audio, and manifests with a line of JSON for each record.
//!
//! Records come in NeMo's order: the members as in the tar, and each one's lines by their
//! `audio_filepath`.

mod manifest;
mod mismatch;
mod shard_ids;

use std::collections::{HashMap, HashSet};

pub use self::manifest::{Line, read_lines};
use self::mismatch::check_none_lacking;
pub use self::shard_ids::{Pair, check_same_ids, pair, with_bracket_ranges};
use super::cached_index::{Contents, IndexWriter, Placement};
use super::{Format, foreign, tar};
use crate::base::Result;
use crate::base::message::warn_of;
use crate::base::tokens::Dtype;
use crate::storage::{Blob, ReadAt};

/// Indexes the records of a tar, given its `lines`. The user knows the two as `names`.
pub fn write_index(
    file: &Blob,
    lines: &[Line],
    names: [&str; 2],
    writer: &mut IndexWriter<'_>,
) -> Result<Contents> {
    let members = members_of(file, writer)?;
    let mut lines_of: HashMap<&str, Vec<&Line>> =
        members.iter().map(|it| (&*it.name, Vec::new())).collect();
    let mut absent = Vec::new();
    for line in lines {
        let is_member = |name: &String| lines_of.contains_key(&**name);
        match line.member_names().find(is_member).and_then(|name| lines_of.get_mut(&*name)) {
            Some(lines) => lines.push(line),
            None if line.is_skipped => {}
            None => absent.push(format!("{} (line {})", line.audio_filepath, line.number)),
        }
    }
    let unlisted =
        members.iter().map(|it| it.name.clone()).filter(|name| lines_of[&**name].is_empty());
    check_none_lacking("member", names, [absent, unlisted.collect()])?;

    for member in &members {
        let lines = lines_of.get_mut(&*member.name).expect("it was put there");
        lines.sort_by_key(|line| &line.audio_filepath);
        let mut kept = lines.iter().filter(|line| !line.is_skipped);
        kept.try_for_each(|line| writer.add_record(member, &line.text))?;
    }
    let mut seen = HashSet::new();
    let again = lines.iter().filter(|line| !line.is_skipped && !seen.insert(&line.text));
    warn_of(&format!("{}: repeated lines, each a record", names[1]), again.map(|line| line.number));
    let skipped = lines.iter().filter(|line| line.is_skipped).count() as u64;
    Ok(Contents { skipped, ..Contents::new(Format::Nemo, Dtype::Uint8, Placement::Records) })
}

fn members_of(file: &Blob, writer: &IndexWriter<'_>) -> Result<Vec<tar::Member>> {
    if !tar::is_tar(file)? {
        let found = foreign::by_content(&file.head(512)?).unwrap_or("something else");
        return Err(file.error(format!(
            "this file is {found}; with --manifest, expected a plain tar. Unpack it, or leave it \
             out of the paths"
        )));
    }
    let (mut members, mut names) = (Vec::new(), HashSet::new());
    tar::walk(file, |member| {
        if !names.insert(member.name.clone()) {
            return Err(
                file.error(format!("member {} comes twice; write the tar with one", member.name))
            );
        }
        members.push(member);
        writer.beat()
    })?;
    Ok(members)
}
