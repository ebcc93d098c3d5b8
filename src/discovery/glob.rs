//! Matching a glob against what a back end lists.

use std::path::{Component, Path, PathBuf};

use glob::Pattern;

use crate::base::progress::Heartbeat;
use crate::base::{Error, Result};
use crate::storage::{self, Entry, Kind, Lookup};

pub fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?', '['])
}

/// What `pattern` matches, starting from `folder`, which is plain text. They are in no order.
///
/// As in a shell, only a pattern that spells out the dot finds a hidden file or folder.
pub fn matches(
    folder: &Path,
    pattern: &str,
    lookup: &Lookup,
    heartbeat: &Heartbeat,
) -> Result<Vec<PathBuf>> {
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

    let walk = Walk { lookup, heartbeat };
    for part in rest.split('/').filter(|part| !part.is_empty()) {
        names.retain(|name| name.as_os_str().is_empty() || lookup.is_folder(name));
        names = if part == "**" {
            walk.all_folders_in(names)?
        } else if is_glob(part) {
            walk.matches_in(&names, &Pattern::new(part).map_err(invalid)?)?
        } else {
            let joined = names.iter().map(|name| name.join(part));
            joined.filter(|name| lookup.is_taken(name)).collect()
        };
        names.sort();
        names.dedup();
    }
    names.retain(|name| hidden_parts(name) <= hidden_parts(&whole));
    if pattern.ends_with('/') {
        names.retain(|name| lookup.is_folder(name));
    }
    Ok(names)
}

struct Walk<'a> {
    lookup: &'a Lookup,
    heartbeat: &'a Heartbeat,
}

impl Walk<'_> {
    fn matches_in(&self, folders: &[PathBuf], pattern: &Pattern) -> Result<Vec<PathBuf>> {
        let is_match = |name: &PathBuf| {
            let own_name = name.file_name().and_then(|own_name| own_name.to_str());
            own_name.is_some_and(|own_name| pattern.matches(own_name))
        };
        Ok(self.list(folders)?.map(|entry| entry.name).filter(is_match).collect())
    }

    /// The `folders`, and every folder below them.
    fn all_folders_in(&self, mut folders: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
        let mut all = Vec::new();
        while !folders.is_empty() {
            let below = self.list(&folders)?.filter(|entry| entry.kind == Kind::Folder);
            let below = below.map(|entry| entry.name).collect();
            all.append(&mut folders);
            folders = below;
        }
        Ok(all)
    }

    /// Many at once, since each may take a round trip.
    fn list(&self, folders: &[PathBuf]) -> Result<impl Iterator<Item = Entry> + use<>> {
        let name = |folder: &PathBuf| folder.display().to_string();
        let listings = self.heartbeat.map(folders, name, |folder| self.lookup.list(folder))?;
        Ok(listings.into_iter().flatten())
    }
}

fn hidden_parts(name: &Path) -> usize {
    let is_hidden = |part: &Component<'_>| match part {
        Component::Normal(part) => part.as_encoded_bytes().starts_with(b"."),
        _ => false,
    };
    name.components().filter(is_hidden).count()
}
