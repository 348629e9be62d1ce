//! Bindings of [`crate::finemap`].

use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::arrays::{Vector, positions};
use super::matrix::MatrixInput;
use super::polygenic::{BackgroundInput, HeritabilityOutput, groups, solver};
use super::run::Run;
use crate::finemap::{self, Data, Found, Linked};
use crate::genetics::polygenic::Winsorised;
use crate::genetics::scan::Background;
use crate::numeric::linalg::view;
use crate::numeric::projection::Projection;

/// `hetreg.models.finemap.fitting.Problem`.
#[derive(FromPyObject)]
struct Problem<'py> {
    matrix: MatrixInput<'py>,
    covariates: PyReadonlyArray2<'py, f64>,
    response: PyReadonlyArray1<'py, f64>,
    chromosomes: PyReadonlyArray1<'py, i64>,
    groups: PyReadonlyArray1<'py, i64>,
    in_prior: PyReadonlyArray1<'py, bool>,
    clusters: Option<PyReadonlyArray1<'py, i64>>,
    background: Option<BackgroundInput<'py>>,
    quantiles: Vec<f64>,
    level: f64,
}

/// The columns linked to a signal's lead. Those outside its credible set have NaN for an effect.
#[derive(IntoPyObject)]
struct Signal {
    probability: f64,
    columns: Vector<i64>,
    members: Vector<bool>,
    correlations: Vector,
    z: Vector,
    probabilities: Vector,
    effects: Vector,
    std_errors: Vector,
}

impl From<Found> for Signal {
    fn from(Found { probability, columns }: Found) -> Self {
        let vector = |field: fn(&Linked) -> f64| columns.iter().map(field).collect();
        Self {
            probability,
            columns: columns.iter().map(|linked| linked.column as i64).collect(),
            members: columns.iter().map(|linked| linked.effect.is_some()).collect(),
            correlations: vector(|linked| linked.correlation),
            z: vector(|linked| linked.z),
            probabilities: vector(|linked| linked.probability),
            effects: vector(|linked| linked.effect.map_or(f64::NAN, |effect| effect.0)),
            std_errors: vector(|linked| linked.effect.map_or(f64::NAN, |effect| effect.1)),
        }
    }
}

#[derive(IntoPyObject)]
struct QuantileSignals {
    signals: Vec<Signal>,
    enrichment: f64,
    complete: bool,
}

#[derive(IntoPyObject)]
struct FineMapping {
    heritability: Option<HeritabilityOutput>,
    quantiles: Vec<QuantileSignals>,
}

#[pyfunction]
fn finemap_fit(py: Python<'_>, problem: Problem, run: Run) -> PyResult<FineMapping> {
    let (stored, covariates) = (problem.matrix.borrow()?, view(problem.covariates.as_array())?);
    let (response, in_prior) = (problem.response.as_slice()?, problem.in_prior.as_slice()?);
    let (chromosomes, groups) = (&positions(&problem.chromosomes), &groups(&problem.groups));
    let (clusters, levels, coverage) = (problem.clusters.as_ref().map(positions), &problem.quantiles, problem.level);
    let background = problem.background.as_ref().map(BackgroundInput::borrow).transpose()?;
    run.call(py, |monitor| {
        let (matrix, covariates) = (stored.open(false, monitor)?, &Projection::with_intercept(covariates));
        let opened = background.map(|stored| stored.open(monitor)).transpose()?;
        let kinship = opened.as_ref().map(|opened| opened.kinship(covariates, monitor)).transpose()?;
        let background = kinship
            .as_ref()
            .zip(opened.as_ref())
            .map(|(kinship, opened)| Background { kinship, forced: opened.forced });
        let fitted =
            background.map(|background| background.fit(&Winsorised::new(response, covariates), true)).transpose()?;
        let polygenic = kinship.as_ref().zip(fitted.as_ref().and_then(|(_, model)| model.as_ref()));
        let data = Data {
            matrix: &*matrix,
            covariates,
            response,
            chromosomes,
            groups,
            in_prior,
            clusters: clusters.as_deref(),
            polygenic,
        };
        let convert = |found: finemap::Mapping| QuantileSignals {
            signals: found.signals.into_iter().map(Signal::from).collect(),
            enrichment: found.enrichment,
            complete: found.is_complete,
        };
        Ok(FineMapping {
            quantiles: finemap::fine_map(&data, levels, coverage, &solver(monitor), monitor)?
                .into_iter()
                .map(convert)
                .collect(),
            heritability: fitted
                .as_ref()
                .map(|(heritability, model)| HeritabilityOutput::new(*heritability, model.as_ref())),
        })
    })
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(finemap_fit, module)?)
}
