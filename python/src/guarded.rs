//! Holding a session or a validation for Python, which can call from any thread, from a signal
//! handler, after `close` or after a `fork`.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pretrain_loader::comm::Comm;
use pretrain_loader::{Error, Result};
use pyo3::prelude::*;

use crate::calls::{detached, misuse, was_broken_off};
use crate::fork::Unforked;
use crate::group::SharedComm;

pub struct Guarded<T> {
    /// `None` once closed.
    open: Unforked<Mutex<Option<Open<T>>>>,
    /// The same, for a caller that must not take the lock.
    is_closed: AtomicBool,
    pub comm: SharedComm,
}

struct Open<T> {
    value: T,
    /// Whether an exception broke off a wait, which may have lost a micro-batch.
    was_interrupted: bool,
}

impl<T: Send> Guarded<T> {
    pub fn new(value: T, comm: SharedComm) -> Self {
        let open = Open { value, was_interrupted: false };
        let open = Unforked::new(Mutex::new(Some(open)));
        Self { open, is_closed: AtomicBool::new(false), comm }
    }

    /// Fails after `close` or a `fork`, but not while another thread is at work.
    pub fn check_is_open(&self) -> Result<()> {
        self.open.get()?;
        if self.is_closed.load(Relaxed) { Err(closed()) } else { Ok(()) }
    }

    /// Does `work`, which leaves the position alone, without the GIL.
    pub fn with<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut T, &dyn Comm) -> Result<R> + Send,
    ) -> PyResult<R> {
        self.if_open(py, |open| work(&mut open.value, &*self.comm))
    }

    /// Does `work`, which takes a step or a micro-batch, unless an earlier wait was broken off.
    pub fn advance<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut T, &dyn Comm) -> Result<R> + Send,
    ) -> PyResult<R> {
        self.if_open(py, |open| {
            if open.was_interrupted {
                return Err(misuse(
                    "an exception broke off an earlier wait; to take that step again, call \
                     load_state_dict(state_dict()), or start a new validation",
                ));
            }
            let result = work(&mut open.value, &*self.comm);
            open.was_interrupted = was_broken_off();
            result
        })
    }

    /// Does `work`, which sets the position, and so makes up for any wait that was broken off.
    pub fn restart<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut T) -> Result<R> + Send,
    ) -> PyResult<R> {
        self.if_open(py, |open| {
            let result = work(&mut open.value)?;
            open.was_interrupted = false;
            Ok(result)
        })
    }

    pub fn close(&self, py: Python<'_>) -> PyResult<()> {
        // The child of a fork has nothing to stop.
        if self.open.get().is_err() {
            return Ok(());
        }
        self.locked(py, |open| {
            *open = None;
            self.is_closed.store(true, Relaxed);
            Ok(())
        })
    }

    fn if_open<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Open<T>) -> Result<R> + Send,
    ) -> PyResult<R> {
        self.locked(py, |open| match open {
            Some(open) => work(open),
            None => Err(closed()),
        })
    }

    fn locked<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Option<Open<T>>) -> Result<R> + Send,
    ) -> PyResult<R> {
        detached(py, || {
            // Waiting for the lock could be waiting for this very thread.
            let Ok(mut open) = self.open.get()?.try_lock() else {
                return Err(misuse(
                    "the loader is in use, by another thread or by the code that a signal handler \
                     interrupted; use it from one place at a time",
                ));
            };
            work(&mut open)
        })
    }
}

fn closed() -> Error {
    misuse("the loader is closed; make another")
}
