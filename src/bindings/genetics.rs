//! Bindings of [`crate::genetics`], and of reading genotypes.

use faer::Mat;
use ndarray::{Array2, ShapeBuilder};
use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use rayon::prelude::*;

use super::design::{Matrix, Packed, positions};
use super::run::Run;
use crate::genetics::{self, Window};
use crate::numeric::linalg::view;

type Vector<'py> = Bound<'py, PyArray1<f64>>;
type Table<'py> = Bound<'py, PyArray2<f64>>;

/// Refuses files whose header or length is wrong.
#[pyfunction]
fn check_genotypes(packed: Packed<'_>) -> PyResult<()> {
    Ok(packed.open().map(drop)?)
}

/// Samples × variants, with NaN for a missing call.
#[pyfunction]
fn genotype_dosages<'py>(py: Python<'py>, packed: Packed<'py>, run: Run) -> PyResult<Table<'py>> {
    let panel = packed.open()?;
    let rows = panel.samples().len();
    let mut dosages = Array2::zeros((rows, panel.variant_count()).f());
    let columns = dosages.as_slice_memory_order_mut().unwrap_or_default();
    run.call(py, |monitor| {
        columns.par_chunks_mut(rows).enumerate().try_for_each(|(variant, target)| {
            panel.decode(variant, [0.0, 1.0, 2.0], f64::NAN, target);
            monitor.check()
        })
    })?;
    Ok(dosages.into_pyarray(py))
}

/// For each variant, the samples with no, one and two copies and with no call; and the equilibrium p-values if asked.
#[pyfunction]
fn genotype_counts<'py>(
    py: Python<'py>,
    packed: Packed<'py>,
    equilibrium: bool,
    run: Run,
) -> PyResult<(Table<'py>, Vector<'py>)> {
    let panel = packed.open()?;
    let (counts, p_values) = run.call(py, |monitor| {
        let counts = panel.counts(monitor)?;
        let p_values = if equilibrium { genetics::equilibrium_p_values(&counts, monitor)? } else { Vec::new() };
        Ok((counts, p_values))
    })?;
    let count = |(variant, kind): (usize, usize)| {
        f64::from(*counts[variant].copies.get(kind).unwrap_or(&counts[variant].missing))
    };
    Ok((Array2::from_shape_fn((counts.len(), 4), count).into_pyarray(py), p_values.into_pyarray(py)))
}

#[pyfunction]
fn genotype_components<'py>(
    py: Python<'py>,
    packed: Packed<'py>,
    count: usize,
    run: Run,
) -> PyResult<(Vec<f64>, Table<'py>)> {
    let panel = packed.open()?;
    let (values, vectors): (_, Mat<f64>) =
        run.call(py, |monitor| genetics::principal_components(&panel, count, monitor))?;
    Ok((values, Array2::from_shape_fn(vectors.shape(), |at| vectors[at]).into_pyarray(py)))
}

/// The fields of [`genetics::Association`], in order.
#[pyfunction]
fn genotype_scan<'py>(
    py: Python<'py>,
    packed: Packed<'py>,
    covariates: PyReadonlyArray2<'py, f64>,
    outcomes: PyReadonlyArray2<'py, f64>,
    run: Run,
) -> PyResult<[Vector<'py>; 5]> {
    let (panel, covariates, outcomes) = (packed.open()?, view(covariates.as_array())?, view(outcomes.as_array())?);
    let sums = run.call(py, |monitor| genetics::scan(&panel, covariates, outcomes, monitor))?;
    Ok([sums.samples, sums.rank, sums.variant_squares, sums.products, sums.outcome_squares]
        .map(|sums| sums.into_pyarray(py)))
}

#[pyfunction]
fn clump<'py>(
    matrix: Matrix<'py>,
    ranked: PyReadonlyArray1<'py, i64>,
    chromosomes: PyReadonlyArray1<'py, i64>,
    places: PyReadonlyArray1<'py, i64>,
    reach: u64,
    r2: f64,
    run: Run,
) -> PyResult<Vec<usize>> {
    let (source, columns) = (matrix.source()?, positions(&ranked));
    let window = Window { chromosomes: chromosomes.as_slice()?, positions: places.as_slice()?, reach };
    run.call(ranked.py(), |monitor| genetics::clump(&*source.design(false, monitor)?, &columns, &window, r2, monitor))
}

/// Σ effect · centred column, for each row.
#[pyfunction]
fn weighted_sum<'py>(
    py: Python<'py>,
    matrix: Matrix<'py>,
    columns: PyReadonlyArray1<'py, i64>,
    effects: Vec<f64>,
    run: Run,
) -> PyResult<Vector<'py>> {
    let (source, columns) = (matrix.source()?, positions(&columns));
    let sums = run.call(py, |monitor| source.design(false, monitor)?.centred_sum(&columns, &effects, monitor))?;
    Ok(sums.into_pyarray(py))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(check_genotypes, module)?)?;
    module.add_function(wrap_pyfunction!(genotype_dosages, module)?)?;
    module.add_function(wrap_pyfunction!(genotype_counts, module)?)?;
    module.add_function(wrap_pyfunction!(genotype_components, module)?)?;
    module.add_function(wrap_pyfunction!(genotype_scan, module)?)?;
    module.add_function(wrap_pyfunction!(clump, module)?)?;
    module.add_function(wrap_pyfunction!(weighted_sum, module)?)
}
