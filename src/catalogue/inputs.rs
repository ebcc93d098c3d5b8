//! From the settings to each source's files, before any is opened.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::cache::names::fetched_name;
use crate::base::message::{first_few, warn_of};
use crate::base::progress::Heartbeat;
use crate::base::{Error, Result};
use crate::discovery::{Finder, PassedOver, braces};
use crate::format::{Hints, nemo};
use crate::order::mix;
use crate::prepare;
use crate::settings::{DataPath, Phase, Settings, SourceSettings};
use crate::storage::{Lookup, Pipe, has_extension};

#[derive(Clone, Serialize, Deserialize)]
pub struct SourceInputs {
    pub name: String,
    pub weight: Option<f64>,
    pub phase: Phase,
    pub hints: Hints,
    pub shards: Vec<Input>,
    pub manifests: Option<Manifests>,
    pub reading: Reading,
    /// What its folders and globs hold that only looks like tokens, and is not read.
    pub not_tokens: Vec<PathBuf>,
}

/// What becomes of a source's files of JSON, Parquet, Arrow or plain text.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reading {
    /// They are refused, as nothing says how to read them.
    InPlace,
    /// They are replaced by a copy of their tokens.
    Prepared,
    /// Each line or row is a record.
    AsRecords { max_bad_records: u64 },
}

/// What makes a source's tars give records.
#[derive(Clone, Serialize, Deserialize)]
pub struct Manifests {
    pub files: Vec<Input>,
    pub filter: nemo::Filter,
    /// By tar.
    pub pairs: Vec<nemo::Pair>,
    /// Of the tars' shard ids.
    pub ids_hash: u64,
    /// The tars and the manifests, as the user wrote them.
    pub written: [String; 2],
}

impl Manifests {
    /// The manifest of the source's `nth` tar.
    pub fn of_tar(&self, nth: usize) -> &Input {
        &self.files[self.pairs[nth].manifest]
    }

    /// Whether one manifest has the lines of all the tars.
    pub fn is_combined(&self) -> bool {
        self.files.len() == 1
    }
}

/// A file, which may have to be fetched first.
#[derive(Clone, Serialize, Deserialize)]
pub struct Input {
    /// As the user knows it.
    pub name: String,
    pub path: PathBuf,
    pub pipe: Option<Pipe>,
}

impl From<PathBuf> for Input {
    fn from(path: PathBuf) -> Self {
        Self { name: path.display().to_string(), path, pipe: None }
    }
}

impl Input {
    /// Makes an `error` about a copy in the cache speak of this input.
    pub fn blame(&self, error: Error) -> Error {
        if self.pipe.is_none() {
            return error;
        }
        error.renaming(&self.path, &format!("{} (kept as {})", self.name, self.path.display()))
    }
}

/// One shard among the sources.
#[derive(Clone, Copy)]
pub struct Place {
    pub source: usize,
    /// Counted within the source.
    pub shard: usize,
}

impl Place {
    pub fn input(self, sources: &[SourceInputs]) -> &Input {
        &sources[self.source].shards[self.shard]
    }
}

/// Those of all the shards, source by source.
pub fn places(sources: &[SourceInputs]) -> impl Iterator<Item = Place> {
    let numbered = sources.iter().enumerate();
    numbered.flat_map(|(source, inputs)| {
        (0..inputs.shards.len()).map(move |shard| Place { source, shard })
    })
}

/// The training sources, and then those of `--valid-data-path`.
pub fn of(settings: &Settings, heartbeat: &Heartbeat) -> Result<Vec<SourceInputs>> {
    let training = settings.training_sources()?.into_iter().map(|named| (Phase::Training, named));
    let validation =
        settings.validation_sources()?.into_iter().map(|named| (Phase::Validation, named));
    let sources: Vec<_> = training.chain(validation).collect();

    let lookup = Arc::new(Lookup::default());
    let shared_hints = Hints::new(Arc::clone(&lookup));
    let finder = Finder { lookup: &lookup, heartbeat };
    let found = heartbeat.map(
        &sources,
        |(_, (_, source))| first_few(&source.path),
        |(phase, (name, source))| {
            let mut names = Names { settings, finder, passed_over: PassedOver::default() };
            let (shards, manifests) = names.files_of(name, source)?;
            let reading = names.reading_of(&shards)?;
            let dtype = source.dtype.or(settings.dtype);
            let field = source.field.clone().or(settings.field.clone());
            let hints = shared_hints.for_source(dtype, field);
            let not_tokens = names.passed_over.like_tokens.clone();
            let inputs = SourceInputs {
                name: name.clone(),
                weight: source.weight,
                phase: *phase,
                hints,
                shards,
                manifests,
                reading,
                not_tokens,
            };
            Ok((inputs, names.passed_over))
        },
    )?;

    let mut passed_over = PassedOver::default();
    let mut all = Vec::new();
    for (inputs, more) in found {
        all.push(inputs);
        passed_over.extend(more);
    }
    passed_over.log();
    warn_of_unlisted_folders(&all, &lookup);
    Ok(all)
}

/// Some masks are known only by a likeness of names, and a name that is denied may yet be there.
fn warn_of_unlisted_folders(sources: &[SourceInputs], lookup: &Lookup) {
    let shards = sources.iter().flat_map(|source| &source.shards).map(|input| &input.path);
    let unlisted = shards.filter(|path| lookup.is_in_unlisted_folder(path));
    let what = "in a folder that cannot be listed, so an index or a mask beside it may go \
                unnoticed (see `inspect`)";
    warn_of(what, unlisted.map(|path| path.display()));
}

/// Turns what the settings name into inputs.
struct Names<'a> {
    settings: &'a Settings,
    finder: Finder<'a>,
    passed_over: PassedOver,
}

impl Names<'_> {
    fn files_of(
        &mut self,
        name: &str,
        source: &SourceSettings,
    ) -> Result<(Vec<Input>, Option<Manifests>)> {
        if let Some(weight) = &source.written_weight {
            self.finder.check_is_not_data(weight)?;
        }
        if self.settings.as_records {
            let expected = "names that end in .parquet, .jsonl, .json or .ndjson, or what \
                            `save_to_disk` writes";
            let has_records =
                |path: &Path| prepare::is_input_of_folder(path) && !has_extension(path, "txt");
            let find = |names: &[DataPath]| self.finder.files(names, has_records, expected);
            return Ok((self.expand(&source.path, find)?, None));
        }
        if source.manifest.is_empty() {
            return Ok((self.tokens_or_text(source)?, None));
        }
        let found = self.tars_and_manifests(source);
        let (tars, manifests) = found.map_err(|error| error.context(format!("source {name}")))?;
        Ok((tars, Some(manifests)))
    }

    /// A folder stands for its text only if it has no token files, since `show` takes a tokenizer
    /// to print those, and they often lie beside the text that they were made from.
    fn tokens_or_text(&mut self, source: &SourceSettings) -> Result<Vec<Input>> {
        let has_tokenizer = self.settings.tokenizer.is_some();
        let is_text: fn(&Path) -> bool = if has_tokenizer { is_text_of_dataset } else { |_| false };
        let mut passed_over = PassedOver::default();
        let inputs =
            self.expand(&source.path, |names| match self.finder.token_files(names, is_text) {
                Ok(found) => {
                    passed_over.extend(found.passed_over);
                    Ok(found.files)
                }
                Err(error) => match self.finder.files(names, prepare::is_input_of_folder, "text") {
                    Ok(files) if has_tokenizer || self.holds_tokens(files.iter())? => Ok(files),
                    _ => Err(error),
                },
            });
        self.passed_over = passed_over;
        inputs
    }

    fn reading_of(&self, shards: &[Input]) -> Result<Reading> {
        let Settings { as_records, max_bad_records, tokenizer, .. } = self.settings;
        let local = shards.iter().filter(|input| input.pipe.is_none()).map(|input| &input.path);
        Ok(if *as_records {
            Reading::AsRecords { max_bad_records: *max_bad_records }
        } else if tokenizer.is_some() || self.holds_tokens(local)? {
            Reading::Prepared
        } else {
            Reading::InPlace
        })
    }

    /// Whether the first of `files` that can be prepared needs no tokenizer.
    fn holds_tokens<'a>(&self, mut files: impl Iterator<Item = &'a PathBuf>) -> Result<bool> {
        match files.find(|path| prepare::is_input(path)) {
            Some(path) => prepare::holds_tokens(path, self.settings, self.finder.heartbeat),
            None => Ok(false),
        }
    }

    fn tars_and_manifests(&self, source: &SourceSettings) -> Result<(Vec<Input>, Manifests)> {
        let is_tar = |path: &Path| has_extension(path, "tar");
        let is_json = |path: &Path| has_extension(path, "json") || has_extension(path, "jsonl");
        let tars = self.expand(&source.path, |names| self.finder.files(names, is_tar, "tars"))?;
        let files =
            self.expand(&source.manifest, |names| self.finder.files(names, is_json, "manifests"))?;

        let written = [first_few(&source.path), first_few(&source.manifest)];
        let pairs = nemo::pair(
            &names_of(&tars),
            &names_of(&files),
            written.each_ref().map(String::as_str),
        )?;
        let ids_hash = pairs.iter().fold(1, |hash, pair| mix(hash ^ pair.id).wrapping_add(1));
        let tars = pairs.iter().map(|pair| tars[pair.tar].clone()).collect();
        let filter = nemo::Filter {
            skip_missing_manifest_entries: self.settings.skip_missing_manifest_entries,
            min_duration: self.settings.min_duration,
            max_duration: self.settings.max_duration,
        };
        Ok((tars, Manifests { files, filter, pairs, ids_hash, written }))
    }

    /// `find` gives the files of names that are not commands.
    fn expand(
        &self,
        names: &[DataPath],
        mut find: impl FnMut(&[DataPath]) -> Result<Vec<PathBuf>>,
    ) -> Result<Vec<Input>> {
        let names: Vec<_> = names.iter().map(|name| self.with_braces(name)).collect();
        let mut inputs = Vec::new();
        for run in names.chunk_by(|one, next| one.command().or(next.command()).is_none()) {
            match run[0].command() {
                Some(command) => inputs.extend(self.pipes(&run[0], command)?),
                None => inputs.extend(find(run)?.into_iter().map(Input::from)),
            }
        }

        let mut seen = HashSet::new();
        let (inputs, repeated): (Vec<_>, Vec<_>) =
            inputs.into_iter().partition(|input| seen.insert(input.path.clone()));
        warn_of("named more than once, but read only once", names_of(&repeated));

        let piped = inputs.iter().filter(|input| input.pipe.is_some()).map(|input| &input.name);
        let has_companions = |word: &str| {
            let is_for_fine_tuning = word.contains("token_ids") || word.contains("input_ids");
            word.ends_with(".ds") || word.ends_with(".npy") && is_for_fine_tuning
        };
        let incomplete = piped.filter(|name| name.split_whitespace().any(has_companions));
        warn_of("read without any index or loss mask, which pipe: does not bring", incomplete);
        Ok(inputs)
    }

    /// One for each command that the braces in `command` make.
    fn pipes(&self, name: &DataPath, command: &str) -> Result<Vec<Input>> {
        let commands = braces::expand_command(command)
            .map_err(|problem| Error::settings(format!("{name} {problem}")))?;
        let mut inputs = Vec::new();
        for command in commands {
            let pipe = Pipe::new(command, &name.folder)?;
            let path = self.settings.cache_folder()?.join(fetched_name(&pipe));
            inputs.push(Input { name: pipe.to_string(), path, pipe: Some(pipe) });
        }
        Ok(inputs)
    }

    /// Undoes NeMo's other ways to write braces, unless something exists under that very name.
    fn with_braces(&self, name: &DataPath) -> DataPath {
        let mut pattern = name.pattern.clone();
        if pattern.contains("_OP_") && pattern.contains("_CL_") {
            pattern = pattern.replace("_OP_", "{").replace("_CL_", "}");
        }
        if self.settings.has_manifest() {
            pattern = nemo::with_bracket_ranges(&pattern);
        }
        if pattern == name.pattern || self.finder.exists(name) {
            return name.clone();
        }
        DataPath { pattern, ..name.clone() }
    }
}

/// open_lm lists its tars in a `manifest.jsonl`.
fn is_text_of_dataset(path: &Path) -> bool {
    prepare::is_input_of_folder(path) && !path.ends_with("manifest.jsonl")
}

fn names_of(inputs: &[Input]) -> Vec<&str> {
    inputs.iter().map(|input| input.name.as_str()).collect()
}
