//! Bindings of principal components, and of the sums that score samples.

use numpy::PyReadonlyArray2;
use pyo3::prelude::*;

use super::arrays::{Table, Vector};
use super::matrix::GenotypesInput;
use super::run::Run;
use crate::genetics;
use crate::numeric::linalg::view;

#[derive(IntoPyObject)]
struct Components {
    eigenvalues: Vector,
    /// Variants × components, per copy of allele 1.
    loadings: Table,
}

#[pyfunction]
fn genotype_components(py: Python<'_>, genotypes: GenotypesInput, count: usize, run: Run) -> PyResult<Components> {
    let stored = genotypes.borrow()?;
    run.call(py, |monitor| {
        let (values, loadings) = genetics::principal_components(&stored.open(monitor)?, count, monitor)?;
        Ok(Components { eigenvalues: Vector(values), loadings: Table(loadings) })
    })
}

/// See [`genetics::variant_sums`].
#[derive(IntoPyObject)]
struct VariantSums {
    copies: Table,
    gaps: Table,
}

#[pyfunction]
fn genotype_sums(
    py: Python<'_>,
    genotypes: GenotypesInput,
    per_copy: PyReadonlyArray2<f64>,
    per_gap: PyReadonlyArray2<f64>,
    run: Run,
) -> PyResult<VariantSums> {
    let (stored, per_copy, per_gap) = (genotypes.borrow()?, view(per_copy.as_array())?, view(per_gap.as_array())?);
    let (copies, gaps) = run.call(py, |monitor| genetics::variant_sums(&stored, per_copy, per_gap, monitor))?;
    Ok(VariantSums { copies: Table(copies), gaps: Table(gaps) })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(genotype_components, module)?)?;
    module.add_function(wrap_pyfunction!(genotype_sums, module)?)
}
