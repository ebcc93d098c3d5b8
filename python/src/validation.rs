//! One pass over the validation data, with its sum.

use std::sync::atomic::Ordering::Relaxed;

use pretrain_loader::comm::Comm;
use pretrain_loader::internals::Extent;
use pretrain_loader::{self as core, LossSum, Result};
use pyo3::prelude::*;

use crate::arrays::Parts;
use crate::batch::{Batch, Sources};
use crate::calls::{bad_settings, misuse, needs_group};
use crate::cursor::{Cursor, Step, Stream};
use crate::input;

#[pyclass(frozen, module = "pretrain_loader._native")]
pub struct Validation {
    pub cursor: Cursor<Pass>,
    pub sources: Sources,
    pub extent: Extent,
    pub group_size: usize,
    pub reaches_all_replicas: bool,
}

pub struct Pass {
    pub steps: core::Validation,
    pub sum: LossSum,
    pub is_spent: bool,
}

impl Stream for Pass {
    fn next_step(&mut self, comm: &dyn Comm) -> Result<Option<core::Step<'_>>> {
        let step = self.steps.next_step(comm)?;
        self.is_spent = step.is_none();
        Ok(step)
    }

    fn current_step(&mut self) -> Option<core::Step<'_>> {
        self.steps.current_step()
    }
}

#[pymethods]
impl Validation {
    fn first_step(&self, py: Python<'_>) -> PyResult<Option<Step>> {
        self.cursor.with(py, |walk, comm| walk.first_step(comm))
    }

    fn next_step(&self, py: Python<'_>) -> PyResult<Option<Step>> {
        self.cursor.with(py, |walk, comm| walk.next_step(comm))
    }

    fn next_batch<'py>(&self, py: Python<'py>) -> PyResult<Option<Parts<'py>>> {
        let taken = self.cursor.with(py, |walk, comm| walk.next_batch(comm))?;
        taken.map(|taken| Batch::parts(py, taken, &self.sources)).transpose()
    }

    fn next_batch_of<'py>(&self, py: Python<'py>, step: &Step) -> PyResult<Option<Parts<'py>>> {
        let taken = self.cursor.with(py, |walk, _| walk.next_batch_of(step))?;
        taken.map(|taken| Batch::parts(py, taken, &self.sources)).transpose()
    }

    /// A second loop would be empty, and its result that of the first.
    fn check_unspent(&self, py: Python<'_>) -> PyResult<()> {
        self.cursor.with(py, |walk, _| match walk.stream.is_spent {
            true => Err(misuse("this validation is over; call loader.validation() for each pass")),
            false => Ok(()),
        })
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.cursor.close(py)
    }

    fn extent(&self) -> (u64, u64) {
        (self.extent.steps, self.extent.micro_batches)
    }

    fn add(
        &self,
        py: Python<'_>,
        batch: &Batch,
        losses: Vec<f64>,
        per_group: bool,
    ) -> PyResult<()> {
        self.cursor.with(py, |walk, _| {
            let rows: Vec<_> = batch.core().bare_rows().collect();
            let (size, unit) = if per_group { (self.group_size, "group") } else { (1, "row") };
            if !batch.is_from(&self.sources) {
                return Err(bad_settings("that batch is not from this validation; add only its own"));
            } else if losses.len() * size != rows.len() {
                return Err(bad_settings(format!(
                    "there are {} losses for {} {unit}s; give one for each {unit}, padding included",
                    losses.len(),
                    rows.len() / size
                )));
            } else if batch.was_added.swap(true, Relaxed) {
                return Err(bad_settings("that batch has been added already; add each one once"));
            }
            for (rows, loss) in rows.chunks(size).zip(losses) {
                match per_group {
                    true => walk.stream.sum.add_group(rows, loss),
                    false => walk.stream.sum.add(&rows[0], loss),
                }
            }
            Ok(())
        })
    }

    fn reduce(&self, py: Python<'_>) -> PyResult<String> {
        if !self.reaches_all_replicas {
            return Err(needs_group("the validation loss"));
        }
        let loss = self.cursor.with(py, |walk, comm| {
            walk.stream.sum.clone().reduce(comm).inspect(|_| walk.stream.is_spent = true)
        })?;
        Ok(input::to_json(&loss))
    }
}
