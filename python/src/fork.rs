//! Values that belong to one process. The child of a `fork` has none of the loader's threads, and
//! any lock that they held stays locked.

use std::mem;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pretrain_loader::Result;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

use crate::calls::misuse;

/// The forks that led to this process. Its id would do, but costs three system calls a batch.
static FORKS: AtomicU32 = AtomicU32::new(0);

pub fn count_forks(py: Python<'_>) -> PyResult<()> {
    #[pyfunction]
    fn count() {
        FORKS.fetch_add(1, Relaxed);
    }

    let hooks = [("after_in_child", wrap_pyfunction!(count, py)?)].into_py_dict(py)?;
    py.import("os")?.call_method("register_at_fork", (), Some(&hooks)).map(drop)
}

/// In a child it cannot be reached, and is never dropped.
pub struct Unforked<T> {
    value: Option<T>,
    forks: u32,
}

impl<T> Unforked<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), forks: FORKS.load(Relaxed) }
    }

    pub fn get(&self) -> Result<&T> {
        self.value.as_ref().filter(|_| self.forks == FORKS.load(Relaxed)).ok_or_else(|| {
            misuse(
                "the loader was made before a fork, and its threads are not in this process; use \
                 it where it was made, or make it after the fork. It needs no DataLoader, whose \
                 workers each would give the same batches",
            )
        })
    }

    /// For what takes no lock and needs no thread.
    pub fn peek(&self) -> &T {
        self.value.as_ref().expect("present until dropped")
    }
}

impl<T> Drop for Unforked<T> {
    fn drop(&mut self) {
        if self.forks != FORKS.load(Relaxed) {
            mem::forget(self.value.take());
        }
    }
}
