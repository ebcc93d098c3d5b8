//! The core's rule for giving up a wait, for the waits of `_group.py`.

use std::time::Duration;

use pretrain_loader::comm;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// For a wait that shows no progress until it is done. Times are in seconds.
#[pyclass(module = "pretrain_loader._native")]
pub struct Watchdog(comm::Watchdog);

#[pymethods]
impl Watchdog {
    #[new]
    fn new(limit: f64) -> PyResult<Self> {
        let limit = Duration::try_from_secs_f64(limit)
            .map_err(|cause| PyValueError::new_err(cause.to_string()))?;
        Ok(Self(comm::Watchdog::new(limit)))
    }

    fn has_stalled(&mut self) -> bool {
        self.0.has_stalled(0)
    }

    fn silence(&self) -> f64 {
        self.0.silence().as_secs_f64()
    }

    fn pause(&self) -> f64 {
        self.0.pause().as_secs_f64()
    }
}
