//! The sources of a mixture, and the stages that change it.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{DataPath, Settings, data_path};
use crate::base::tokens::Dtype;
use crate::base::{Error, Result};

/// Megatron's limit, since its blend numbers them in 16 bits.
pub const MOST_SOURCES: usize = 32_767;

/// One named source of a mixture: a `[source.NAME]` table of a plan file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SourceSettings {
    /// Its token files, read as one stream.
    #[serde(deserialize_with = "data_path::one_or_many")]
    pub path: Vec<DataPath>,
    /// Its share of the samples, relative to the other sources' weights. 1 unless set.
    pub weight: Option<f64>,
    /// Overrides [`Settings::dtype`] for its files.
    pub dtype: Option<Dtype>,
    /// Overrides [`Settings::field`] for its files.
    pub field: Option<String>,
    /// The manifests of its tars, which then give records.
    #[serde(default, deserialize_with = "data_path::one_or_many")]
    pub manifest: Vec<DataPath>,
    /// The item of a list of paths that was taken for its weight.
    #[serde(skip)]
    pub(crate) written_weight: Option<DataPath>,
}

/// A change to the plan from some step on: a `[[stage]]` table of a plan file. Whatever it does
/// not name stays as it was, and every source carries on where it was.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Stage {
    /// The first step that it applies to.
    pub from_step: u64,
    /// New weights, by source. 0 retires a source.
    #[serde(default)]
    pub weights: BTreeMap<String, f64>,
    /// A new number of samples in a step.
    pub global_batch_size: Option<u64>,
}

/// Sources in the natural order of their names, however they were listed.
pub type Named = Vec<(String, SourceSettings)>;

impl Settings {
    pub(crate) fn training_sources(&self) -> Result<Named> {
        if self.source.is_empty() {
            let sources = from_paths("--data-path", &self.data_path)?;
            return with_manifests(
                sources,
                "--manifest",
                if self.data_path.is_empty() { &[] } else { &self.manifest },
            );
        }
        if !self.data_path.is_empty() || !self.manifest.is_empty() {
            let problem = "data_path or manifest, and [source.NAME] tables, both name the data; give only one";
            return Err(Error::settings(problem));
        }
        let mut sources: Named = self.source.clone().into_iter().collect();
        sources.sort_by(|a, b| alphanumeric_sort::compare_str(&a.0, &b.0));
        checked(sources)
    }

    /// Any weights are accepted and have no effect: validation covers each source once.
    pub(crate) fn validation_sources(&self) -> Result<Named> {
        let only_validates = self.data_path.is_empty() && self.source.is_empty();
        let manifests = match only_validates && self.valid_manifest.is_empty() {
            true => &self.manifest,
            false => &self.valid_manifest,
        };
        with_manifests(
            from_paths("--valid-data-path", &self.valid_data_path)?,
            "--valid-manifest",
            manifests,
        )
    }
}

/// One source takes all the `manifests`. Those of a mixture take one name each.
fn with_manifests(mut sources: Named, flag: &str, manifests: &[DataPath]) -> Result<Named> {
    match &mut sources[..] {
        _ if manifests.is_empty() => {}
        [(_, only)] => only.manifest = manifests.to_vec(),
        all if all.len() == manifests.len() => {
            all.iter_mut()
                .zip(manifests)
                .for_each(|((_, it), name)| it.manifest = vec![name.clone()]);
        }
        all => {
            return Err(Error::settings(format!(
                "{flag} has {} name(s) for {} source(s) of tars; give one quoted name or pattern \
                 for each source",
                manifests.len(),
                all.len()
            )));
        }
    }
    Ok(sources)
}

/// `P P…` is one source. `W P… W P…` is a mixture, as in Megatron.
fn from_paths(flag: &str, paths: &[DataPath]) -> Result<Named> {
    let weight_in = |path: &DataPath| path.pattern.parse::<f64>().ok();
    let is_mixture = paths.len() > 1 && weight_in(&paths[0]).is_some();
    let mut sources: Vec<SourceSettings> = Vec::new();
    for path in paths {
        let weight = weight_in(path).filter(|_| is_mixture);
        match sources.last_mut() {
            // What follows a weight is a path, even if it looks like a number.
            Some(last) if weight.is_none() || last.path.is_empty() => last.path.push(path.clone()),
            _ if is_mixture => {
                let written_weight = Some(path.clone());
                sources.push(SourceSettings { weight, written_weight, ..Default::default() });
            }
            _ => sources.push(SourceSettings { path: vec![path.clone()], ..Default::default() }),
        }
    }
    let named = sources.into_iter().enumerate().map(|(number, it)| (number.to_string(), it));
    checked(named.collect()).map_err(|error| error.context(flag))
}

fn checked(sources: Named) -> Result<Named> {
    check_count(sources.len())?;
    for (name, source) in &sources {
        if name.is_empty() || name.contains(char::is_control) {
            return Err(Error::settings(format!(
                "a source is named {name:?}; give it a printable name"
            )));
        } else if source.path.is_empty() {
            return Err(Error::settings(format!("source {name} has no path; give it one")));
        }
        check_weight(name, source.weight.unwrap_or(1.0))?;
    }
    Ok(sources)
}

pub fn check_count(sources: usize) -> Result<()> {
    if sources <= MOST_SOURCES {
        return Ok(());
    }
    Err(Error::settings(format!("there are {sources} sources; give at most {MOST_SOURCES}")))
}

pub fn check_weight(source: &str, weight: f64) -> Result<()> {
    if weight >= 0.0 && weight.is_finite() {
        return Ok(());
    }
    Err(Error::settings(format!(
        "source {source} has the weight {weight}; give a number from 0 up"
    )))
}
