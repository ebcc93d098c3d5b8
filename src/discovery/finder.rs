//! What one name stands for: a file, a prefix, a folder, a brace range or a glob.

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::braces;
use super::found::Found;
use super::glob::{self, Matches, is_glob};
use crate::base::message::{first_few, warn_of};
use crate::base::progress::Heartbeat;
use crate::base::url::{Scheme, Url, is_url};
use crate::base::{Error, Result};
use crate::format::{self, sidecars};
use crate::settings::DataPath;
use crate::storage::{self, Entry, Kind, Lookup};

#[derive(Clone, Copy)]
pub struct Finder<'a> {
    pub lookup: &'a Lookup,
    pub heartbeat: &'a Heartbeat,
}

/// Which files are wanted.
#[derive(Clone, Copy)]
struct Wanted<'a> {
    /// Picks those of a folder.
    is_named_so: fn(&Path) -> bool,
    /// The same, in words for the user.
    expected: &'a str,
    /// Picks what a glob is to keep as well, though it could be a mere description.
    is_text: fn(&Path) -> bool,
    /// A folder's own list of them, which wins over their names.
    listed_in: fn(&Path, &Lookup) -> Result<Option<Vec<PathBuf>>>,
}

const TOKEN_FILES: Wanted<'_> = Wanted {
    is_named_so: format::is_token_file,
    expected: "token files, such as .bin, .npy, .ds, .mds or .tar",
    is_text: |_| false,
    listed_in: |folder, lookup| match format::shards_listed_in(folder, lookup)? {
        None => format::saved_files_in(folder, lookup),
        listed => Ok(listed),
    },
};

/// What a name is that a glob has matched.
#[derive(PartialEq)]
enum Match {
    File,
    Folder,
    BesideData,
}

/// A folder that is deeper than this is not taken for a trainer's cache.
const DEEPEST_CACHE: usize = 4;

impl Finder<'_> {
    /// A shard that is named again, as by both its `.bin` and its `.idx`, is listed once. A glob
    /// also keeps what `is_text` picks.
    pub fn token_files(self, names: &[DataPath], is_text: fn(&Path) -> bool) -> Result<Found> {
        let mut found = self.expand_all(names, Wanted { is_text, ..TOKEN_FILES })?;
        let mut seen_names = HashSet::new();
        let mut seen_files = HashSet::new();
        let mut repeated = Vec::new();
        for path in std::mem::take(&mut found.files) {
            let file = self.token_file_for(&path).unwrap_or_else(|| path.clone());
            if file.to_str().is_none() {
                return Err(Error::file(&file, "the name is not valid UTF-8; rename the file"));
            }
            if !seen_names.insert(storage::absolute(&path)?) {
                repeated.push(path);
            } else if seen_files.insert(storage::absolute(&file)?) {
                found.files.push(file);
            }
        }
        let repeated = repeated.iter().map(|path| path.display());
        warn_of("named more than once, but read only once", repeated);
        Ok(found)
    }

    /// The files that `names` stand for. Of a folder they are those that `is_named_so` picks, as
    /// `expected` tells the user. The rest are logged.
    pub fn files(
        self,
        names: &[DataPath],
        is_named_so: fn(&Path) -> bool,
        expected: &str,
    ) -> Result<Vec<PathBuf>> {
        let wanted =
            Wanted { is_named_so, expected, is_text: |_| false, listed_in: format::saved_files_in };
        let found = self.expand_all(names, wanted)?;
        found.passed_over.log();
        Ok(found.files)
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
        self.add_existing(&path, TOKEN_FILES, &mut Found::default()) == Ok(true)
    }

    fn expand_all(self, names: &[DataPath], wanted: Wanted<'_>) -> Result<Found> {
        let mut found = Found::default();
        let has_urls = names.iter().any(|name| is_url(name.pattern.as_ref()));
        self.add_each(names, has_urls, &mut found, |name, found| {
            self.add_name(name, wanted, found)
        })?;
        Ok(found)
    }

    /// Adds what `items` stand for, in their order. If they `are_urls`, each takes round trips, so
    /// they are looked at side by side.
    fn add_each<T: Sync>(
        self,
        items: &[T],
        are_urls: bool,
        found: &mut Found,
        add: impl Fn(&T, &mut Found) -> Result<()> + Sync,
    ) -> Result<()> {
        if !are_urls {
            return items.iter().try_for_each(|item| add(item, found));
        }
        let find = |item: &T| {
            let mut own = Found::default();
            add(item, &mut own).map(|()| own)
        };
        for own in self.side_by_side(items, find)? {
            found.files.extend(own.files);
            found.passed_over.extend(own.passed_over);
        }
        Ok(())
    }

    fn side_by_side<I: Sync, T: Send>(
        self,
        items: &[I],
        work: impl Fn(&I) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        self.heartbeat.expect_round_trips();
        self.heartbeat.map(items, |_| "the object store".into(), work)
    }

    /// Something that exists under a name wins over reading the name as a pattern.
    fn add_name(self, name: &DataPath, wanted: Wanted<'_>, found: &mut Found) -> Result<()> {
        let DataPath { folder, pattern, .. } = name;
        if pattern.is_empty() {
            return Err(Error::settings("a data path is empty; is a shell variable unset?"));
        }
        let whole = storage::resolve(folder, Path::new(pattern));
        if self.add_existing(&whole, wanted, found)? {
            return Ok(());
        }
        let choices = braces::expand(pattern)
            .map_err(|problem| Error::settings(format!("the path {name} {problem}")))?;
        self.add_each(&choices, is_url(&whole), found, |choice, found| {
            self.heartbeat.beat()?;
            let path = storage::resolve(folder, Path::new(choice));
            if self.add_existing(&path, wanted, found)? {
                return Ok(());
            }
            if !is_glob(choice) {
                return Err(self.missing(&path, choice));
            }
            self.add_matches(folder, choice, wanted, found)
        })
    }

    /// Adds the file, the prefix, or the contents of the folder at `path`, if there is any.
    fn add_existing(self, path: &Path, wanted: Wanted<'_>, found: &mut Found) -> Result<bool> {
        if self.token_file_for(path).is_some() {
            found.files.push(path.to_owned());
            return Ok(true);
        }
        if path.ends_with("index.json")
            && let Some(folder) = path.parent()
            && let Some(listed) = (wanted.listed_in)(folder, self.lookup)?
        {
            found.files.extend(listed);
            return Ok(true);
        }
        match self.lookup.kind(path) {
            Ok(Some(Kind::Folder)) => self.add_contents(path, wanted, found)?,
            Ok(Some(_)) => found.files.push(path.to_owned()),
            Ok(None) | Err(_) => return Ok(false),
        }
        Ok(true)
    }

    fn add_contents(self, folder: &Path, wanted: Wanted<'_>, found: &mut Found) -> Result<()> {
        if let Some(listed) = (wanted.listed_in)(folder, self.lookup)? {
            found.files.extend(listed);
            return Ok(());
        }
        let (files, others): (Vec<_>, Vec<_>) =
            self.visible_entries(folder)?.into_iter().partition(|entry| {
                entry.kind != Kind::Folder
                    && (wanted.is_named_so)(&entry.name)
                    && !self.is_derived(&entry.name)
            });
        if files.is_empty() {
            let others = first_few(others.iter().map(|entry| own_name(&entry.name)));
            let others = if others.is_empty() { "nothing" } else { &others };
            let advice = "Name other files or subfolders directly, or with a glob";
            let problem = format!("found {others}; expected {}. {advice}", wanted.expected);
            return Err(Error::file(folder, problem));
        }
        found.files.extend(files.into_iter().map(|entry| entry.name));
        for Entry { name, .. } in others {
            if self.is_derived(&name)
                || !format::is_note(&name) && self.token_file_for(&name).is_none()
            {
                found.passed_over.add(name);
            }
        }
        Ok(())
    }

    fn add_matches(
        self,
        folder: &Path,
        pattern: &str,
        wanted: Wanted<'_>,
        found: &mut Found,
    ) -> Result<()> {
        let mut others = Vec::new();
        // A glob may also stand for prefixes, as `*_text_document` does.
        for suffix in ["", ".bin"] {
            let matches = self.sorted_matches(folder, pattern, suffix, wanted)?;
            let are_urls = is_url(pattern.as_ref());
            let classify = |path: &PathBuf| self.classify(path, wanted);
            let kinds = match are_urls {
                true => self.side_by_side(&matches.names, classify)?,
                false => matches.names.iter().map(classify).collect::<Result<_>>()?,
            };
            let (beside, data): (Vec<_>, Vec<_>) = (matches.names.into_iter().zip(kinds))
                .partition(|(_, kind)| *kind == Match::BesideData);
            others.extend(beside.into_iter().map(|(path, _)| path));

            let files_before = found.files.len();
            self.add_each(&data, are_urls, found, |(path, kind), found| {
                if *kind == Match::Folder {
                    return self.add_contents(path, wanted, found);
                }
                found.files.push(path.clone());
                Ok(())
            })?;
            if found.files.len() > files_before {
                others.into_iter().for_each(|path| found.passed_over.add(path));
                found.passed_over.add_links(matches.links_not_followed);
                return Ok(());
            }
        }

        let shown = storage::resolve(folder, Path::new(pattern));
        if others.is_empty() {
            return Err(Error::file(&shown, "no file matches this glob; check the path"));
        }
        if others.iter().all(|path| sidecars::is_description(path) && !self.lookup.is_folder(path))
        {
            // Then they are what the user meant, and whoever reads them can say what is wrong.
            found.files.extend(others);
            return Ok(());
        }
        let problem = format!(
            "matches only {}, which trainers leave beside data; expected {}. A file that is named \
             exactly is read whatever its name",
            first_few(others.iter().map(|path| path.display())),
            wanted.expected
        );
        Err(Error::file(&shown, problem))
    }

    fn sorted_matches(
        self,
        folder: &Path,
        pattern: &str,
        suffix: &str,
        wanted: Wanted<'_>,
    ) -> Result<Matches> {
        // `web/**` means the wanted files in `web` and in every folder below it.
        let is_whole_tree = Path::new(pattern).ends_with("**");
        let last_part = if is_whole_tree { "/*" } else { "" };
        let pattern = format!("{pattern}{last_part}{suffix}");

        let mut matches = glob::matches(folder, &pattern, self.lookup, self.heartbeat)?;
        matches.names.retain(|path| !format::is_note(path));
        if is_whole_tree {
            matches.names.retain(|path| (wanted.is_named_so)(path) && !self.lookup.is_folder(path));
        }
        alphanumeric_sort::sort_path_slice(&mut matches.names);
        Ok(matches)
    }

    fn classify(self, path: &Path, wanted: Wanted<'_>) -> Result<Match> {
        self.heartbeat.beat()?;
        if !self.lookup.is_folder(path) {
            return Ok(if self.may_be_data(path, wanted) {
                Match::File
            } else {
                Match::BesideData
            });
        }
        // An empty folder may be data that was never copied, unless a shard has its name.
        let is_missing_data =
            self.token_file_for(path).is_none() && self.visible_entries(path)?.is_empty();
        if is_missing_data || self.may_hold_data(path, wanted, DEEPEST_CACHE)? {
            Ok(Match::Folder)
        } else {
            Ok(Match::BesideData)
        }
    }

    fn may_be_data(self, file: &Path, wanted: Wanted<'_>) -> bool {
        let is_wanted = (wanted.is_named_so)(file) || (wanted.is_text)(file);
        !self.is_derived(file) && (is_wanted || !sidecars::is_description(file))
    }

    /// It may, if it goes deeper than `depth`.
    fn may_hold_data(self, folder: &Path, wanted: Wanted<'_>, depth: usize) -> Result<bool> {
        if depth == 0 || (wanted.listed_in)(folder, self.lookup)?.is_some() {
            return Ok(true);
        }
        for Entry { name, kind } in self.visible_entries(folder)? {
            self.heartbeat.beat()?;
            let may_be_data = match kind {
                Kind::Folder => self.may_hold_data(&name, wanted, depth - 1)?,
                // Text in a folder of its own is a source that has yet to be tokenized.
                _ => self.may_be_data(&name, wanted) || sidecars::is_json_lines_of_data(&name),
            };
            if may_be_data {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// In natural order.
    fn visible_entries(self, folder: &Path) -> Result<Vec<Entry>> {
        let mut entries = self.lookup.list(folder)?;
        entries.retain(|entry| !own_name(&entry.name).starts_with('.'));
        entries.sort_by(|one, other| alphanumeric_sort::compare_path(&one.name, &other.name));
        Ok(entries)
    }

    fn is_derived(self, name: &Path) -> bool {
        sidecars::is_derived(name, self.lookup)
    }

    /// The error for a `path` that stands for nothing, which the user has `given` so.
    fn missing(self, path: &Path, given: &str) -> Error {
        if let Err(cause) = self.lookup.kind(path) {
            return Error::io("open", path, &cause);
        }
        let scheme = given.split_once(":/").map(|(scheme, _)| scheme);
        if !is_url(path)
            && scheme.is_some_and(|scheme| scheme.chars().all(char::is_alphanumeric))
            && storage::is_local(path)
        {
            let expected = "a URL must begin s3://, gs://, az://, https:// or http://";
            return Error::file(path, format!("no such file, and {expected}"));
        }
        if Url::parse(path).is_some_and(|url| url.scheme == Scheme::Http) {
            let advice = "A web server cannot list a folder, so name its files, or its index.json";
            return Error::file(path, format!("no such file or Megatron prefix. {advice}"));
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
