//! Bindings of [`crate::multisource`].

use std::collections::HashMap;

use ndarray::Array2;
use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::run::Run;
use crate::error::Error;
use crate::multisource::{self, Data, Fit, Hyperparameters, Method, Settings};

/// One dict of arrays for each quantile. `matrix` is column-major. `hyperparameters` chooses the mean-field method.
#[pyfunction]
#[expect(clippy::too_many_arguments)]
fn multisource_fit<'py>(
    py: Python<'py>,
    matrix: PyReadonlyArray2<f64>,
    response: PyReadonlyArray1<f64>,
    source: PyReadonlyArray1<usize>,
    shared: PyReadonlyArray1<usize>,
    specific: PyReadonlyArray1<usize>,
    quantiles: Vec<f64>,
    select_specific: bool,
    correction: bool,
    hyperparameters: Option<HashMap<String, f64>>,
    run: Run,
) -> PyResult<Vec<Bound<'py, PyDict>>> {
    let cells = matrix.as_array().reversed_axes().to_slice();
    let data = Data {
        matrix: cells.ok_or_else(|| Error::Input("the matrix must be in column-major order".into()))?,
        response: response.as_slice()?,
        source: source.as_slice()?,
        shared: shared.as_slice()?,
        specific: specific.as_slice()?,
    };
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
    let settings = Settings { method, select_specific, correction };
    let fits = run.call(py, |monitor| multisource::fit(data, &quantiles, settings, monitor))?;
    fits.into_iter().map(|fit| to_dict(py, fit)).collect()
}

fn to_dict(py: Python<'_>, fit: Fit) -> PyResult<Bound<'_, PyDict>> {
    let dict = PyDict::new(py);
    let predictive = fit.predictive.map(|wide| (wide.intercepts.into_pyarray(py), wide.slopes.into_pyarray(py)));
    let alternatives: Vec<_> = fit.alternatives.iter().map(|it| (it.selected, it.candidate, it.correlation)).collect();
    dict.set_item("predictive", predictive)?;
    dict.set_item("alternatives", alternatives)?;
    dict.set_item("active", fit.active)?;
    dict.set_item("converged", fit.converged)?;
    dict.set_item("estimable", fit.effects.estimable.into_pyarray(py))?;
    for (name, values) in [
        ("intercepts", fit.coefficients.intercepts),
        ("estimates", fit.coefficients.slopes),
        ("probabilities", fit.effects.probabilities),
        ("if_added", fit.effects.if_added),
        ("errors", fit.effects.errors),
        ("spreads", fit.spreads),
        ("elbo", fit.elbo),
        ("residuals", fit.cases.residuals),
        ("fitted_sds", fit.cases.sds),
    ] {
        dict.set_item(name, values.into_pyarray(py))?;
    }
    for (name, measures) in [
        ("case_influence", fit.cases.influence),
        ("prior_influence", fit.prior_influence),
        ("source_influence", fit.source_influence),
    ] {
        dict.set_item(name, Array2::from(measures).into_pyarray(py))?;
    }
    Ok(dict)
}

#[pyfunction]
fn gig_moments(chi: f64, psi: f64) -> (f64, f64) {
    multisource::gig_moments(chi, psi)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(multisource_fit, module)?)?;
    module.add_function(wrap_pyfunction!(gig_moments, module)?)
}
