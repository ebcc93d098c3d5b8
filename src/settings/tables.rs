//! The settings that are tables in a plan file: a mixture's sources, and the stages of a run.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::data_path::{DataPath, one_or_many};
use crate::base::tokens::Dtype;

/// One named source of a mixture: a `[source.NAME]` table of a plan file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SourceSettings {
    /// Its token files, read as one stream.
    #[serde(deserialize_with = "one_or_many")]
    pub path: Vec<DataPath>,
    /// Its share of the samples, relative to the other sources' weights. 1 unless set.
    pub weight: Option<f64>,
    /// Overrides [`Settings::max_epochs`](crate::Settings::max_epochs) for it.
    pub max_epochs: Option<f64>,
    /// Train on only this share of its samples, chosen by the seed. A smaller share is part of a
    /// larger one.
    pub fraction: Option<f64>,
    /// Overrides [`Settings::dtype`](crate::Settings::dtype) for its files.
    pub dtype: Option<Dtype>,
    /// Overrides [`Settings::field`](crate::Settings::field) for its files.
    pub field: Option<String>,
    /// The manifests of its tars, which then give records.
    #[serde(default, deserialize_with = "one_or_many")]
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
    /// A new length of the rows. One that divides the window cuts each window into rows. Any other
    /// starts a new pass of every source, and becomes the window.
    pub seq_length: Option<usize>,
}
