//! Checks of input that are too slow in NumPy.

use ndarray::Array2;
use numpy::{IntoPyArray, PyArray2, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use crate::numeric::{linalg, simd};

#[pyfunction]
fn largest_magnitude(py: Python<'_>, values: PyReadonlyArray1<f64>) -> PyResult<f64> {
    let values = values.as_slice()?;
    Ok(py.detach(|| simd::largest_magnitude(values)))
}

/// The columns' least numbers in one row and their greatest in another. NaN is passed over.
#[pyfunction]
fn column_ranges<'py>(py: Python<'py>, matrix: PyReadonlyArray2<f64>) -> Bound<'py, PyArray2<f64>> {
    let matrix = matrix.as_array();
    let of_column = |column: ndarray::ArrayView1<f64>| match column.as_slice() {
        Some(values) => simd::ranges(values, 1),
        None => simd::ranges(&column.to_vec(), 1),
    };
    let ranges: Vec<[f64; 2]> = py.detach(|| match matrix.as_slice().filter(|values| !values.is_empty()) {
        Some(values) => simd::ranges(values, matrix.ncols()).collect(),
        None => matrix.columns().into_iter().flat_map(of_column).collect(),
    });
    Array2::from(ranges).reversed_axes().into_pyarray(py)
}

#[pyfunction]
fn dependent_columns(py: Python<'_>, matrix: PyReadonlyArray2<f64>) -> PyResult<Vec<usize>> {
    let matrix = linalg::view(matrix.as_array())?;
    Ok(py.detach(|| linalg::dependent_columns(matrix)))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(largest_magnitude, module)?)?;
    module.add_function(wrap_pyfunction!(column_ranges, module)?)?;
    module.add_function(wrap_pyfunction!(dependent_columns, module)?)
}
