//! One pass over the validation data, with its sum.

use pretrain_loader as core;
use pretrain_loader::session::{Extent, ValidationPass};
use pyo3::prelude::*;

use crate::arrays::{self, Parts};
use crate::batch::{Batch, Sources};
use crate::calls::misuse;
use crate::guarded::Guarded;
use crate::input;
use crate::step::Step;

#[pyclass(frozen, module = "pretrain_loader._native")]
pub struct Validation {
    pub pass: Guarded<ValidationPass>,
    pub sources: Sources,
    pub extent: Extent,
}

#[pymethods]
impl Validation {
    fn current_or_next_step(&self, py: Python<'_>) -> PyResult<Option<Step>> {
        Ok(self.pass.advance(py, ValidationPass::current_or_next_step)?.map(Step))
    }

    fn next_step(&self, py: Python<'_>) -> PyResult<Option<Step>> {
        Ok(self.pass.advance(py, ValidationPass::next_step)?.map(Step))
    }

    fn next_batch<'py>(&self, py: Python<'py>) -> PyResult<Option<Parts<'py>>> {
        self.deliver(py, self.pass.advance(py, ValidationPass::next_batch)?)
    }

    fn next_batch_of<'py>(&self, py: Python<'py>, step: &Step) -> PyResult<Option<Parts<'py>>> {
        self.deliver(py, self.pass.advance(py, |pass, _| pass.next_batch_of(&step.0))?)
    }

    /// A second loop would be empty, and its result that of the first.
    fn check_not_over(&self, py: Python<'_>) -> PyResult<()> {
        self.pass.with(py, |pass, _| {
            if pass.is_over() {
                return Err(misuse(
                    "this validation is over; call loader.validation() for each pass",
                ));
            }
            Ok(())
        })
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.pass.close(py)
    }

    fn count_steps(&self) -> u64 {
        self.extent.steps
    }

    fn count_micro_batches(&self) -> Option<u64> {
        self.extent.micro_batches
    }

    fn add(&self, py: Python<'_>, batch: &Batch, losses: Vec<f64>) -> PyResult<()> {
        self.pass.with(py, |pass, _| pass.add(batch.info(), &losses))
    }

    fn add_groups(&self, py: Python<'_>, batch: &Batch, losses: Vec<f64>) -> PyResult<()> {
        self.pass.with(py, |pass, _| pass.add_groups(batch.info(), &losses))
    }

    fn reduce(&self, py: Python<'_>, is_partial: bool) -> PyResult<String> {
        let reduce =
            if is_partial { ValidationPass::reduce_partial } else { ValidationPass::reduce };
        Ok(input::to_json(&self.pass.with(py, reduce)?))
    }
}

impl Validation {
    fn deliver<'py>(
        &self,
        py: Python<'py>,
        batch: Option<core::Batch>,
    ) -> PyResult<Option<Parts<'py>>> {
        batch.map(|batch| arrays::parts(py, batch, &self.sources)).transpose()
    }
}
