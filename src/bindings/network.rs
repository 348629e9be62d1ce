//! Bindings of [`crate::network`].

use faer::Mat;
use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::arrays::{Table, Vector, positions};
use super::run::Run;
use crate::error::{Error, Result};
use crate::network::{self, Basis, Cells, Expression, FieldOfView, Point, Settings, Storage, TERMS};
use crate::numeric::linalg;

/// A dense array, or a SciPy CSR matrix's `(indptr, indices, data, columns)`.
#[derive(FromPyObject)]
enum ExpressionInput<'py> {
    Dense(PyReadonlyArray2<'py, f64>),
    Sparse(PyReadonlyArray1<'py, i64>, PyReadonlyArray1<'py, i32>, PyReadonlyArray1<'py, f64>, usize),
}

impl ExpressionInput<'_> {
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
fn codes(codes: &PyReadonlyArray1<i64>) -> Vec<usize> {
    codes.as_array().iter().map(|&code| code.max(0) as usize).collect()
}

#[pyfunction]
fn network_reassign_types(
    py: Python<'_>,
    matrix: ExpressionInput,
    cells: PyReadonlyArray1<i64>,
    labels: PyReadonlyArray1<i64>,
    depths: Option<PyReadonlyArray1<f64>>,
    run: Run,
) -> PyResult<Vector<i64>> {
    let (expression, cells, labels) = (matrix.expression()?, positions(&cells), codes(&labels));
    let depths = depths.as_ref().map(PyReadonlyArray1::as_slice).transpose()?;
    let types = run.call(py, |monitor| network::reassign_types(&expression, &cells, &labels, depths, monitor))?;
    Ok(types.into_iter().map(|kind| kind as i64).collect())
}

/// The Rust side of `hetreg.models.network.fitting.Tissue`.
#[derive(FromPyObject)]
struct TissueInput<'py> {
    matrix: ExpressionInput<'py>,
    are_counts: bool,
    x: PyReadonlyArray1<'py, f64>,
    y: PyReadonlyArray1<'py, f64>,
    depths: Option<PyReadonlyArray1<'py, f64>>,
    types: Option<PyReadonlyArray1<'py, i64>>,
    fields: Vec<(PyReadonlyArray1<'py, i64>, usize, usize)>,
}

#[derive(FromPyObject)]
struct SettingsInput {
    basis: String,
    borrow: bool,
    fdr: f64,
    random_state: u64,
}

#[derive(IntoPyObject)]
struct NetworkOutput {
    field: Vector<i64>,
    genes: Vector<i64>,
    probability: Vector,
    summary: Table,
    coefficients: Table,
    adjustments: Vec<Option<(usize, usize, Vector<bool>)>>,
    density: f64,
    local_correlation: f64,
    global_correlation: f64,
    rounds: usize,
    converged: bool,
}

#[pyfunction]
fn network_fit(py: Python<'_>, tissue: TissueInput, settings: SettingsInput, run: Run) -> PyResult<NetworkOutput> {
    let (places, types) = (points(&tissue.x, &tissue.y), tissue.types.as_ref().map(codes));
    let cells = Cells {
        expression: tissue.matrix.expression()?,
        are_counts: tissue.are_counts,
        positions: &places,
        depths: tissue.depths.as_ref().map(PyReadonlyArray1::as_slice).transpose()?,
        types: types.as_deref(),
    };
    let view = |&(ref cells, slide, region)| FieldOfView { cells: positions(cells), slide, region };
    let views: Vec<FieldOfView> = tissue.fields.iter().map(view).collect();
    let SettingsInput { basis, borrow, fdr, random_state: seed } = settings;
    let settings = Settings { basis: basis_named(&basis)?, borrow, fdr, seed };
    let network = run.call(py, |monitor| network::fit(&cells, &views, settings, monitor))?;
    let edges = &network.edges;
    let adjustments = network
        .adjustments
        .into_iter()
        .map(|adjustment| adjustment.map(|field| (field.trend_degree, field.local_patterns, Vector(field.varying))));
    Ok(NetworkOutput {
        field: edges.iter().map(|(field, _)| *field as i64).collect(),
        genes: edges.iter().flat_map(|(_, edge)| edge.genes).map(|gene| gene as i64).collect(),
        probability: edges.iter().map(|(_, edge)| edge.probability).collect(),
        summary: Table(Mat::from_fn(edges.len(), 3, |edge, part| edges[edge].1.summary[part])),
        coefficients: Table(Mat::from_fn(edges.len(), TERMS, |edge, term| edges[edge].1.coefficients[term])),
        adjustments: adjustments.collect(),
        density: network.density,
        local_correlation: network.correlation.local,
        global_correlation: network.correlation.global,
        rounds: network.rounds,
        converged: network.converged,
    })
}

/// The basis functions at the cells of one field.
#[pyfunction]
fn network_basis(x: PyReadonlyArray1<f64>, y: PyReadonlyArray1<f64>, basis: &str) -> PyResult<Table> {
    Ok(Table(basis_named(basis)?.evaluate(&points(&x, &y))))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(network_reassign_types, module)?)?;
    module.add_function(wrap_pyfunction!(network_fit, module)?)?;
    module.add_function(wrap_pyfunction!(network_basis, module)?)
}
