//! A batch's memory as NumPy arrays. This is all the binding's `unsafe`.

#![allow(unsafe_code)]

use numpy::ndarray::{ArrayView, Dimension, ShapeBuilder, StrideShape};
use numpy::{Element, PyArray};
use pretrain_loader::session::RawArray;
use pretrain_loader::{self as core, Dtype};
use pyo3::prelude::*;

use crate::batch::{Batch, Sources};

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
pub fn parts<'py>(py: Python<'py>, batch: core::Batch, sources: &Sources) -> PyResult<Parts<'py>> {
    let max_seqlen = batch.max_seqlen();
    let (info, arrays) = batch.export();
    let owner = Bound::new(py, Batch::new(info, sources))?;

    // SAFETY: each array is from the export that gave `owner` its `BatchInfo`, and has its own shape.
    let matrix = |array: RawArray| unsafe {
        lend(&owner, array, (array.rows, array.columns).strides((array.stride, 1)))
    };
    // SAFETY: likewise, and the shape is that of its one row.
    let vector = |array: RawArray| unsafe { lend(&owner, array, array.columns.into()) };
    let tokens = matrix(arrays.tokens);
    let labels = matrix(arrays.labels);
    let position_ids = arrays.position_ids.map(matrix);
    let cu_seqlens = arrays.cu_seqlens.map(vector);
    Ok((owner, tokens, labels, position_ids, cu_seqlens, max_seqlen))
}

/// A writable NumPy array over `array`, with `owner` as its base.
///
/// # Safety
///
/// `array` must have been exported with `owner`'s `BatchInfo`, and `shape` must lie within it.
unsafe fn lend<'py, D: Dimension>(
    owner: &Bound<'py, Batch>,
    array: RawArray,
    shape: StrideShape<D>,
) -> Bound<'py, PyAny> {
    let lend_in_its_type = match array.dtype {
        Dtype::Uint16 => lend_as::<u16, D>,
        Dtype::Int32 => lend_as::<i32, D>,
        Dtype::Uint32 => lend_as::<u32, D>,
        Dtype::Int64 => lend_as::<i64, D>,
        other => unreachable!("no tokens are held as {other}"),
    };
    // SAFETY: the type is the array's, and the rest is the caller's promise.
    unsafe { lend_in_its_type(owner, array, shape) }
}

/// # Safety
///
/// As for [`lend`], and `T` must be the array's type.
unsafe fn lend_as<'py, T: Element, D: Dimension>(
    owner: &Bound<'py, Batch>,
    array: RawArray,
    shape: StrideShape<D>,
) -> Bound<'py, PyAny> {
    // SAFETY: `Batch::export` took the pointer from exclusive access to the memory, so it may be
    // written through. Where tokens and labels overlap, both come from one such borrow. The export
    // used the batch up, and the `BatchInfo` that is left has no way to these bytes, so Rust forms
    // no reference to them again until it is dropped. That happens only with `owner`, which is the
    // array's base, and so only once Python can no longer write to them.
    //
    // The view only carries the pointer and the shape to NumPy. It holds no reference, nothing is
    // read through it, and it is gone before Python is given any of the batch's arrays.
    unsafe {
        let view = ArrayView::from_shape_ptr(shape, array.data.cast::<T>().as_ptr());
        PyArray::borrow_from_array(&view, owner.clone().into_any()).into_any()
    }
}
