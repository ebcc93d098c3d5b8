//! The owner of a micro-batch's memory, and all that is known of it besides its arrays.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use pretrain_loader::{self as core, Token, with_token_type};
use pyo3::prelude::*;

use crate::arrays::{self, Parts};
use crate::cursor::{GlobalTargets, Taken};
use crate::fork::Unforked;

/// The names of a stream's sources. Their address tells one stream's batches from another's.
pub type Sources = Arc<[String]>;

#[pyclass(frozen, module = "pretrain_loader._native")]
pub struct Batch {
    batch: Unforked<core::Batch>,
    global_targets: GlobalTargets,
    sources: Sources,
    /// To a validation's sum.
    pub was_added: AtomicBool,
}

/// The fields of `Sample` in `_batch.py`.
type Sample<'a> = (u64, &'a str, u64, u64, usize, u64);

impl Batch {
    pub fn parts<'py>(py: Python<'py>, taken: Taken, sources: &Sources) -> PyResult<Parts<'py>> {
        let (batch, global_targets) = (Unforked::new(taken.0), taken.1);
        let sources = Arc::clone(sources);
        arrays::parts(py, Self { batch, global_targets, sources, was_added: false.into() })
    }

    pub fn core(&self) -> &core::Batch {
        self.batch.peek()
    }

    pub fn is_from(&self, sources: &Sources) -> bool {
        Arc::ptr_eq(&self.sources, sources)
    }
}

#[pymethods]
impl Batch {
    #[getter]
    fn step(&self) -> u64 {
        self.core().step()
    }

    #[getter]
    fn ends_step(&self) -> bool {
        self.core().ends_step()
    }

    #[getter]
    fn targets(&self) -> u64 {
        self.core().targets()
    }

    #[getter]
    fn ignore_label(&self) -> i64 {
        fn of<T: Token>() -> i64 {
            T::IGNORE_LABEL.into()
        }
        with_token_type!(self.core().dtype(), T => of::<T>())
    }

    #[getter]
    fn global_targets(&self) -> PyResult<u64> {
        self.global_targets.get()
    }

    fn samples(&self) -> Vec<Option<Sample<'_>>> {
        let sample = |row: core::Row<'_>| {
            let id = row.sample?;
            Some((
                id.slot,
                &*self.sources[id.source],
                id.pass,
                id.number,
                row.targets,
                row.truncated,
            ))
        };
        self.core().bare_rows().map(sample).collect()
    }

    fn records(&self) -> Vec<Option<(&str, &[u8], &str)>> {
        self.core()
            .bare_rows()
            .map(|row| row.record.map(|it| (it.member, it.bytes, it.entry)))
            .collect()
    }
}
