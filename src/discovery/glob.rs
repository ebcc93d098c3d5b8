//! Matching a glob against what a back end lists.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use glob::Pattern;

use crate::base::progress::Heartbeat;
use crate::base::url::is_url;
use crate::base::{Error, Result};
use crate::storage::{self, Entry, Kind, Lookup};

pub fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?', '['])
}

#[derive(Default)]
pub struct Matches {
    /// In no order.
    pub names: Vec<PathBuf>,
    /// The links that `**` did not follow, since it had been in their folders under other names.
    pub links_not_followed: Vec<PathBuf>,
}

/// What `pattern` matches, starting from `folder`, which is plain text.
///
/// As in a shell, only a pattern that spells out the dot finds a hidden file or folder.
pub fn matches(
    folder: &Path,
    pattern: &str,
    lookup: &Lookup,
    heartbeat: &Heartbeat,
) -> Result<Matches> {
    let whole = storage::resolve(folder, Path::new(pattern));
    let invalid = |cause: glob::PatternError| {
        Error::settings(format!("{} is not a valid glob: {}", whole.display(), cause.msg))
    };
    Pattern::new(pattern).map_err(invalid)?;

    let first_wildcard = pattern.find(['*', '?', '[']).unwrap_or(0);
    let (plain, rest) =
        pattern.split_at(pattern[..first_wildcard].rfind('/').map_or(0, |slash| slash + 1));
    let start = storage::resolve(folder, Path::new(plain));
    let mut names = vec![start.strip_prefix(".").unwrap_or(&start).to_owned()];

    let mut walk = Walk {
        lookup,
        heartbeat,
        most_hidden_parts: hidden_parts(&whole),
        links_not_followed: Vec::new(),
    };
    let mut parts: Vec<_> = rest.split('/').filter(|part| !part.is_empty()).collect();
    parts.dedup_by(|next, part| *next == "**" && *part == "**");
    for part in parts {
        // A store is simply asked for the start's listing, so that a refusal comes to light.
        let is_start =
            |name: &PathBuf| name.as_os_str().is_empty() || is_url(name) && *name == start;
        names.retain(|name| is_start(name) || lookup.is_folder(name));
        names = if part == "**" {
            walk.all_folders_in(names)?
        } else if is_glob(part) {
            walk.matches_in(&names, &Pattern::new(part).map_err(invalid)?)?
        } else {
            if is_url(&start) {
                // A folder that is denied would otherwise seem not to have the name.
                walk.list(&names).map(drop)?;
            }
            let joined = names.iter().map(|name| name.join(part));
            joined.filter(|name| lookup.is_taken(name)).collect()
        };
        names.sort();
        names.dedup();
    }
    names.retain(|name| hidden_parts(name) <= walk.most_hidden_parts);
    if pattern.ends_with('/') {
        names.retain(|name| lookup.is_folder(name));
    }
    Ok(Matches { names, links_not_followed: walk.links_not_followed })
}

struct Walk<'a> {
    lookup: &'a Lookup,
    heartbeat: &'a Heartbeat,
    most_hidden_parts: usize,
    links_not_followed: Vec<PathBuf>,
}

impl Walk<'_> {
    fn matches_in(&self, folders: &[PathBuf], pattern: &Pattern) -> Result<Vec<PathBuf>> {
        // A name that is not UTF-8 matches too, so that it is refused and not lost.
        let is_match = |name: &PathBuf| {
            pattern.matches(&name.file_name().unwrap_or_default().to_string_lossy())
        };
        Ok(self.list(folders)?.map(|entry| entry.name).filter(is_match).collect())
    }

    /// The `folders`, and every folder below them. Each is entered once, under the shallowest of
    /// its names and then the first, so links that lead in a circle do no harm.
    fn all_folders_in(&mut self, mut level: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
        let mut all = Vec::new();
        let mut entered = HashSet::new();
        while !level.is_empty() {
            level.retain(|folder| hidden_parts(folder) <= self.most_hidden_parts);
            level.sort();
            let ids =
                self.heartbeat.map(&level, name_of, |folder| Ok(self.lookup.id_of(folder)))?;
            let first_new = all.len();
            for (folder, id) in level.into_iter().zip(ids) {
                if id.is_none_or(|id| entered.insert(id)) {
                    all.push(folder);
                } else {
                    self.links_not_followed.push(folder);
                }
            }
            let below = self.list(&all[first_new..])?.filter(|entry| entry.kind == Kind::Folder);
            level = below.map(|entry| entry.name).collect();
        }
        Ok(all)
    }

    /// Many at once, since each may take a round trip.
    fn list(&self, folders: &[PathBuf]) -> Result<impl Iterator<Item = Entry> + use<>> {
        let listings = self.heartbeat.map(folders, name_of, |folder| self.lookup.list(folder))?;
        Ok(listings.into_iter().flatten())
    }
}

fn name_of(folder: &impl AsRef<Path>) -> String {
    folder.as_ref().display().to_string()
}

fn hidden_parts(name: &Path) -> usize {
    let is_hidden = |part: &Component<'_>| match part {
        Component::Normal(part) => part.as_encoded_bytes().starts_with(b"."),
        _ => false,
    };
    name.components().filter(is_hidden).count()
}
