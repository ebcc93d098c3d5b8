//! The owner of a micro-batch's memory, and all that is known of it besides its arrays.

use std::sync::Arc;

use pretrain_loader::session::{BatchInfo, RowInfo};
use pyo3::prelude::*;

use crate::calls::exception;
use crate::fork::Unforked;

/// The names of the training sources, or of the validation ones.
pub type Sources = Arc<[String]>;

#[pyclass(frozen, module = "pretrain_loader._native")]
pub struct Batch {
    info: Unforked<BatchInfo>,
    sources: Sources,
}

/// The fields of `Sample` in `_batch.py`.
type Sample<'a> = (u64, &'a str, u64, u64, usize, u64);

/// The fields of `Record` in `_batch.py`.
type Record<'a> = (&'a str, &'a [u8], &'a str);

impl Batch {
    pub fn new(info: BatchInfo, sources: &Sources) -> Self {
        Self { info: Unforked::new(info), sources: Arc::clone(sources) }
    }

    pub fn info(&self) -> &BatchInfo {
        self.info.peek()
    }

    fn sample_of(&self, row: RowInfo<'_>) -> Option<Sample<'_>> {
        let id = row.sample?;
        Some((id.slot, &self.sources[id.source], id.pass, id.number, row.targets, row.truncated))
    }
}

#[pymethods]
impl Batch {
    #[getter]
    fn step(&self) -> u64 {
        self.info().step()
    }

    #[getter]
    fn ends_step(&self) -> bool {
        self.info().ends_step()
    }

    #[getter]
    fn targets(&self) -> u64 {
        self.info().targets()
    }

    #[getter]
    fn ignore_label(&self) -> i64 {
        self.info().ignore_label()
    }

    #[getter]
    fn global_targets(&self) -> PyResult<u64> {
        self.info().global_targets().map_err(exception)
    }

    #[getter]
    fn is_packed(&self) -> bool {
        self.info().is_packed()
    }

    fn samples(&self) -> Vec<Option<Sample<'_>>> {
        self.info().rows().map(|row| self.sample_of(row)).collect()
    }

    /// Where each row's inputs begin and end in the flattened batch.
    fn edges(&self) -> Vec<(usize, usize)> {
        self.info().rows().map(|row| (row.first_input, row.first_input + row.inputs)).collect()
    }

    fn lengths(&self) -> Vec<usize> {
        self.info().rows().map(|row| row.length).collect()
    }

    fn records(&self) -> Vec<Option<Record<'_>>> {
        let records = self.info().rows().map(|row| row.record);
        records.map(|row| row.map(|record| (record.member, record.bytes, record.entry))).collect()
    }
}
