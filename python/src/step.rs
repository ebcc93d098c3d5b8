//! What is known of a step as it begins.

use pretrain_loader::session::StepInfo;
use pyo3::prelude::*;

use crate::calls::exception;

#[pyclass(frozen, module = "pretrain_loader._native")]
pub struct Step(pub StepInfo);

#[pymethods]
impl Step {
    #[getter]
    fn number(&self) -> u64 {
        self.0.number
    }

    #[getter]
    fn micro_batches(&self) -> u64 {
        self.0.micro_batches
    }

    #[getter]
    fn global_groups(&self) -> u64 {
        self.0.global_groups
    }

    #[getter]
    fn global_targets(&self) -> PyResult<u64> {
        self.0.global_targets().map_err(exception)
    }
}
