//! From the settings to each source's files, before any is opened.

use std::collections::HashSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::cache::pipe::Pipe;
use crate::base::deadline::Deadline;
use crate::base::message::{first_few, warn_of};
use crate::base::{Error, Result};
use crate::discovery::{self, braces};
use crate::format::{Hints, nemo};
use crate::prepare;
use crate::settings::{DataPath, Phase, Settings, SourceSettings};

#[derive(Clone, Serialize, Deserialize)]
pub struct SourceInputs {
    pub name: String,
    pub weight: Option<f64>,
    pub phase: Phase,
    pub hints: Hints,
    pub shards: Vec<Input>,
    pub manifests: Option<Manifests>,
}

/// What makes a source's tars give records.
#[derive(Clone, Serialize, Deserialize)]
pub struct Manifests {
    pub files: Vec<Input>,
    /// Each tar's shard id, and its manifest's place among the files.
    pub of_tars: Vec<(u64, usize)>,
    pub ids_hash: u64,
    /// The tars and the manifests, as the user wrote them.
    pub written: [String; 2],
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
        match self.pipe {
            Some(_) => error
                .renaming(&self.path, &format!("{} (kept as {})", self.name, self.path.display())),
            None => error,
        }
    }
}

/// The training sources, and then those of `--valid-data-path`.
pub fn of(settings: &Settings, deadline: Deadline) -> Result<Vec<SourceInputs>> {
    let training = settings.training_sources()?.into_iter().map(|it| (Phase::Training, it));
    let validation = settings.validation_sources()?.into_iter().map(|it| (Phase::Validation, it));
    let sources: Vec<_> = training.chain(validation).collect();
    let written: Vec<_> = sources.iter().map(|(_, (_, source))| first_few(&source.path)).collect();
    let settings = settings.clone();
    deadline.map(
        sources.len(),
        |number| written[number].clone(),
        move |number| {
            let (phase, (name, source)) = &sources[number];
            source.written_weight.iter().try_for_each(discovery::check_is_not_data)?;
            let (shards, manifests) = match source.manifest.is_empty() {
                true => (tokens_or_text(source, &settings)?, None),
                false => tars_and_manifests(source, &settings)
                    .map_err(|it| it.context(format!("source {name}")))?,
            };
            let dtype = source.dtype.or(settings.dtype);
            let hints = Hints::new(dtype, source.field.clone().or(settings.field.clone()));
            Ok(SourceInputs {
                name: name.clone(),
                weight: source.weight,
                phase: *phase,
                hints,
                shards,
                manifests,
            })
        },
    )
}

/// A folder stands for its text only if it has no token files, since `show` takes a tokenizer to
/// print those, and they often lie beside the text that they were made from.
fn tokens_or_text(source: &SourceSettings, settings: &Settings) -> Result<Vec<Input>> {
    expand(&source.path, settings, |names| match discovery::token_files(names) {
        Err(error) if settings.tokenizer.is_some() => {
            discovery::files(names, prepare::is_input, "text").map_err(|_| error)
        }
        files => files,
    })
}

fn tars_and_manifests(
    source: &SourceSettings,
    settings: &Settings,
) -> Result<(Vec<Input>, Option<Manifests>)> {
    let tars = expand(&source.path, settings, |names| {
        discovery::files(names, |path| path.extension().is_some_and(|it| it == "tar"), "tars")
    })?;
    let files = expand(&source.manifest, settings, |names| {
        let is_json = |path: &std::path::Path| {
            path.extension().is_some_and(|it| it == "json" || it == "jsonl")
        };
        discovery::files(names, is_json, "manifests")
    })?;
    let written = [first_few(&source.path), first_few(&source.manifest)];
    let [tar_names, names] =
        [&tars, &files].map(|all| all.iter().map(|it| &*it.name).collect::<Vec<_>>());
    let pairs = nemo::pair(&tar_names, &names, written.each_ref().map(String::as_str))?;
    let of_tars = pairs.iter().map(|pair| (pair.id, pair.manifest)).collect();
    let ids_hash =
        pairs.iter().fold(1, |hash, pair| crate::order::mix(hash ^ pair.id).wrapping_add(1));
    let tars = pairs.iter().map(|pair| tars[pair.tar].clone()).collect();
    Ok((tars, Some(Manifests { files, of_tars, ids_hash, written })))
}

/// `find` gives the files of names that are not commands.
fn expand(
    names: &[DataPath],
    settings: &Settings,
    find: impl Fn(&[DataPath]) -> Result<Vec<PathBuf>>,
) -> Result<Vec<Input>> {
    let names: Vec<_> =
        names.iter().map(|name| with_braces(name, settings.has_records())).collect();
    let mut inputs = Vec::new();
    for names in names.chunk_by(|a, b| a.command().or(b.command()).is_none()) {
        let Some(command) = names[0].command() else {
            inputs.extend(find(names)?.into_iter().map(Input::from));
            continue;
        };
        let commands = braces::expand(command)
            .map_err(|problem| Error::settings(format!("{} {problem}", names[0])))?;
        for command in commands {
            let pipe = Pipe::new(command, &names[0].folder)?;
            let path = settings.cache_folder()?.join(pipe.file_name());
            inputs.push(Input { name: pipe.to_string(), path, pipe: Some(pipe) });
        }
    }
    let mut seen = HashSet::new();
    let (inputs, again): (Vec<_>, Vec<_>) =
        inputs.into_iter().partition(|it| seen.insert(it.path.clone()));
    warn_of("named more than once, but read only once", again.iter().map(|it| &it.name));
    let is_half = |it: &&Input| {
        it.pipe.is_some() && it.name.split_whitespace().any(|word| word.ends_with(".ds"))
    };
    warn_of(
        "read without any index or loss mask, which pipe: does not bring",
        inputs.iter().filter(is_half).map(|it| &it.name),
    );
    Ok(inputs)
}

/// Undoes NeMo's other ways to write braces, unless something exists under that very name.
fn with_braces(name: &DataPath, has_records: bool) -> DataPath {
    let mut pattern = name.pattern.clone();
    if pattern.contains("_OP_") && pattern.contains("_CL_") {
        pattern = pattern.replace("_OP_", "{").replace("_CL_", "}");
    }
    if has_records {
        pattern = nemo::with_bracket_ranges(&pattern);
    }
    match pattern == name.pattern || discovery::exists(name) {
        true => name.clone(),
        false => DataPath { pattern, ..name.clone() },
    }
}
