//! Bindings of [`crate::network`].

use ndarray::Array2;
use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::run::Run;
use crate::error::{Error, Result};
use crate::network::{self, Basis, Cells, Expression, FieldOfView, Network, Point, Settings, Storage, TERMS};
use crate::numeric::linalg;

/// A dense array, or a SciPy CSR matrix's `(indptr, indices, data, columns)`.
#[derive(FromPyObject)]
enum Matrix<'py> {
    Dense(PyReadonlyArray2<'py, f64>),
    Sparse(PyReadonlyArray1<'py, i64>, PyReadonlyArray1<'py, i32>, PyReadonlyArray1<'py, f64>, usize),
}

impl Matrix<'_> {
    fn expression(&self) -> PyResult<Expression<'_>> {
        Ok(match self {
            Self::Dense(array) => {
                let matrix = linalg::view(array.as_array())?;
                Expression::new(Storage::Dense(matrix), matrix.nrows(), matrix.ncols())?
            }
            Self::Sparse(starts, genes, values, columns) => {
                let (starts, genes, values) = (starts.as_slice()?, genes.as_slice()?, values.as_slice()?);
                Expression::new(Storage::Sparse { starts, genes, values }, starts.len().saturating_sub(1), *columns)?
            }
        })
    }
}

fn basis_named(name: &str) -> Result<Basis> {
    match name {
        "legendre" => Ok(Basis::Legendre),
        "hermite" => Ok(Basis::Hermite),
        _ => Err(Error::Input(format!("basis must be 'legendre' or 'hermite', not {name:?}"))),
    }
}

fn points(x: &PyReadonlyArray1<f64>, y: &PyReadonlyArray1<f64>) -> Vec<Point> {
    x.as_array().iter().zip(y.as_array()).map(|(&x, &y)| [x, y]).collect()
}

/// Codes as indices. The negative ones belong to cells that no field holds.
fn indices(codes: &PyReadonlyArray1<i64>) -> Vec<usize> {
    codes.as_array().iter().map(|&code| code.max(0) as usize).collect()
}

#[pyfunction]
fn network_cell_types<'py>(
    py: Python<'py>,
    matrix: Matrix<'py>,
    cells: PyReadonlyArray1<i64>,
    labels: PyReadonlyArray1<i64>,
    depths: Option<PyReadonlyArray1<f64>>,
    run: Run,
) -> PyResult<Bound<'py, PyArray1<i64>>> {
    let (expression, cells, labels) = (matrix.expression()?, indices(&cells), indices(&labels));
    let depths = depths.as_ref().map(PyReadonlyArray1::as_slice).transpose()?;
    let types = run.call(py, |monitor| network::reassign_types(&expression, &cells, &labels, depths, monitor))?;
    Ok(PyArray1::from_iter(py, types.into_iter().map(|kind| kind as i64)))
}

#[pyfunction]
#[pyo3(signature = (matrix, *, counts, x, y, depths, types, fields, basis, borrow, fdr, seed, run))]
#[allow(clippy::too_many_arguments)]
fn network_fit<'py>(
    py: Python<'py>,
    matrix: Matrix<'py>,
    counts: bool,
    x: PyReadonlyArray1<f64>,
    y: PyReadonlyArray1<f64>,
    depths: Option<PyReadonlyArray1<f64>>,
    types: Option<PyReadonlyArray1<i64>>,
    fields: Vec<(PyReadonlyArray1<i64>, usize, usize)>,
    basis: &str,
    borrow: bool,
    fdr: f64,
    seed: u64,
    run: Run,
) -> PyResult<Bound<'py, PyDict>> {
    let (positions, types) = (points(&x, &y), types.as_ref().map(indices));
    let cells = Cells {
        expression: matrix.expression()?,
        are_counts: counts,
        positions: &positions,
        depths: depths.as_ref().map(PyReadonlyArray1::as_slice).transpose()?,
        types: types.as_deref(),
    };
    let view = |(cells, slide, region): &(_, usize, usize)| FieldOfView {
        cells: indices(cells),
        slide: *slide,
        region: *region,
    };
    let views: Vec<FieldOfView> = fields.iter().map(view).collect();
    let settings = Settings { basis: basis_named(basis)?, borrow, fdr, seed };
    to_dict(py, run.call(py, |monitor| network::fit(&cells, &views, settings, monitor))?)
}

fn to_dict(py: Python<'_>, network: Network) -> PyResult<Bound<'_, PyDict>> {
    let (edges, result) = (&network.edges, PyDict::new(py));
    let count = edges.len();
    result.set_item("field", PyArray1::from_iter(py, edges.iter().map(|(field, _)| *field as i64)))?;
    result.set_item("probability", PyArray1::from_iter(py, edges.iter().map(|(_, edge)| edge.probability)))?;
    let genes = Array2::from_shape_fn((count, 2), |(edge, end)| edges[edge].1.genes[end] as i64);
    result.set_item("genes", genes.into_pyarray(py))?;
    let summary = Array2::from_shape_fn((count, 3), |(edge, part)| edges[edge].1.summary[part]);
    result.set_item("summary", summary.into_pyarray(py))?;
    let coefficients = Array2::from_shape_fn((count, TERMS), |(edge, term)| edges[edge].1.coefficients[term]);
    result.set_item("coefficients", coefficients.into_pyarray(py))?;
    let adjustments = network.adjustments.into_iter().map(|adjustment| {
        adjustment.map(|field| (field.trend_degree, field.local_patterns, field.varying.into_pyarray(py)))
    });
    result.set_item("adjustments", adjustments.collect::<Vec<_>>())?;
    result.set_item("density", network.density)?;
    result.set_item("kinship", (network.kinship.local, network.kinship.global))?;
    result.set_item("rounds", network.rounds)?;
    result.set_item("converged", network.converged)?;
    Ok(result)
}

/// The basis functions at the cells of one field.
#[pyfunction]
fn network_basis<'py>(
    py: Python<'py>,
    x: PyReadonlyArray1<f64>,
    y: PyReadonlyArray1<f64>,
    basis: &str,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let values = basis_named(basis)?.evaluate(&points(&x, &y));
    Ok(Array2::from_shape_fn(values.shape(), |entry| values[entry]).into_pyarray(py))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(network_cell_types, module)?)?;
    module.add_function(wrap_pyfunction!(network_fit, module)?)?;
    module.add_function(wrap_pyfunction!(network_basis, module)?)
}
