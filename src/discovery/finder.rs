//! What one name stands for: a file, a prefix, a folder, a brace range or a glob.

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::braces;
use super::glob::{self, is_glob};
use crate::base::message::{first_few, warn_of};
use crate::base::progress::Heartbeat;
use crate::base::{Error, Result};
use crate::format;
use crate::settings::DataPath;
use crate::storage::{self, Kind, Lookup};

#[derive(Clone, Copy)]
pub struct Finder<'a> {
    pub lookup: &'a Lookup,
    pub heartbeat: &'a Heartbeat,
}

/// Which of a folder's files are wanted.
#[derive(Clone, Copy)]
struct Wanted<'a> {
    is_named_so: fn(&Path) -> bool,
    /// The same, in words for the user.
    expected: &'a str,
    /// A folder's own list of them, which wins over their names.
    listed_in: fn(&Path, &Lookup) -> Result<Option<Vec<PathBuf>>>,
}

const TOKEN_FILES: Wanted<'_> = Wanted {
    is_named_so: format::is_token_file,
    expected: "token files, such as .bin, .npy, .ds, .mds or .tar",
    listed_in: format::shards_listed_in,
};

impl Finder<'_> {
    /// A shard that is named again, as by both its `.bin` and its `.idx`, is listed once.
    pub fn token_files(self, names: &[DataPath]) -> Result<Vec<PathBuf>> {
        let mut seen_names = HashSet::new();
        let mut seen_files = HashSet::new();
        let mut files = Vec::new();
        let mut repeated = Vec::new();
        for name in names {
            for path in self.expand(name, TOKEN_FILES)? {
                let file = self.token_file_for(&path).unwrap_or_else(|| path.clone());
                if file.to_str().is_none() {
                    return Err(Error::file(&file, "the name is not valid UTF-8; rename the file"));
                }
                if !seen_names.insert(storage::absolute(&path)?) {
                    repeated.push(path);
                } else if seen_files.insert(storage::absolute(&file)?) {
                    files.push(file);
                }
            }
        }
        let repeated = repeated.iter().map(|path| path.display());
        warn_of("named more than once, but read only once", repeated);
        Ok(files)
    }

    /// The files that `names` stand for. Of a folder they are those that `is_named_so` picks, as
    /// `expected` tells the user.
    pub fn files(
        self,
        names: &[DataPath],
        is_named_so: fn(&Path) -> bool,
        expected: &str,
    ) -> Result<Vec<PathBuf>> {
        let wanted = Wanted { is_named_so, expected, listed_in: |_, _| Ok(None) };
        let mut files = Vec::new();
        for name in names {
            files.extend(self.expand(name, wanted)?);
        }
        Ok(files)
    }

    /// In `--data-path 2023 2024`, a year's folder would be lost as the other's weight.
    pub fn check_is_not_data(self, weight: &DataPath) -> Result<()> {
        if !self.exists(weight) {
            return Ok(());
        }
        let pattern = &weight.pattern;
        Err(Error::settings(format!(
            "{pattern} reads as a weight, but {weight} also exists; write ./{pattern} for the data, \
             or +{pattern} for the weight"
        )))
    }

    /// Whether `name` stands for something without being read as a pattern.
    pub fn exists(self, name: &DataPath) -> bool {
        let path = storage::resolve(&name.folder, Path::new(&name.pattern));
        matches!(self.existing(&path, TOKEN_FILES), Ok(Some(_)))
    }

    /// Something that exists under a name wins over reading the name as a pattern.
    fn expand(self, name: &DataPath, wanted: Wanted<'_>) -> Result<Vec<PathBuf>> {
        let DataPath { folder, pattern } = name;
        if pattern.is_empty() {
            return Err(Error::settings("a data path is empty; is a shell variable unset?"));
        }
        if let Some(found) = self.existing(&storage::resolve(folder, Path::new(pattern)), wanted)? {
            return Ok(found);
        }
        let choices = braces::expand(pattern)
            .map_err(|problem| Error::settings(format!("the path {name} {problem}")))?;
        let mut found = Vec::new();
        for choice in choices {
            self.heartbeat.beat()?;
            let path = storage::resolve(folder, Path::new(&choice));
            match self.existing(&path, wanted)? {
                Some(paths) => found.extend(paths),
                None if is_glob(&choice) => found.extend(self.matches(folder, &choice, wanted)?),
                None => return Err(self.missing(&path, &choice)),
            }
        }
        Ok(found)
    }

    /// The file, the prefix, or the contents of the folder at `path`.
    fn existing(self, path: &Path, wanted: Wanted<'_>) -> Result<Option<Vec<PathBuf>>> {
        if self.token_file_for(path).is_some() {
            return Ok(Some(vec![path.to_owned()]));
        }
        if path.ends_with("index.json")
            && let Some(folder) = path.parent()
            && let Some(listed) = (wanted.listed_in)(folder, self.lookup)?
        {
            return Ok(Some(listed));
        }
        match self.lookup.kind(path) {
            Ok(Some(Kind::Folder)) => self.contents(path, wanted).map(Some),
            Ok(Some(_)) => Ok(Some(vec![path.to_owned()])),
            Ok(None) | Err(_) => Ok(None),
        }
    }

    fn contents(self, folder: &Path, wanted: Wanted<'_>) -> Result<Vec<PathBuf>> {
        if let Some(listed) = (wanted.listed_in)(folder, self.lookup)? {
            return Ok(listed);
        }
        let mut entries = self.lookup.list(folder)?;
        entries.retain(|entry| !own_name(&entry.name).starts_with('.'));
        entries.sort_by(|one, other| alphanumeric_sort::compare_path(&one.name, &other.name));
        let (files, others): (Vec<_>, Vec<_>) = entries
            .into_iter()
            .partition(|entry| entry.kind != Kind::Folder && (wanted.is_named_so)(&entry.name));

        let is_companion =
            |path: &Path| format::is_note(path) || self.token_file_for(path).is_some();
        let others = others.iter().filter(|entry| files.is_empty() || !is_companion(&entry.name));
        let others = first_few(others.map(|entry| own_name(&entry.name)));
        if files.is_empty() {
            let found = if others.is_empty() { "nothing" } else { &others };
            let advice = "Name other files or subfolders directly, or with a glob";
            let problem = format!("found {found}; expected {}. {advice}", wanted.expected);
            return Err(Error::file(folder, problem));
        }
        if !others.is_empty() {
            log::info!("{}: passing over {others}", folder.display());
        }
        Ok(files.into_iter().map(|entry| entry.name).collect())
    }

    fn matches(self, folder: &Path, pattern: &str, wanted: Wanted<'_>) -> Result<Vec<PathBuf>> {
        // `web/**` means the wanted files in `web` and in every folder below it.
        let is_whole_tree = Path::new(pattern).ends_with("**");
        let last_part = if is_whole_tree { "/*" } else { "" };
        let is_wanted = |path: &Path| (wanted.is_named_so)(path) && !self.lookup.is_folder(path);

        let mut paths = Vec::new();
        // A glob may also stand for prefixes, as `*_text_document` does.
        for suffix in ["", ".bin"] {
            let pattern = format!("{pattern}{last_part}{suffix}");
            paths = glob::matches(folder, &pattern, self.lookup, self.heartbeat)?;
            paths.retain(|path| !format::is_note(path) && (!is_whole_tree || is_wanted(path)));
            if !paths.is_empty() {
                break;
            }
        }
        if paths.is_empty() {
            let shown = storage::resolve(folder, Path::new(pattern));
            return Err(Error::file(&shown, "no file matches this glob; check the path"));
        }

        alphanumeric_sort::sort_path_slice(&mut paths);
        let mut found = Vec::new();
        for path in paths {
            self.heartbeat.beat()?;
            if self.lookup.is_folder(&path) {
                found.extend(self.contents(&path, wanted)?);
            } else {
                found.push(path);
            }
        }
        Ok(found)
    }

    /// The error for a `path` that stands for nothing, which the user has `given` so.
    fn missing(self, path: &Path, given: &str) -> Error {
        if let Err(cause) = self.lookup.kind(path) {
            return Error::io("open", path, &cause);
        }
        if given.parse::<f64>().is_ok() {
            let problem = "no such file. If it is a weight, put one before each source, as in \
                           --data-path 0.7 web 0.3 code";
            return Error::settings(problem).context(path.display());
        }
        if self.token_file_for(&storage::with_suffix(path, "_text_document")).is_some() {
            return Error::file(path, format!("no such file; did you mean {given}_text_document?"));
        }
        Error::file(path, "no such file, folder or Megatron prefix (.bin and .idx); check the path")
    }

    /// Every pass over many names comes through here, so this is where it shows progress.
    fn token_file_for(self, name: &Path) -> Option<PathBuf> {
        let _ = self.heartbeat.beat();
        format::token_file_for(name, self.lookup)
    }
}

fn own_name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}
