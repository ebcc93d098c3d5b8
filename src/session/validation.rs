//! One pass over the validation data, with a sum that refuses what would make its loss wrong.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::cursor::{Cursor, StepInfo, StepSource};
use crate::base::{Error, Result};
use crate::comm::Comm;
use crate::loader::{
    Batch, BatchInfo, LossSum, PlanView, Row, RowInfo, Step, Validation, ValidationLoss,
    needs_group,
};

/// The passes that this process has started.
static PASSES: AtomicU64 = AtomicU64::new(0);

/// One pass over the validation data, and the sum of its losses.
/// [`Session::validation`](super::Session::validation) starts one.
///
/// Every rank gets the same number of steps and micro-batches, made up with padding rows.
pub struct ValidationPass {
    cursor: Cursor<ValidationSteps>,
    sum: LossSum,
    /// Marks its batches.
    id: u64,
    group_size: usize,
    replicas: u64,
}

struct ValidationSteps {
    validation: Validation,
    is_over: bool,
}

impl StepSource for ValidationSteps {
    fn next_step(&mut self, comm: &dyn Comm) -> Result<Option<Step<'_>>> {
        let step = self.validation.next_step(comm)?;
        self.is_over = step.is_none();
        Ok(step)
    }

    fn current_step(&mut self) -> Option<Step<'_>> {
        self.validation.current_step()
    }
}

impl ValidationPass {
    pub(super) fn new(validation: Validation, sum: LossSum, plan: &PlanView) -> Self {
        Self {
            cursor: Cursor::new(ValidationSteps { validation, is_over: false }),
            sum,
            id: PASSES.fetch_add(1, Relaxed),
            group_size: plan.settings().group_size as usize,
            replicas: plan.replicas(),
        }
    }

    /// Every rank must call this. As [`Session::next_step`](super::Session::next_step).
    pub fn next_step(&mut self, comm: &dyn Comm) -> Result<Option<StepInfo>> {
        self.cursor.next_step(comm)
    }

    /// Every rank must call this. As
    /// [`Session::current_or_next_step`](super::Session::current_or_next_step).
    pub fn current_or_next_step(&mut self, comm: &dyn Comm) -> Result<Option<StepInfo>> {
        self.cursor.current_or_next_step(comm)
    }

    /// As [`Session::next_batch_of`](super::Session::next_batch_of).
    pub fn next_batch_of(&mut self, step: &StepInfo) -> Result<Option<Batch>> {
        let batch = self.cursor.next_batch_of(step)?;
        Ok(batch.map(|batch| self.marked(batch)))
    }

    /// Every rank must call this. As [`Session::next_batch`](super::Session::next_batch).
    pub fn next_batch(&mut self, comm: &dyn Comm) -> Result<Option<Batch>> {
        let batch = self.cursor.next_batch(comm)?;
        Ok(batch.map(|batch| self.marked(batch)))
    }

    /// Whether it has given its end or its loss. A new loop over it would be empty.
    pub fn is_over(&self) -> bool {
        self.cursor.source.is_over
    }

    /// Adds a batch, given for each row the **sum** of the losses of its targets. A row with no
    /// targets weighs nothing, whatever its loss.
    ///
    /// Under a token budget each document is a row. If there is only one source, one loss for the
    /// whole joined row will do, though its last bits then depend on the layout.
    ///
    /// It is an error, and adds nothing, if the batch is not from this pass or has been added
    /// already, or if the losses are not as many as its rows.
    pub fn add(&mut self, batch: &BatchInfo, losses: &[f64]) -> Result<()> {
        if let &[whole] = losses
            && batch.is_joined()
            && batch.rows().len() > 1
            && !self.sum.has_several_sources()
        {
            let mut by_row = vec![0.0; batch.rows().len()];
            by_row[batch.rows().position(|row| row.targets > 0).unwrap_or(0)] = whole;
            return self.add(batch, &by_row);
        }
        self.accept(batch, losses.len(), 1, if batch.is_joined() { "document" } else { "row" })?;
        for (row, &loss) in batch.rows().zip(losses) {
            self.sum.add(&without_arrays(row), loss);
        }
        Ok(())
    }

    /// Instead, given a loss for each `group_size` rows. The result is then the mean over groups.
    pub fn add_groups(&mut self, batch: &BatchInfo, losses: &[f64]) -> Result<()> {
        self.accept(batch, losses.len(), self.group_size, "group")?;
        let rows: Vec<_> = batch.rows().map(without_arrays).collect();
        for (group, &loss) in rows.chunks(self.group_size).zip(losses) {
            self.sum.add_group(group, loss);
        }
        Ok(())
    }

    /// Every rank must call this. Gives the loss, as [`LossSum::reduce`] does. If that finds
    /// batches missing, they can still be added.
    pub fn reduce(&mut self, comm: &dyn Comm) -> Result<ValidationLoss> {
        let loss = self.sum_to_reduce(comm)?.reduce(comm)?;
        self.cursor.source.is_over = true;
        Ok(loss)
    }

    /// Every rank must call this. Gives the loss so far, as [`LossSum::reduce_partial`] does. The
    /// pass can go on.
    pub fn reduce_partial(&mut self, comm: &dyn Comm) -> Result<ValidationLoss> {
        self.sum_to_reduce(comm)?.reduce_partial(comm)
    }

    fn sum_to_reduce(&self, comm: &dyn Comm) -> Result<LossSum> {
        if (comm.size() as u64) < self.replicas {
            return Err(needs_group("the validation loss"));
        }
        Ok(self.sum.clone())
    }

    fn marked(&self, mut batch: Batch) -> Batch {
        batch.set_validation_id(self.id);
        batch
    }

    /// Marks `batch` as added, if it may be with so many `losses`, one for each `unit` of rows.
    fn accept(&self, batch: &BatchInfo, losses: usize, unit_rows: usize, unit: &str) -> Result<()> {
        if batch.validation_id() != Some(self.id) {
            return Err(Error::settings(
                "that batch is not from this validation; add only its own",
            ));
        }
        let units = batch.rows().len() / unit_rows;
        if losses != units {
            return Err(Error::settings(format!(
                "there are {losses} losses for {units} {unit}s; give one for each {unit}, padding \
                 included"
            )));
        }
        if !batch.mark_added() {
            return Err(Error::settings("that batch has been added already; add each one once"));
        }
        Ok(())
    }
}

impl fmt::Debug for ValidationPass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ValidationPass").field("is_over", &self.is_over()).finish_non_exhaustive()
    }
}

/// The sum reads only a row's counts.
fn without_arrays(row: RowInfo<'_>) -> Row<'_> {
    row.with_arrays(&[], &[], None)
}
