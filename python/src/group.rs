//! The core's `Comm`, over a `Group` of `_group.py`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pretrain_loader::Result;
use pretrain_loader::comm::{Comm, Pending, Reduce, Solo};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::calls::{attached, misuse};

pub type SharedComm = Arc<dyn Comm + Send + Sync>;

struct Group {
    object: Py<PyAny>,
    rank: usize,
    size: usize,
    /// Once a collective is missed or broken off, the next would be matched with the wrong one.
    is_out_of_step: AtomicBool,
}

pub fn comm(group: Option<Bound<'_, PyAny>>) -> PyResult<SharedComm> {
    let Some(group) = group else { return Ok(Arc::new(Solo)) };
    let rank = group.getattr("rank")?.extract()?;
    let size = group.getattr("size")?.extract()?;
    Ok(Arc::new(Group { object: group.unbind(), rank, size, is_out_of_step: false.into() }))
}

impl Group {
    fn call<T>(&self, work: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>) -> Result<T> {
        if self.is_out_of_step.load(Relaxed) {
            return Err(misuse(
                "an exchange with the other ranks failed earlier, so this rank is out of step \
                 with them; make a new loader on every rank",
            ));
        }
        let result = attached(|py| work(self.object.bind(py)));
        result.inspect_err(|_| self.is_out_of_step.store(true, Relaxed))
    }
}

impl Comm for Group {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn start_all_reduce(&self, values: Vec<i64>, op: Reduce) -> Pending {
        let op = if op == Reduce::Sum { "sum" } else { "max" };
        let number =
            self.call(|group| group.call_method1("start_all_reduce", (values, op))?.extract());
        // If it failed, so will finishing it.
        Pending(number.into_iter().collect())
    }

    fn finish_all_reduce(&self, Pending(number): Pending) -> Result<Vec<i64>> {
        self.call(|group| group.call_method1("finish_all_reduce", (number[0],))?.extract())
    }

    fn broadcast(&self, root: usize, bytes: Vec<u8>) -> Result<Vec<u8>> {
        self.call(|group| {
            group.call_method1("broadcast", (root, PyBytes::new(group.py(), &bytes)))?.extract()
        })
    }

    fn all_gather(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        self.call(|group| {
            group.call_method1("all_gather", (PyBytes::new(group.py(), &bytes),))?.extract()
        })
    }
}
