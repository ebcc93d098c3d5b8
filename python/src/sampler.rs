//! The sampler of datasets that the loader does not read.

use numpy::PyReadonlyArray1;
use pretrain_loader::comm::settle;
use pretrain_loader::session::{self, Dataset, IndexBatch};
use pyo3::prelude::*;
use serde::Deserialize;

use crate::calls::{bad_settings, detached, exception};
use crate::{group, input};

#[pyclass(module = "pretrain_loader._native")]
pub struct BatchSampler(session::BatchSampler);

#[derive(Deserialize)]
struct Request {
    dataset: u64,
    validation: bool,
    /// Keywords that a sampler has no use for.
    foreign: Vec<String>,
    fault_in_lengths: Option<String>,
}

#[pymethods]
impl BatchSampler {
    #[new]
    fn new(
        py: Python<'_>,
        request: &str,
        lengths: Option<PyReadonlyArray1<'_, u64>>,
        settings: &str,
        rank_spec: &str,
        group: Option<Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let comm = group::comm(group)?;
        let lengths = lengths.map(|lengths| lengths.as_array().to_vec());
        let read = || {
            let request: Request = input::parse(request)?;
            if let Some(key) = request.foreign.first() {
                return Err(bad_settings(format!("{key} is not a setting of a sampler; drop it")));
            }
            if let Some(problem) = &request.fault_in_lengths {
                return Err(bad_settings(problem));
            }
            Ok((request, input::parse(settings)?, input::rank_spec(rank_spec)?))
        };
        detached(py, || {
            let (request, settings, rank) = settle(&*comm, read())?;
            let make = if request.validation {
                session::BatchSampler::validation
            } else {
                session::BatchSampler::training
            };
            let dataset = lengths.map_or(Dataset::from(request.dataset), Dataset::with_lengths);
            make(dataset, &settings, rank, &*comm).map(Self)
        })
    }

    fn indices(&self, epoch: Option<u64>) -> PyResult<IndexBatches> {
        let batches = self.0.batches(epoch).map_err(exception)?;
        Ok(IndexBatches { batches, group_size: self.0.group_size() })
    }

    fn state(&self, step: u64) -> PyResult<String> {
        Ok(input::to_json(&self.0.state(step).map_err(exception)?))
    }

    fn resume(&mut self, state: &str) -> PyResult<()> {
        let state = input::state(state).map_err(exception)?;
        self.0 = self.0.resumed(&state).map_err(exception)?;
        Ok(())
    }

    #[getter]
    fn start(&self) -> u64 {
        self.0.start()
    }

    #[getter]
    fn world_size(&self) -> u64 {
        self.0.replicas()
    }

    #[getter]
    fn total_steps(&self) -> u64 {
        self.0.total_steps()
    }

    #[getter]
    fn steps_per_epoch(&self) -> Option<u64> {
        self.0.steps_per_epoch()
    }

    #[getter]
    fn leftover_samples(&self) -> u64 {
        self.0.leftover_samples()
    }
}

#[pyclass(module = "pretrain_loader._native")]
pub struct IndexBatches {
    batches: session::IndexBatches,
    group_size: u64,
}

/// The fields of `Indices`.
type Parts = (Vec<u64>, Vec<bool>, u64, bool, u64);

#[pymethods]
impl IndexBatches {
    fn __len__(&self, py: Python<'_>) -> PyResult<usize> {
        Ok(detached(py, || self.batches.total())? as usize)
    }

    fn __iter__(this: PyRef<'_, Self>) -> PyRef<'_, Self> {
        this
    }

    fn __next__(&mut self, py: Python<'_>) -> PyResult<Option<Parts>> {
        let batch = detached(py, || self.batches.next().transpose())?;
        let Some(IndexBatch { items, step, ends_step, global_samples, .. }) = batch else {
            return Ok(None);
        };
        // Padding is the dataset's first group, which any collate function can take.
        let indices = (0..).zip(&items).map(|(row, item)| item.unwrap_or(row % self.group_size));
        let is_real = items.iter().map(Option::is_some);
        Ok(Some((indices.collect(), is_real.collect(), step, ends_step, global_samples)))
    }
}
