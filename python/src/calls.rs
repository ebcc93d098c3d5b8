//! Calling the core: without the GIL, open to Ctrl-C, and with its errors as exceptions.

use std::cell::RefCell;
use std::fmt::Display;

use pretrain_loader::session::interruptible;
use pretrain_loader::{Error, ErrorKind, Result};
use pyo3::import_exception;
use pyo3::prelude::*;

use crate::logging;

import_exception!(pretrain_loader._errors, SettingsError);
import_exception!(pretrain_loader._errors, DataError);
import_exception!(pretrain_loader._errors, JobError);

thread_local! {
    /// What Python raised under the call that this thread is in. The core cannot carry it.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Does `work` while other Python threads run. An exception from a signal handler or from the
/// group breaks it off, and is raised in place of its result.
pub fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    let result = py.detach(|| interruptible(is_interrupted, work));
    let raised = RAISED.take();
    logging::flush(py)?;
    match raised {
        Some(raised) => Err(raised),
        None => result.map_err(exception),
    }
}

/// Runs Python code from within [`detached`], unless some has already raised.
pub fn attached<T>(work: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T> {
    if !was_broken_off() {
        match Python::attach(work) {
            Ok(value) => return Ok(value),
            Err(raised) => RAISED.set(Some(raised)),
        }
    }
    Err(Error::new(ErrorKind::Job, "interrupted"))
}

/// Whether Python has raised under the call that this thread is in.
pub fn was_broken_off() -> bool {
    RAISED.with_borrow(Option::is_some)
}

fn is_interrupted() -> bool {
    attached(|py| logging::flush(py).and_then(|()| py.check_signals())).is_err()
}

pub fn exception(error: Error) -> PyErr {
    let raised = match error.kind() {
        ErrorKind::Settings => SettingsError::new_err(error.to_string()),
        ErrorKind::File => DataError::new_err(error.to_string()),
        _ => JobError::new_err(error.to_string()),
    };
    let marked =
        Python::attach(|py| raised.value(py).setattr("on_every_rank", error.is_on_every_rank()));
    marked.err().unwrap_or(raised)
}

pub fn bad_settings(message: impl Display) -> Error {
    Error::new(ErrorKind::Settings, message)
}

pub fn misuse(message: impl Display) -> Error {
    Error::new(ErrorKind::Job, message)
}
