//! Bindings of [`crate::genetics`], and of reading genotypes.

use ndarray::{Array2, ShapeBuilder};
use numpy::{IntoPyArray, PyArray2, PyReadonlyArray1};
use pyo3::prelude::*;
use rayon::prelude::*;

use super::arrays::{Vector, positions};
use super::matrix::{GenotypesInput, MatrixInput};
use super::run::Run;
use crate::genetics::{self, Window};

/// Refuses files whose header or length is wrong.
#[pyfunction]
fn check_genotypes(genotypes: GenotypesInput<'_>) -> PyResult<()> {
    genotypes.borrow().map(drop)
}

/// Samples × variants, with NaN for a missing call.
#[pyfunction]
fn genotype_dosages<'py>(py: Python<'py>, genotypes: GenotypesInput, run: Run) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let source = genotypes.borrow()?;
    let mut dosages = Array2::zeros((source.samples(), source.variants()).f());
    let columns = dosages.as_slice_memory_order_mut().unwrap_or_default();
    run.call(py, |monitor| {
        columns.par_chunks_mut(source.samples()).enumerate().try_for_each(|(variant, target)| {
            source.decode(variant, 0.0, 1.0, f64::NAN, target);
            monitor.check()
        })
    })?;
    Ok(dosages.into_pyarray(py))
}

#[derive(IntoPyObject)]
struct VariantStatistics {
    /// The mean copies of allele 1, and their sum of squares about it, among the samples with a call.
    means: Vector,
    squares: Vector,
    missing: Vector<i64>,
    /// Empty unless they were asked for.
    equilibrium_p_values: Vector,
}

#[pyfunction]
fn genotype_statistics(
    py: Python<'_>,
    genotypes: GenotypesInput,
    equilibrium: bool,
    run: Run,
) -> PyResult<VariantStatistics> {
    let stored = genotypes.borrow()?;
    run.call(py, |monitor| {
        let summaries = stored.summaries(monitor)?;
        let tested = if equilibrium { &summaries[..] } else { &[] };
        Ok(VariantStatistics {
            means: summaries.iter().map(|summary| summary.mean).collect(),
            squares: summaries.iter().map(|summary| summary.squares).collect(),
            missing: summaries.iter().map(|summary| i64::from(summary.missing)).collect(),
            equilibrium_p_values: Vector(genetics::equilibrium_p_values(tested, monitor)?),
        })
    })
}

/// For each sample, the variants at which it has no value.
#[pyfunction]
fn genotype_missing_by_sample(py: Python<'_>, genotypes: GenotypesInput, run: Run) -> PyResult<Vector<i64>> {
    let stored = genotypes.borrow()?;
    run.call(py, |monitor| stored.missing_by_sample(monitor).map(Vector))
}

#[pyfunction]
fn clump<'py>(
    matrix: MatrixInput<'py>,
    ranked: PyReadonlyArray1<'py, i64>,
    chromosomes: PyReadonlyArray1<'py, i64>,
    places: PyReadonlyArray1<'py, i64>,
    reach: u64,
    r2: f64,
    run: Run,
) -> PyResult<Vec<usize>> {
    let (stored, columns) = (matrix.borrow()?, positions(&ranked));
    let window = Window { chromosomes: chromosomes.as_slice()?, positions: places.as_slice()?, reach };
    run.call(ranked.py(), |monitor| genetics::clump(&*stored.open(false, monitor)?, &columns, &window, r2, monitor))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(check_genotypes, module)?)?;
    module.add_function(wrap_pyfunction!(genotype_dosages, module)?)?;
    module.add_function(wrap_pyfunction!(genotype_statistics, module)?)?;
    module.add_function(wrap_pyfunction!(genotype_missing_by_sample, module)?)?;
    module.add_function(wrap_pyfunction!(clump, module)?)
}
