//! A batch's memory as NumPy arrays. This is all the binding's `unsafe`.

#![allow(unsafe_code)]

use numpy::ndarray::{ArrayView, Dimension, ShapeBuilder, StrideShape};
use numpy::{Element, PyArray};
use pretrain_loader::internals::{Arrays, Grid};
use pretrain_loader::with_token_type;
use pyo3::prelude::*;

use crate::batch::Batch;

/// The owner, `tokens`, `labels`, `position_ids`, `cu_seqlens` and `max_seqlen`.
pub type Parts<'py> = (
    Bound<'py, Batch>,
    Bound<'py, PyAny>,
    Bound<'py, PyAny>,
    Option<Bound<'py, PyAny>>,
    Option<Bound<'py, PyAny>>,
    Option<i32>,
);

/// Hands `batch` to Python. Every array keeps it alive, and so keeps its memory from being reused.
pub fn parts(py: Python<'_>, batch: Batch) -> PyResult<Parts<'_>> {
    let owner = Bound::new(py, batch)?;
    let batch = owner.get().core();
    let (tokens, labels, position_ids) = with_token_type!(batch.dtype(), T => {
        let Arrays { tokens, labels, position_ids } = batch.arrays::<T>().expect("that is its type");
        let position_ids = position_ids.map(|ids| lend_grid(&owner, ids));
        (lend_grid(&owner, tokens), lend_grid(&owner, labels), position_ids)
    });
    let cu_seqlens = batch.cu_seqlens().map(|edges| lend(&owner, edges.len().into(), edges));
    let max_seqlen = batch.max_seqlen();
    Ok((owner, tokens, labels, position_ids, cu_seqlens, max_seqlen))
}

fn lend_grid<'py, T: Element>(owner: &Bound<'py, Batch>, grid: Grid<'_, T>) -> Bound<'py, PyAny> {
    lend(owner, (grid.rows, grid.columns).strides((grid.stride, 1)), grid.values)
}

/// `values` must be part of `owner`'s batch.
fn lend<'py, T: Element, D: Dimension>(
    owner: &Bound<'py, Batch>,
    shape: StrideShape<D>,
    values: &[T],
) -> Bound<'py, PyAny> {
    let view = ArrayView::from_shape(shape, values).expect("a grid lies within its values");
    // SAFETY: the values are on the heap, in a batch that `owner` never changes and that is
    // dropped only with `owner`, which becomes the array's base. Python may write to them: every
    // value is valid, Rust does not read them again, and the next batch there overwrites them.
    unsafe { PyArray::borrow_from_array(&view, owner.clone().into_any()) }.into_any()
}
