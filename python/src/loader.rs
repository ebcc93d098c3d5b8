//! The training loader.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use pretrain_loader::comm::{Comm, StopVote, settle};
use pretrain_loader::internals::PlanView;
use pretrain_loader::{self as core, Preview, Result, Settings};
use pyo3::prelude::*;

use crate::arrays::Parts;
use crate::batch::{Batch, Sources};
use crate::calls::{bad_settings, detached, exception, needs_group};
use crate::cursor::{Cursor, GlobalTargets, Step, Stream, Taken, Walk};
use crate::stats::Stats;
use crate::validation::{Pass, Validation};
use crate::{group, input};

#[pyclass(frozen, module = "pretrain_loader._native")]
pub struct Loader {
    cursor: Cursor<Training>,
    sources: Sources,
    progress: Mutex<Progress>,
}

struct Training {
    loader: core::Loader,
    vote: StopVote,
    /// Kept for the sake of any tables that it has built.
    preview: Option<Preview>,
}

/// What may be asked even while the loader is waiting, as by a signal handler that saves the state.
struct Progress {
    course: PlanView,
    position: u64,
    has_ended: bool,
    stats: Stats,
}

impl Stream for Training {
    fn next_step(&mut self, comm: &dyn Comm) -> Result<Option<core::Step<'_>>> {
        self.loader.next_step(comm)
    }

    fn current_step(&mut self) -> Option<core::Step<'_>> {
        self.loader.current_step()
    }
}

#[pymethods]
impl Loader {
    #[new]
    fn new(
        py: Python<'_>,
        settings: &str,
        seat: &str,
        group: Option<Bound<'_, PyAny>>,
        views: bool,
    ) -> PyResult<Self> {
        let comm = group::comm(group)?;
        let read = || Ok((input::parse::<Settings>(settings)?, input::seat(seat)?));
        let loader = detached(py, || {
            let (mut settings, seat) = settle(&*comm, read())?;
            settings.contiguous = !views;
            core::Loader::seated(&settings, seat, &*comm)
        })?;
        let sources: Sources = loader.sources().map(String::from).collect();
        let (course, position, stats) =
            (loader.course(), loader.position(), Stats::new(sources.len()));
        let progress = Mutex::new(Progress { course, position, has_ended: false, stats });
        let training = Training { loader, vote: StopVote::new(), preview: None };
        Ok(Self { cursor: Cursor::new(training, comm), sources, progress })
    }

    fn first_step(&self, py: Python<'_>) -> PyResult<Option<Step>> {
        self.advance(py, Walk::first_step)
    }

    fn next_step(&self, py: Python<'_>) -> PyResult<Option<Step>> {
        self.advance(py, Walk::next_step)
    }

    fn next_batch<'py>(&self, py: Python<'py>) -> PyResult<Option<Parts<'py>>> {
        self.deliver(py, self.advance(py, Walk::next_batch)?)
    }

    fn next_batch_of<'py>(&self, py: Python<'py>, step: &Step) -> PyResult<Option<Parts<'py>>> {
        self.deliver(py, self.advance(py, |walk, _| walk.next_batch_of(step))?)
    }

    fn batch_at<'py>(&self, py: Python<'py>, step: i128) -> PyResult<Parts<'py>> {
        let batch = self.cursor.with(py, |walk, _| {
            let outside = |_| bad_settings(format!("there is no step {step}; steps count from 0"));
            let Training { loader, preview, .. } = &mut walk.stream;
            let preview = preview.get_or_insert_with(|| Preview::of(loader.course()));
            Ok(preview.show(step.try_into().map_err(outside)?)?.batch)
        })?;
        let targets = GlobalTargets(Some(batch.global_targets()));
        Batch::parts(py, (batch, targets), &self.sources)
    }

    fn validation(&self, py: Python<'_>) -> PyResult<Validation> {
        self.cursor.with(py, |walk, _| {
            let none = "there is no validation data; give --split or --valid-data-path";
            let (loader, course) = (&walk.stream.loader, walk.stream.loader.course());
            let steps = loader.validation().ok_or_else(|| bad_settings(none))?;
            let pass = Pass { steps, sum: loader.loss_sum(), is_spent: false };
            let comm = &self.cursor.comm;
            Ok(Validation {
                cursor: Cursor::new(pass, Arc::clone(comm)),
                sources: loader.validation_sources().map(String::from).collect(),
                extent: course.validation_extent(),
                group_size: course.settings().group_size as usize,
                reaches_all_replicas: comm.size() as u64 >= course.replicas(),
            })
        })
    }

    fn state(&self) -> String {
        let progress = self.progress();
        input::to_json(&progress.course.state(progress.position))
    }

    fn resume(&self, py: Python<'_>, state: &str) -> PyResult<()> {
        let state = input::state(state).map_err(exception)?;
        let course = self.cursor.with(py, |walk, _| {
            walk.stream.loader.resume(&state)?;
            walk.stream.preview = None;
            walk.restart();
            Ok(walk.stream.loader.course())
        })?;
        let progress = &mut *self.progress();
        (progress.course, progress.position, progress.has_ended) = (course, state.step(), false);
        Ok(())
    }

    fn should_stop(&self, py: Python<'_>, wish: bool) -> PyResult<bool> {
        if self.cursor.comm.size() == 1 && self.progress().course.ranks() > 1 {
            return Err(needs_group("should_stop"));
        }
        self.cursor.with(py, |walk, comm| walk.stream.vote.should_stop(wish, comm))
    }

    fn check_data(&self, py: Python<'_>) -> PyResult<()> {
        self.cursor.with(py, |walk, comm| walk.stream.loader.check_data(comm))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.cursor.close(py)
    }

    fn stats(&self) -> String {
        let progress = self.progress();
        input::to_json(&progress.stats.report(&self.sources, progress.course.leftover_samples()))
    }

    fn extent(&self) -> (u64, u64) {
        let extent = self.progress().course.extent();
        (extent.steps, extent.micro_batches)
    }

    #[getter]
    fn has_ended(&self) -> bool {
        self.progress().has_ended
    }

    #[getter]
    fn position(&self) -> u64 {
        self.progress().position
    }

    #[getter]
    fn rank(&self) -> u64 {
        self.progress().course.replica()
    }

    #[getter]
    fn world_size(&self) -> u64 {
        self.progress().course.replicas()
    }

    #[getter]
    fn seed(&self) -> u64 {
        self.progress().course.seed()
    }

    #[getter]
    fn total_steps(&self) -> u64 {
        self.progress().course.total_steps()
    }

    #[getter]
    fn steps_per_epoch(&self) -> Option<u64> {
        self.progress().course.steps_per_epoch()
    }
}

impl Loader {
    /// It is held only with the GIL, and never while Python runs, so it is always free.
    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn advance<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Walk<Training>, &dyn Comm) -> Result<Option<T>> + Send,
    ) -> PyResult<Option<T>> {
        let asked = Instant::now();
        let (next, position) = self
            .cursor
            .with(py, |walk, comm| Ok((work(walk, comm)?, walk.stream.loader.position())))?;
        let progress = &mut *self.progress();
        (progress.position, progress.has_ended) = (position, next.is_none());
        progress.stats.count_wait(asked);
        Ok(next)
    }

    fn deliver<'py>(&self, py: Python<'py>, taken: Option<Taken>) -> PyResult<Option<Parts<'py>>> {
        let Some(taken) = taken else { return Ok(None) };
        self.progress().stats.count(&taken.0);
        Batch::parts(py, taken, &self.sources).map(Some)
    }
}
