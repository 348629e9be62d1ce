//! Results that reach Python as NumPy arrays. A bare `Vec` would become a list.

use faer::Mat;
use ndarray::{Array2, ShapeBuilder};
use numpy::{Element, IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1};
use pyo3::prelude::*;

pub struct Vector<T = f64>(pub Vec<T>);

/// A column-major array.
pub struct Table(pub Mat<f64>);

impl<T> FromIterator<T> for Vector<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

/// Positions, which NumPy holds as signed integers. A negative one becomes too large, and is refused later.
pub fn positions(array: &PyReadonlyArray1<i64>) -> Vec<usize> {
    array.as_array().iter().map(|&position| position as usize).collect()
}

impl<'py, T: Element> IntoPyObject<'py> for Vector<T> {
    type Target = PyArray1<T>;
    type Output = Bound<'py, PyArray1<T>>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        Ok(self.0.into_pyarray(py))
    }
}

impl<'py> IntoPyObject<'py> for Table {
    type Target = PyArray2<f64>;
    type Output = Bound<'py, PyArray2<f64>>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        Ok(Array2::from_shape_fn(self.0.shape().f(), |at| self.0[at]).into_pyarray(py))
    }
}
