//! The arrays that Megatron wants beside the tokens and labels. Through torch, each takes several
//! operators, whose dispatch costs more than the work.

use numpy::ndarray::Array2;
use numpy::{IntoPyArray, PyArray2};
use pyo3::prelude::*;

/// So many `rows` of `length` ones.
#[pyfunction]
pub fn full_loss_mask(py: Python<'_>, rows: usize, length: usize) -> Bound<'_, PyArray2<f32>> {
    Array2::ones((rows, length)).into_pyarray(py)
}

/// So many `rows`, each of which counts from 0 to below `length`.
#[pyfunction]
pub fn row_positions(py: Python<'_>, rows: usize, length: usize) -> Bound<'_, PyArray2<i64>> {
    let positions = Vec::from_iter(0..length as i64).repeat(rows);
    Array2::from_shape_vec((rows, length), positions).expect("that is its size").into_pyarray(py)
}
