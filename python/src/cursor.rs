//! Walking through steps from Python, which can hold no borrow between two calls, and can call from
//! any thread, from a signal handler, or after a `fork`.

use std::sync::Mutex;

use pretrain_loader::comm::Comm;
use pretrain_loader::{self as core, Result};
use pyo3::prelude::*;

use crate::calls::{detached, misuse, needs_group, was_broken_off};
use crate::fork::Unforked;
use crate::group::SharedComm;

/// Training, or one validation.
pub trait Stream: Send {
    fn next_step(&mut self, comm: &dyn Comm) -> Result<Option<core::Step<'_>>>;
    fn current_step(&mut self) -> Option<core::Step<'_>>;
}

pub struct Cursor<S> {
    /// `None` once closed.
    walk: Unforked<Mutex<Option<Walk<S>>>>,
    pub comm: SharedComm,
}

pub struct Walk<S> {
    pub stream: S,
    /// Changes whenever a step ends, so that a `Step` cannot take the next one's micro-batches.
    serial: u64,
    was_interrupted: bool,
}

/// What is known of a step as it begins.
#[pyclass(frozen, module = "pretrain_loader._native")]
pub struct Step {
    serial: u64,
    #[pyo3(get)]
    number: u64,
    #[pyo3(get)]
    micro_batches: u64,
    #[pyo3(get)]
    global_groups: u64,
    global_targets: GlobalTargets,
}

impl Step {
    fn of(step: &core::Step<'_>, serial: u64) -> Self {
        Self {
            serial,
            number: step.number(),
            micro_batches: step.micro_batches(),
            global_groups: step.global_groups(),
            global_targets: GlobalTargets(step.known_global_targets()),
        }
    }
}

#[pymethods]
impl Step {
    #[getter]
    fn global_targets(&self) -> PyResult<u64> {
        self.global_targets.get()
    }
}

#[derive(Clone, Copy)]
pub struct GlobalTargets(pub Option<u64>);

impl GlobalTargets {
    pub fn get(self) -> PyResult<u64> {
        self.0.ok_or_else(|| needs_group("with masks or whole documents, global_targets"))
    }
}

pub type Taken = (core::Batch, GlobalTargets);

impl<S: Stream> Cursor<S> {
    pub fn new(stream: S, comm: SharedComm) -> Self {
        let walk = Walk { stream, serial: 0, was_interrupted: false };
        Self { walk: Unforked::new(Mutex::new(Some(walk))), comm }
    }

    pub fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Walk<S>, &dyn Comm) -> Result<T> + Send,
    ) -> PyResult<T> {
        self.locked(py, |walk| {
            let walk = walk.as_mut().ok_or_else(|| misuse("the loader is closed; make another"))?;
            work(walk, &*self.comm)
        })
    }

    pub fn close(&self, py: Python<'_>) -> PyResult<()> {
        // The child of a fork has nothing to stop.
        if self.walk.get().is_err() {
            return Ok(());
        }
        self.locked(py, |walk| {
            *walk = None;
            Ok(())
        })
    }

    fn locked<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Option<Walk<S>>) -> Result<T> + Send,
    ) -> PyResult<T> {
        // Waiting for the lock could be waiting for this very thread.
        let busy = |_| {
            misuse(
                "the loader is in use, by another thread or by the code that a signal handler \
                 interrupted; use it from one place at a time",
            )
        };
        detached(py, || work(&mut *self.walk.get()?.try_lock().map_err(busy)?))
    }
}

impl<S: Stream> Walk<S> {
    pub fn next_step(&mut self, comm: &dyn Comm) -> Result<Option<Step>> {
        self.serial += 1;
        let serial = self.serial;
        self.advance(|stream| Ok(stream.next_step(comm)?.map(|step| Step::of(&step, serial))))
    }

    /// For a new loop: the step under way if any of it is left, or else the next. `zip` and `break`
    /// can leave a step that was begun and never looked at.
    pub fn first_step(&mut self, comm: &dyn Comm) -> Result<Option<Step>> {
        let serial = self.serial;
        let unfinished = self.advance(|stream| {
            let step = stream.current_step().filter(|step| step.size_hint().1 != Some(0));
            Ok(step.map(|step| Step::of(&step, serial)))
        })?;
        unfinished.map_or_else(|| self.next_step(comm), |step| Ok(Some(step)))
    }

    /// From the step under way, or else from the next.
    pub fn next_batch(&mut self, comm: &dyn Comm) -> Result<Option<Taken>> {
        match self.take()? {
            None if self.next_step(comm)?.is_some() => self.take(),
            taken => Ok(taken),
        }
    }

    pub fn next_batch_of(&mut self, step: &Step) -> Result<Option<Taken>> {
        if step.serial == self.serial {
            return self.take();
        }
        Err(misuse(format!(
            "the loader has moved on from step {}; take its micro-batches before the next step",
            step.number
        )))
    }

    /// Notes that the stream has been put somewhere else.
    pub fn restart(&mut self) {
        (self.serial, self.was_interrupted) = (self.serial + 1, false);
    }

    fn take(&mut self) -> Result<Option<Taken>> {
        self.advance(|stream| {
            let Some(mut step) = stream.current_step() else { return Ok(None) };
            let targets = GlobalTargets(step.known_global_targets());
            Ok(step.next().transpose()?.map(|batch| (batch, targets)))
        })
    }

    fn advance<T>(&mut self, work: impl FnOnce(&mut S) -> Result<T>) -> Result<T> {
        if self.was_interrupted {
            return Err(misuse(
                "an exception broke off an earlier wait; to take that step again, call \
                 load_state_dict(state_dict()), or start a new validation",
            ));
        }
        let result = work(&mut self.stream);
        self.was_interrupted = was_broken_off();
        result
    }
}
