//! The training loader.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use pretrain_loader::comm::{Comm, settle};
use pretrain_loader::session::{Options, PlanView, Session, Stats};
use pretrain_loader::{self as core, Result};
use pyo3::prelude::*;
use serde_json::json;

use crate::arrays::{self, Parts};
use crate::batch::Sources;
use crate::calls::{bad_settings, detached, exception};
use crate::guarded::Guarded;
use crate::plan_file::PlanFile;
use crate::step::Step;
use crate::validation::Validation;
use crate::{group, input};

#[pyclass(frozen, module = "pretrain_loader._native")]
pub struct Loader {
    session: Guarded<Session>,
    sources: Sources,
    progress: Mutex<Progress>,
}

/// What may be asked even while the loader is waiting, as by a signal handler that saves the state.
struct Progress {
    plan: PlanView,
    /// How often `plan` has been replaced by a resume.
    resumes: u64,
    position: u64,
    has_ended: bool,
    stats: Stats,
}

#[pymethods]
impl Loader {
    #[new]
    fn new(
        py: Python<'_>,
        plan_file: &PlanFile,
        keywords: &str,
        rank_spec: &str,
        group: Option<Bound<'_, PyAny>>,
        views: bool,
    ) -> PyResult<Self> {
        let comm = group::comm(group)?;
        let read = || {
            let settings = plan_file.overridden_with(keywords)?;
            let mut options = Options::default();
            options.rank = Some(input::rank_spec(rank_spec)?);
            options.contiguous = !views;
            Ok((settings, options))
        };
        let session = detached(py, || {
            let (settings, options) = settle(&*comm, read())?;
            Session::new(&settings, &options, &*comm)
        })?;
        let progress = Progress {
            plan: session.plan_view(),
            resumes: 0,
            position: session.loader().position(),
            has_ended: false,
            stats: Stats::default(),
        };
        Ok(Self {
            sources: session.loader().sources().map(String::from).collect(),
            session: Guarded::new(session, comm),
            progress: Mutex::new(progress),
        })
    }

    fn current_or_next_step(&self, py: Python<'_>) -> PyResult<Option<Step>> {
        Ok(self.advance(py, Session::current_or_next_step)?.map(Step))
    }

    fn next_step(&self, py: Python<'_>) -> PyResult<Option<Step>> {
        Ok(self.advance(py, Session::next_step)?.map(Step))
    }

    fn next_batch<'py>(&self, py: Python<'py>) -> PyResult<Option<Parts<'py>>> {
        self.deliver(py, self.advance(py, Session::next_batch)?)
    }

    fn next_batch_of<'py>(&self, py: Python<'py>, step: &Step) -> PyResult<Option<Parts<'py>>> {
        self.deliver(py, self.advance(py, |session, _| session.next_batch_of(&step.0))?)
    }

    /// It leaves the session alone, so any thread may call it while another trains.
    fn batch_at<'py>(&self, py: Python<'py>, step: i128) -> PyResult<Parts<'py>> {
        let resumes = self.progress().resumes;
        let mut plan = self.progress().plan.clone();
        let batch = detached(py, || {
            self.session.check_is_open()?;
            match u64::try_from(step) {
                Ok(step) => plan.batch_at(step),
                Err(_) => Err(bad_settings(format!("there is no step {step}; steps count from 0"))),
            }
        })?;
        self.keep_tables(plan, resumes);
        arrays::parts(py, batch, &self.sources)
    }

    fn validation(&self, py: Python<'_>) -> PyResult<Validation> {
        let extent = self.progress().plan.validation_extent();
        self.session.with(py, |session, _| {
            let Some(pass) = session.validation() else {
                let problem = "there is no validation data; give --split or --valid-data-path";
                return Err(bad_settings(problem));
            };
            Ok(Validation {
                pass: Guarded::new(pass, Arc::clone(&self.session.comm)),
                sources: session.loader().validation_sources().map(String::from).collect(),
                extent,
            })
        })
    }

    fn state(&self, step: Option<i128>) -> PyResult<String> {
        let Progress { plan, position, .. } = &*self.progress();
        let last = plan.total_steps();
        let step = match step {
            None => *position,
            Some(step) if (0..=last.into()).contains(&step) => step as u64,
            Some(step) => {
                let problem = format!("there is no state at step {step}; give 0 to {last}");
                return Err(exception(bad_settings(problem)));
            }
        };
        Ok(input::to_json(&plan.state(step)))
    }

    fn passes(&self, py: Python<'_>) -> PyResult<Vec<(&String, f64)>> {
        let passes = self.session.with(py, |session, _| Ok(session.loader().passes()))?;
        Ok(self.sources.iter().zip(passes).collect())
    }

    fn validation_samples(&self) -> Vec<(String, u64)> {
        self.progress().plan.validation_samples()
    }

    fn resume(&self, py: Python<'_>, state: &str) -> PyResult<()> {
        let state = input::state(state).map_err(exception)?;
        let plan = self.session.restart(py, |session| {
            session.resume(&state)?;
            Ok(session.plan_view())
        })?;
        let mut progress = self.progress();
        progress.plan = plan;
        progress.resumes += 1;
        progress.position = state.step();
        progress.has_ended = false;
        Ok(())
    }

    fn should_stop(&self, py: Python<'_>, wish: bool) -> PyResult<bool> {
        self.session.with(py, |session, comm| session.should_stop(wish, comm))
    }

    fn check_data(&self, py: Python<'_>) -> PyResult<()> {
        self.session.with(py, |session, comm| session.loader().check_data(comm))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.session.close(py)
    }

    /// The fields of `Stats` in `_loader.py`.
    fn stats(&self) -> String {
        let Progress { plan, stats, .. } = &*self.progress();
        let mut samples = BTreeMap::new();
        let mut repetitive_rows = BTreeMap::new();
        for (source, name) in self.sources.iter().enumerate() {
            samples.insert(name, stats.samples_of(source));
            repetitive_rows.insert(name, stats.repetitive_rows_of(source));
        }
        input::to_json(&json!({
            "steps": stats.steps,
            "micro_batches": stats.micro_batches,
            "tokens": stats.tokens,
            "targets": stats.targets,
            "samples": samples,
            "padding_rows": stats.padding_rows,
            "padding_tokens": stats.padding_tokens,
            "truncated_documents": stats.truncated_documents,
            "truncated_tokens": stats.truncated_tokens,
            "truncated_before_targets": stats.truncated_before_targets,
            "dropped_documents": stats.dropped_documents,
            "excluded_tokens": stats.excluded_tokens,
            "repetitive_rows": repetitive_rows,
            "leftover_samples": plan.leftover_samples(),
            "wait_s": stats.wait.as_secs_f64(),
            "elapsed_s": stats.elapsed.as_secs_f64(),
        }))
    }

    fn count_steps(&self) -> u64 {
        self.progress().plan.extent().steps
    }

    fn count_micro_batches(&self) -> Option<u64> {
        self.progress().plan.extent().micro_batches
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
        self.progress().plan.replica()
    }

    #[getter]
    fn world_size(&self) -> u64 {
        self.progress().plan.replicas()
    }

    #[getter]
    fn seed(&self) -> u64 {
        self.progress().plan.seed()
    }

    #[getter]
    fn total_steps(&self) -> u64 {
        self.progress().plan.total_steps()
    }

    #[getter]
    fn planned_steps(&self) -> u64 {
        self.progress().plan.planned_steps()
    }

    #[getter]
    fn has_uneven_targets(&self) -> bool {
        self.progress().plan.has_uneven_targets()
    }

    #[getter]
    fn keeps_documents_apart(&self) -> bool {
        self.progress().plan.keeps_documents_apart()
    }

    #[getter]
    fn steps_per_epoch(&self) -> Option<u64> {
        self.progress().plan.steps_per_epoch()
    }
}

impl Loader {
    /// It is held only with the GIL, and never while Python runs, so it is always free.
    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps any tables that a copy of the plan has built, unless a resume has outdated the copy.
    fn keep_tables(&self, plan: PlanView, resumes_when_copied: u64) {
        let mut progress = self.progress();
        if progress.resumes == resumes_when_copied {
            progress.plan = plan;
        }
    }

    /// Takes the next step or micro-batch, and notes the wait and where it led.
    fn advance<T: Send>(
        &self,
        py: Python<'_>,
        take: impl FnOnce(&mut Session, &dyn Comm) -> Result<Option<T>> + Send,
    ) -> PyResult<Option<T>> {
        let asked = Instant::now();
        let (next, position) = self.session.advance(py, |session, comm| {
            let next = take(session, comm)?;
            Ok((next, session.loader().position()))
        })?;
        let mut progress = self.progress();
        progress.position = position;
        progress.has_ended = next.is_none();
        progress.stats.count_wait(asked);
        Ok(next)
    }

    fn deliver<'py>(
        &self,
        py: Python<'py>,
        batch: Option<core::Batch>,
    ) -> PyResult<Option<Parts<'py>>> {
        let Some(batch) = batch else { return Ok(None) };
        self.count(&batch);
        arrays::parts(py, batch, &self.sources).map(Some)
    }

    fn count(&self, batch: &core::Batch) {
        let stats = &mut self.progress().stats;
        stats.count_batch(batch.info());
        stats.count_rows(batch.info());
    }
}
