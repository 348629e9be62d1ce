//! Bindings of [`crate::multisource`].

use std::collections::HashMap;

use faer::Mat;
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use super::arrays::{Table, Vector, positions};
use super::matrix::MatrixInput;
use super::run::Run;
use crate::multisource::{self, Data, Fit, Hyperparameters, Measures, Method, Settings};
use crate::numeric::limits::Limits;

/// `hetreg.models.multisource.options.Settings`.
#[derive(FromPyObject)]
struct SettingsInput<'py> {
    shared: PyReadonlyArray1<'py, i64>,
    unpenalized: usize,
    specific: PyReadonlyArray1<'py, i64>,
    quantiles: Vec<f64>,
    select_specific: bool,
    correction: bool,
    limits: (f64, f64),
    effects_only: bool,
    /// Chooses the mean-field method.
    hyperparameters: Option<HashMap<String, f64>>,
}

/// `hetreg.models.multisource.fitting.Rows`.
#[derive(FromPyObject)]
struct RowsInput<'py> {
    response: PyReadonlyArray1<'py, f64>,
    sources: PyReadonlyArray1<'py, i64>,
    clusters: Option<PyReadonlyArray1<'py, i64>>,
    weights: Option<PyReadonlyArray1<'py, f64>>,
    used: PyReadonlyArray1<'py, i64>,
}

#[derive(IntoPyObject)]
struct CohortFit {
    intercepts: Vector,
    estimates: Vector,
    predictive: Option<(Vector, Vector)>,
    unseen: (f64, Vector),
    source_estimates: Table,
    source_errors: Table,
    source_degrees: Table,
    p_heterogeneity: Vector,
    source_weights: Vector,
    source_units: Table,
    unsuited: Vector<bool>,
    ties: (f64, Option<f64>),
    beyond_limit: bool,
    sds: Vector,
    influence: Table,
    estimable: Vector<bool>,
    probabilities: Vector,
    if_added: Vector,
    errors: Vector,
    degrees_of_freedom: Vector,
    active: Vec<usize>,
    confounders: Vec<usize>,
    alternatives: Vec<(usize, usize, f64)>,
    scales: Vector,
    fitted: Vector,
    fitted_sds: Vector,
    case_influence: Table,
    prior_influence: Table,
    source_influence: Table,
    elbo: Vector,
    converged: bool,
}

impl From<Fit> for CohortFit {
    fn from(fit: Fit) -> Self {
        let table = |rows: Vec<Measures>| Table(Mat::from_fn(rows.len(), 5, |i, j| rows[i][j]));
        Self {
            intercepts: Vector(fit.coefficients.intercepts),
            estimates: Vector(fit.coefficients.slopes),
            predictive: fit.predictive.map(|wide| (Vector(wide.intercepts), Vector(wide.slopes))),
            unseen: (fit.unseen.0, Vector(fit.unseen.1)),
            source_estimates: Table(fit.heterogeneity.estimates),
            source_errors: Table(fit.heterogeneity.errors),
            source_degrees: Table(fit.heterogeneity.degrees_of_freedom),
            p_heterogeneity: Vector(fit.heterogeneity.p_values),
            source_weights: Vector(fit.says),
            source_units: Table(fit.heterogeneity.units),
            unsuited: Vector(fit.unsuited),
            ties: (fit.ties.share, fit.ties.value),
            beyond_limit: fit.beyond_limit,
            sds: Vector(fit.sds),
            influence: Table(fit.influence),
            estimable: Vector(fit.effects.estimable),
            probabilities: Vector(fit.effects.probabilities),
            if_added: Vector(fit.effects.if_added),
            errors: Vector(fit.effects.errors),
            degrees_of_freedom: Vector(fit.effects.degrees_of_freedom),
            active: fit.active,
            confounders: fit.confounders,
            alternatives: fit.alternatives.iter().map(|it| (it.selected, it.candidate, it.correlation)).collect(),
            scales: Vector(fit.scales),
            fitted: Vector(fit.cases.fitted),
            fitted_sds: Vector(fit.cases.sds),
            case_influence: table(fit.cases.influence),
            prior_influence: table(fit.prior_influence),
            source_influence: table(fit.cohort_influence),
            elbo: Vector(fit.elbo),
            converged: fit.converged,
        }
    }
}

/// One fit for each quantile.
#[pyfunction]
fn multisource_fit(
    py: Python<'_>,
    matrix: MatrixInput<'_>,
    rows: RowsInput<'_>,
    settings: SettingsInput<'_>,
    run: Run,
) -> PyResult<Vec<CohortFit>> {
    let SettingsInput {
        shared,
        unpenalized,
        specific,
        quantiles,
        select_specific,
        correction,
        limits,
        effects_only,
        hyperparameters,
    } = settings;
    let method = hyperparameters.map_or(Method::Search, |given| {
        Method::Cavi(Hyperparameters {
            spike_variance: given.get("spike_variance").copied(),
            slab_variance: given.get("slab_variance").copied(),
            specific_variance: given.get("specific_variance").copied(),
            scale_shape: given.get("scale_shape").copied(),
            scale_rate: given.get("scale_rate").copied(),
            prior_included: given.get("prior_included").copied(),
            prior_excluded: given.get("prior_excluded").copied(),
        })
    });
    let limits = Limits { lower: limits.0, upper: limits.1 };
    let (stored, response) = (matrix.borrow()?, rows.response.as_slice()?);
    let weights = rows.weights.as_ref().map(|weights| weights.as_slice()).transpose()?;
    let [cohort, shared, specific] = &[&rows.sources, &shared, &specific].map(positions);
    let (cluster, rows) = (rows.clusters.as_ref().map(positions), &positions(&rows.used));
    let fits = run.call(py, |monitor| {
        let (matrix, cluster) = (&*stored.open(false, monitor)?, cluster.as_deref());
        let data = Data { matrix, response, limits, cohort, cluster, weights, rows, shared, unpenalized, specific };
        multisource::fit(data, &quantiles, Settings { method, select_specific, correction, effects_only }, monitor)
    })?;
    Ok(fits.into_iter().map(CohortFit::from).collect())
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(multisource_fit, module)?)
}
