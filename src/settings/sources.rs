//! From either way of naming data, a list of paths or source tables, to a list of named sources.

use super::data_path::DataPath;
use super::fields::Settings;
use super::tables::SourceSettings;
use crate::base::{Error, Result};

/// Megatron's limit, since its blend numbers them in 16 bits.
pub const MOST_SOURCES: usize = 32_767;

/// Sources in the natural order of their names, however they were listed.
pub type Named = Vec<(String, SourceSettings)>;

impl Settings {
    pub(crate) fn training_sources(&self) -> Result<Named> {
        if !self.source.is_empty() {
            return self.sources_from_tables();
        }
        if self.data_path.is_empty() {
            // The run only validates, and any manifests are those of its validation data.
            return Ok(Vec::new());
        }
        let sources = sources_from_paths("--data-path", &self.data_path)?;
        with_manifests(sources, "--manifest", &self.manifest)
    }

    /// Any weights are accepted and have no effect: validation covers each source once.
    pub(crate) fn validation_sources(&self) -> Result<Named> {
        let only_validates = self.data_path.is_empty() && self.source.is_empty();
        let manifests = if only_validates && self.valid_manifest.is_empty() {
            &self.manifest
        } else {
            &self.valid_manifest
        };
        let sources = sources_from_paths("--valid-data-path", &self.valid_data_path)?;
        with_manifests(sources, "--valid-manifest", manifests)
    }

    fn sources_from_tables(&self) -> Result<Named> {
        if !self.data_path.is_empty() || !self.manifest.is_empty() {
            return Err(Error::settings(
                "data_path or manifest, and [source.NAME] tables, both name the data; give only \
                 one",
            ));
        }
        let mut sources: Named = self.source.clone().into_iter().collect();
        sources.sort_by(|(a, _), (b, _)| alphanumeric_sort::compare_str(a, b));
        check_sources(&sources)?;
        Ok(sources)
    }
}

/// One source takes all the `manifests`. Those of a mixture take one name each.
fn with_manifests(mut sources: Named, flag: &str, manifests: &[DataPath]) -> Result<Named> {
    if manifests.is_empty() {
        return Ok(sources);
    }
    if let [(_, only)] = &mut sources[..] {
        only.manifest = manifests.to_vec();
        return Ok(sources);
    }
    if sources.len() != manifests.len() {
        return Err(Error::settings(format!(
            "{flag} has {} name(s) for {} source(s) of tars; give one quoted name or pattern for \
             each source",
            manifests.len(),
            sources.len()
        )));
    }
    for ((_, source), manifest) in sources.iter_mut().zip(manifests) {
        source.manifest = vec![manifest.clone()];
    }
    Ok(sources)
}

/// `P P…` is one source. `W P… W P…` is a mixture, as in Megatron. Sources are named by number.
fn sources_from_paths(flag: &str, paths: &[DataPath]) -> Result<Named> {
    let sources = match paths {
        [] => Vec::new(),
        [first, _, ..] if weight_in(first).is_some() => split_at_weights(paths),
        _ => vec![SourceSettings { path: paths.to_vec(), ..Default::default() }],
    };
    let mut named = Vec::new();
    for (number, source) in sources.into_iter().enumerate() {
        named.push((number.to_string(), source));
    }
    check_sources(&named).map_err(|error| error.context(flag))?;
    Ok(named)
}

/// The sources of a list that begins with a weight.
fn split_at_weights(items: &[DataPath]) -> Vec<SourceSettings> {
    let mut sources: Vec<SourceSettings> = Vec::new();
    for item in items {
        let weight = weight_in(item);
        match sources.last_mut() {
            // What follows a weight is a path, even if it looks like a number.
            Some(last) if weight.is_none() || last.path.is_empty() => last.path.push(item.clone()),
            _ => {
                let written_weight = Some(item.clone());
                sources.push(SourceSettings { weight, written_weight, ..Default::default() });
            }
        }
    }
    sources
}

fn weight_in(item: &DataPath) -> Option<f64> {
    item.pattern.parse().ok()
}

fn check_sources(sources: &Named) -> Result<()> {
    check_count(sources.len())?;
    for (name, source) in sources {
        if name.is_empty() || name.contains(char::is_control) {
            return Err(Error::settings(format!(
                "a source is named {name:?}; give it a printable name"
            )));
        }
        if source.path.is_empty() {
            return Err(Error::settings(format!("source {name} has no path; give it one")));
        }
        check_weight(name, source.weight.unwrap_or(1.0))?;
    }
    Ok(())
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
