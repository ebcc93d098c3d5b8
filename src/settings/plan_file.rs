//! Parsing a plan file. `loader/plan_file.rs` reads it, and finds the paths that it names.

use std::fmt::Display;
use std::mem;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use toml::de::{DeTable, Deserializer};

use super::keys::KEYS;
use crate::base::{Error, ErrorKind, Result};

/// How alike two keys must be for one to be suggested for the other, as for a mistyped flag.
const LEAST_SIMILARITY: f64 = 0.7;

/// A plan file: the settings in TOML, with paths relative to the file.
///
/// One file serves the binary, Rust and Python, so it may also hold the options of the binary's
/// commands. [`Settings::from_file`](crate::Settings::from_file) leaves those aside. Use this type
/// to have them too.
///
/// ```no_run
/// #[derive(serde::Deserialize)]
/// struct Saving {
///     checkpoint: std::path::PathBuf,
/// }
///
/// let file = pretrain_loader::PlanFile::read("plan.toml")?;
/// let settings = file.settings()?;
/// let saving: Saving = file.command_options()?;
/// let checkpoint = file.folder().join(saving.checkpoint);
/// # Ok::<(), pretrain_loader::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct PlanFile {
    path: PathBuf,
    text: String,
}

impl PlanFile {
    /// The keys that belong to the binary's commands, and are not settings of the loader.
    pub const COMMAND_KEYS: &[&str] = &[
        "json",
        "checkpoint",
        "save_interval",
        "eval_interval",
        "trace",
        "step_time_ms",
        "seconds",
        "world_size",
        "svg",
        "step",
        "document",
        "max_passes",
        "checksums",
        "write_checksums",
        "max_problems",
        "input",
        "output_prefix",
    ];

    /// The values that the file gives to the [`COMMAND_KEYS`](Self::COMMAND_KEYS), as a `T`. Paths
    /// among them are as written, and are meant to start from [`folder`](Self::folder).
    pub fn command_options<T: DeserializeOwned>(&self) -> Result<T> {
        self.values_of(Self::COMMAND_KEYS)
    }

    /// The settings that the file gives, and no defaults, as they are written. A map as the `T`
    /// tells which they are.
    pub fn given_settings<T: DeserializeOwned>(&self) -> Result<T> {
        self.values_of(KEYS)
    }

    /// The folder that the file's relative paths start from.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// Checks that `text` is TOML, and that it has no unknown key.
    pub(crate) fn parse(path: &Path, text: String) -> Result<Self> {
        // A failed export leaves an empty file. As a plan, it would train on the generated corpus.
        if text.trim_start_matches('\u{feff}').trim().is_empty() {
            return Err(Self::error(path, "it is empty; expected settings such as data_path"));
        }
        let file = Self { path: path.to_owned(), text };
        file.check_keys()?;
        Ok(file)
    }

    /// Fills a `T` from these `keys` alone. Serde's `flatten` could share the file between two
    /// structs, but would lose the line numbers.
    fn values_of<T: DeserializeOwned>(&self, keys: &[&str]) -> Result<T> {
        let mut table = DeTable::parse(&self.text).map_err(|error| self.toml_error(error))?;
        let entries = mem::take(table.get_mut()).into_iter();
        let wanted = entries.filter(|(key, _)| keys.contains(&key.get_ref().as_ref()));
        table.get_mut().extend(wanted);
        T::deserialize(Deserializer::from(table)).map_err(|error| self.toml_error(error))
    }

    pub(crate) fn error(path: &Path, problem: impl Display) -> Error {
        Error::settings(format!("--config {}: {problem}", path.display()))
    }

    fn check_keys(&self) -> Result<()> {
        let table = DeTable::parse(&self.text).map_err(|error| self.toml_error(error))?;
        let known = [KEYS, Self::COMMAND_KEYS].concat();
        for key in table.get_ref().keys() {
            let name: &str = key.get_ref();
            if known.contains(&name) {
                continue;
            }
            let line = self.text[..key.span().start].matches('\n').count() + 1;
            let advice = match nearest(name, &known) {
                Some(nearest) => format!("did you mean `{nearest}`?"),
                None => "the keys are the flags of --help, in snake_case".to_owned(),
            };
            let problem = format!("line {line}: unknown key `{name}`; {advice}");
            return Err(Self::error(&self.path, problem));
        }
        Ok(())
    }

    fn toml_error(&self, mut error: toml::de::Error) -> Error {
        // With the text, the error can quote its line.
        error.set_input(Some(&self.text));
        Error::from_lines(ErrorKind::Settings, &error.to_string())
            .context(format!("--config {}", self.path.display()))
    }
}

/// The one of the `known` keys that `key` is most like, if it is much like any.
fn nearest<'a>(key: &str, known: &[&'a str]) -> Option<&'a str> {
    let similarity = |name: &str| strsim::jaro(key, name);
    let best = known.iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b)))?;
    (similarity(best) > LEAST_SIMILARITY).then_some(best)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_near_miss_gets_a_suggestion() {
        let known = ["seed", "seq_length", "checkpoint"];
        assert_eq!(nearest("seq-len", &known), Some("seq_length"));
        assert_eq!(nearest("optimizer", &known), None);
    }
}
