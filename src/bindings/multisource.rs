//! Bindings of [`crate::multisource`].

use std::collections::HashMap;

use faer::Mat;
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use super::arrays::{Table, Vector, positions};
use super::matrix::MatrixInput;
use super::run::Run;
use crate::multisource::{self, Data, Fit, Hyperparameters, Measures, Method, Settings};

/// `hetreg.models.multisource.result.Settings`.
#[derive(FromPyObject)]
struct SettingsInput<'py> {
    shared: PyReadonlyArray1<'py, i64>,
    specific: PyReadonlyArray1<'py, i64>,
    quantiles: Vec<f64>,
    select_specific: bool,
    correction: bool,
    /// Chooses the mean-field method.
    hyperparameters: Option<HashMap<String, f64>>,
}

#[derive(IntoPyObject)]
struct CohortFit {
    intercepts: Vector,
    estimates: Vector,
    predictive: Option<(Vector, Vector)>,
    estimable: Vector<bool>,
    probabilities: Vector,
    if_added: Vector,
    errors: Vector,
    active: Vec<usize>,
    alternatives: Vec<(usize, usize, f64)>,
    scales: Vector,
    residuals: Vector,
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
            estimable: Vector(fit.effects.estimable),
            probabilities: Vector(fit.effects.probabilities),
            if_added: Vector(fit.effects.if_added),
            errors: Vector(fit.effects.errors),
            active: fit.active,
            alternatives: fit.alternatives.iter().map(|it| (it.selected, it.candidate, it.correlation)).collect(),
            scales: Vector(fit.scales),
            residuals: Vector(fit.cases.residuals),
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
    response: PyReadonlyArray1<f64>,
    cohort: PyReadonlyArray1<i64>,
    settings: SettingsInput<'_>,
    run: Run,
) -> PyResult<Vec<CohortFit>> {
    let SettingsInput { shared, specific, quantiles, select_specific, correction, hyperparameters } = settings;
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
    let (stored, response) = (matrix.borrow()?, response.as_slice()?);
    let [cohort, shared, specific] = &[&cohort, &shared, &specific].map(positions);
    let fits = run.call(py, |monitor| {
        let data = Data { matrix: &*stored.open(false, monitor)?, response, cohort, shared, specific };
        multisource::fit(data, &quantiles, Settings { method, select_specific, correction }, monitor)
    })?;
    Ok(fits.into_iter().map(CohortFit::from).collect())
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(multisource_fit, module)?)
}
