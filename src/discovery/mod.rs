//! From the names that users give to an ordered list of files.
//!
//! Arguments and brace choices keep their order. What a folder or a glob finds is sorted naturally,
//! 2 before 10. Shard order decides sample order, so tests pin all of this.

pub mod braces;

use std::collections::HashSet;
use std::path::{self, Component, Path, PathBuf};

use crate::base::message::{first_few, warn_of};
use crate::base::{Error, ErrorKind, Result};
use crate::format::{self, token_file_for};
use crate::settings::DataPath;

/// A shard that is named again, as by both its `.bin` and its `.idx`, is listed once.
pub fn token_files(names: &[DataPath]) -> Result<Vec<PathBuf>> {
    let (mut seen_names, mut seen_files) = (HashSet::new(), HashSet::new());
    let (mut files, mut repeated) = (Vec::new(), Vec::new());
    for name in names {
        for path in expand(name, TOKENS)? {
            let file = token_file_for(&path).unwrap_or_else(|| path.clone());
            let absolute = |path| path::absolute(path).map_err(|e| Error::io("find", path, &e));
            if file.to_str().is_none() {
                return Err(Error::file(&file, "the name is not valid UTF-8; rename the file"));
            }
            if !seen_names.insert(absolute(&path)?) {
                repeated.push(path);
            } else if seen_files.insert(absolute(&file)?) {
                files.push(file);
            }
        }
    }
    warn_of("named more than once, but read only once", repeated.iter().map(|it| it.display()));
    Ok(files)
}

/// The files that `names` stand for. Of a folder they are those that `is_wanted`, as `expected`
/// tells the user.
pub fn files(
    names: &[DataPath],
    is_wanted: fn(&Path) -> bool,
    expected: &str,
) -> Result<Vec<PathBuf>> {
    let all = names
        .iter()
        .map(|name| expand(name, Kind { is_wanted, expected, listed_in: |_| Ok(None) }));
    Ok(all.collect::<Result<Vec<_>>>()?.concat())
}

#[derive(Clone, Copy)]
struct Kind<'a> {
    is_wanted: fn(&Path) -> bool,
    expected: &'a str,
    /// A folder's own list of them, which wins over their names.
    listed_in: fn(&Path) -> Result<Option<Vec<PathBuf>>>,
}

const TOKENS: Kind<'_> = Kind {
    is_wanted: has_token_suffix,
    expected: "token files, such as .bin, .npy, .ds, .mds or .tar",
    listed_in: format::shards_listed_in,
};

/// In `--data-path 2023 2024`, a year's folder would be lost as the other's weight.
pub fn check_is_not_data(weight: &DataPath) -> Result<()> {
    let pattern = &weight.pattern;
    if !exists(weight) {
        return Ok(());
    }
    Err(Error::settings(format!(
        "{pattern} reads as a weight, but {weight} also exists; write ./{pattern} for the data, or \
         +{pattern} for the weight"
    )))
}

/// Whether `name` stands for something without being read as a pattern.
pub fn exists(name: &DataPath) -> bool {
    matches!(existing(&name.folder.join(&name.pattern), TOKENS), Ok(Some(_)))
}

/// Something that exists under a name wins over reading the name as a pattern.
fn expand(name: &DataPath, kind: Kind<'_>) -> Result<Vec<PathBuf>> {
    let DataPath { folder, pattern } = name;
    if pattern.is_empty() {
        return Err(Error::settings("a data path is empty; is a shell variable unset?"));
    }
    if let Some(found) = existing(&folder.join(pattern), kind)? {
        return Ok(found);
    }
    let choices = braces::expand(pattern)
        .map_err(|problem| Error::settings(format!("the path {name} {problem}")))?;
    let mut found = Vec::new();
    for choice in choices {
        let path = folder.join(&choice);
        match existing(&path, kind)? {
            Some(paths) => found.extend(paths),
            None if choice.contains(['*', '?', '[']) => {
                found.extend(matches(folder, &choice, kind)?)
            }
            None => return Err(missing(&path, &choice)),
        }
    }
    Ok(found)
}

/// The file, the prefix, or the contents of the folder at `path`.
fn existing(path: &Path, kind: Kind<'_>) -> Result<Option<Vec<PathBuf>>> {
    if token_file_for(path).is_some() {
        return Ok(Some(vec![path.to_owned()]));
    }
    if let Some(listed) = path.parent().filter(|_| path.ends_with("index.json")).map(kind.listed_in)
    {
        return listed
            .map(|listed| listed.or_else(|| path.exists().then(|| vec![path.to_owned()])));
    }
    if path.is_dir() {
        return contents(path, kind).map(Some);
    }
    Ok(path.symlink_metadata().is_ok().then(|| vec![path.to_owned()]))
}

fn contents(folder: &Path, kind: Kind<'_>) -> Result<Vec<PathBuf>> {
    if let Some(listed) = (kind.listed_in)(folder)? {
        return Ok(listed);
    }
    let entries = folder.read_dir().and_then(|entries| entries.map(|e| Ok(e?.path())).collect());
    let mut entries: Vec<_> = entries.map_err(|cause| Error::io("list", folder, &cause))?;
    entries.retain(|path: &PathBuf| !name_of(path).starts_with('.'));
    alphanumeric_sort::sort_path_slice(&mut entries);
    let (files, others): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|it| (kind.is_wanted)(it));

    let is_companion = |path: &Path| token_file_for(path).is_some() || format::is_note(path);
    let others = others.iter().filter(|path| files.is_empty() || !is_companion(path));
    let others = first_few(others.map(|path| name_of(path)));
    if files.is_empty() {
        let found = if others.is_empty() { "nothing" } else { &others };
        return Err(Error::file(
            folder,
            format!(
                "found {found}; expected {}. Name other files or subfolders directly, or with a glob",
                kind.expected
            ),
        ));
    }
    if !others.is_empty() {
        log::info!("{}: passing over {others}", folder.display());
    }
    Ok(files)
}

fn matches(folder: &Path, pattern: &str, kind: Kind<'_>) -> Result<Vec<PathBuf>> {
    let shown = folder.join(pattern);
    let full = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
    // `web/**` means the token files in `web` and in every folder below it.
    let is_whole_tree = full.ends_with("**");
    let full = if is_whole_tree { full.join("*") } else { full };
    let mut paths = Vec::new();
    // A glob may also stand for prefixes, as `*_text_document` does.
    for suffix in ["", ".bin"] {
        let pattern = format!("{}{suffix}", full.display());
        let found = glob::glob(&pattern).map_err(|cause| {
            Error::settings(format!("{} is not a valid glob: {}", shown.display(), cause.msg))
        })?;
        let found = found.map(|path| path.map_err(|e| Error::io("list", e.path(), e.error())));
        paths = found.collect::<Result<_>>()?;
        paths.retain(|path| hidden_names(path) <= hidden_names(&full) && !format::is_note(path));
        paths.retain(|path| !is_whole_tree || (kind.is_wanted)(path));
        if !paths.is_empty() {
            break;
        }
    }
    if paths.is_empty() {
        return Err(Error::file(&shown, "no file matches this glob; check the path"));
    }
    alphanumeric_sort::sort_path_slice(&mut paths);
    let mut found = Vec::new();
    for path in paths {
        found.extend(if path.is_dir() { contents(&path, kind)? } else { vec![path] });
    }
    Ok(found)
}

fn missing(path: &Path, given: &str) -> Error {
    if let Err(cause) = path.try_exists() {
        return Error::io("open", path, &cause);
    }
    if given.parse::<f64>().is_ok() {
        let problem = "no such file. If it is a weight, put one before each source, as in \
                       --data-path 0.7 web 0.3 code";
        return Error::new(ErrorKind::Settings, problem).context(path.display());
    }
    if token_file_for(&crate::storage::with_suffix(path, "_text_document")).is_some() {
        return Error::file(path, format!("no such file; did you mean {given}_text_document?"));
    }
    Error::file(path, "no such file, folder or Megatron prefix (.bin and .idx); check the path")
}

fn has_token_suffix(path: &Path) -> bool {
    let suffix = path.extension().unwrap_or_default();
    format::token_suffixes().any(|known| suffix == known) && !path.is_dir()
}

/// As in a shell, only a pattern that spells out the dot finds a hidden file or folder.
fn hidden_names(path: &Path) -> usize {
    let is_hidden = |part: &Component<'_>| match part {
        Component::Normal(name) => name.as_encoded_bytes().starts_with(b"."),
        _ => false,
    };
    path.components().filter(is_hidden).count()
}

fn name_of(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}
