//! A loader's `config`, which is read once, before there is a group.

use std::path::PathBuf;

use pretrain_loader::{Result, Settings};
use pyo3::prelude::*;
use serde::Deserialize;
use serde_json::json;

use crate::calls::{detached, exception};
use crate::input;

/// A plan file's settings, or the defaults if there is none. A fault in it is kept rather than
/// raised, until the ranks have a group through which to share it.
#[pyclass(frozen, module = "pretrain_loader._native")]
pub struct PlanFile(Result<Settings>);

#[derive(Deserialize)]
struct Request {
    config: Option<PathBuf>,
}

#[pymethods]
impl PlanFile {
    #[new]
    fn new(py: Python<'_>, request: &str) -> PyResult<Self> {
        detached(py, || Ok(Self(read(request))))
    }

    /// The settings that decide which group is made, or `None` if the file is at fault.
    fn group_settings(&self) -> Option<String> {
        let settings = self.0.as_ref().ok()?;
        Some(input::to_json(&json!({
            // JSON has no infinity.
            "timeout": settings.timeout.min(f64::MAX),
            "tensor_model_parallel_size": settings.tensor_model_parallel_size,
            "context_parallel_size": settings.context_parallel_size,
            "pipeline_model_parallel_size": settings.pipeline_model_parallel_size,
        })))
    }

    /// Raises its fault, if it has one.
    fn check(&self) -> PyResult<()> {
        self.0.clone().map(drop).map_err(exception)
    }
}

impl PlanFile {
    /// Its settings, with those in the JSON object `keywords` in their place.
    pub fn overridden_with(&self, keywords: &str) -> Result<Settings> {
        let mut settings = self.0.clone()?;
        settings.override_with(keywords)?;
        Ok(settings)
    }
}

/// The settings that the request's plan file gives, as they are written, in a JSON object. It
/// lacks those that the `keywords` say in another way.
#[pyfunction]
pub fn given_in_plan_file(
    py: Python<'_>,
    request: &str,
    keywords: Vec<String>,
) -> PyResult<String> {
    detached(py, || {
        let mut given = serde_json::Map::new();
        if let Some(path) = input::parse::<Request>(request)?.config {
            let file = pretrain_loader::PlanFile::read(path)?;
            // This names the line of a value that has the wrong type.
            file.settings()?;
            given = file.given_settings()?;
        }
        for key in keywords.iter().flat_map(|key| Settings::alternatives_to(key)) {
            given.remove(*key);
        }
        Ok(input::to_json(&given))
    })
}

fn read(request: &str) -> Result<Settings> {
    match input::parse::<Request>(request)?.config {
        Some(path) => Settings::from_file(path),
        None => Ok(Settings::default()),
    }
}
