//! Text to tokens.

use std::path::PathBuf;

use pretrain_loader::DataPath;
use pretrain_loader::comm::settle;
use pyo3::prelude::*;
use serde::Deserialize;

use crate::calls::detached;
use crate::{group, input};

#[derive(Deserialize)]
struct Request {
    input: Vec<DataPath>,
    output_prefix: PathBuf,
}

#[pyfunction]
pub fn prepare(
    py: Python<'_>,
    request: &str,
    settings: &str,
    group: Option<Bound<'_, PyAny>>,
) -> PyResult<String> {
    let comm = group::comm(group)?;
    let read = || Ok((input::parse(request)?, input::parse(settings)?));
    let report = detached(py, || {
        let (Request { input, output_prefix }, settings) = settle(&*comm, read())?;
        pretrain_loader::prepare::prepare(&settings, &input, &output_prefix, &*comm, |_, _, _| {})
    })?;
    Ok(input::to_json(&report))
}
