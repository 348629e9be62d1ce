//! Checks of input that are too slow in NumPy.

use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use crate::numeric::{linalg, simd};

#[pyfunction]
fn largest_magnitude(py: Python<'_>, values: PyReadonlyArray1<f64>) -> PyResult<f64> {
    let values = values.as_slice()?;
    Ok(py.detach(|| simd::largest_magnitude(values)))
}

#[pyfunction]
fn dependent_columns(py: Python<'_>, matrix: PyReadonlyArray2<f64>) -> PyResult<Vec<usize>> {
    let matrix = linalg::view(matrix.as_array())?;
    Ok(py.detach(|| linalg::dependent_columns(matrix)))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(largest_magnitude, module)?)?;
    module.add_function(wrap_pyfunction!(dependent_columns, module)?)
}
