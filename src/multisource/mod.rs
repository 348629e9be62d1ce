//! Bayesian quantile regression across cohorts: Q_τ(y) = a_k + xᵀθ + zᵀβ_k in cohort k.
//!
//! After "Low-Rank Variational Correction Estimation for Multi-Source Heterogeneous Quantile Linear Regression Models".

mod calibration;
mod candidates;
mod cavi;
mod cohorts;
mod correction;
mod descent;
mod inclusion;
mod influence;
mod loss;
mod newton;
mod posterior;
mod results;
mod ridge;
mod scores;
mod search;
mod settings;

use rayon::prelude::*;

pub use self::cavi::Hyperparameters;
pub use self::cohorts::Data;
pub use self::inclusion::Alternative;
pub use self::influence::Measures;
pub use self::results::{Cases, Coefficients, Effects, Fit};
use self::settings::{CLEAR_GAIN, CROWD_EVIDENCE, SEARCH_BANDWIDTH};
use self::{candidates::Candidates, posterior::Task, ridge::Ridge, scores::Scores};
use self::{descent::FullModel, search::Found, search::State};
use crate::error::{Result, require};
use crate::runtime::Monitor;

#[derive(Clone, Copy, Debug)]
pub enum Method {
    Search,
    Cavi(Hyperparameters),
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub method: Method,
    /// Whether the specific effects are selected too, or all kept.
    pub select_specific: bool,
    pub correction: bool,
}

/// One fit for each quantile. All numbers must be finite.
pub fn fit(data: Data, quantiles: &[f64], settings: Settings, monitor: &Monitor) -> Result<Vec<Fit>> {
    let rows = data.response.len();
    require(data.matrix.rows() == rows && data.cohort.len() == rows, "every row needs a response and a cohort")?;
    let inside = |&column: &usize| column < data.matrix.columns();
    require(data.shared.iter().chain(data.specific).all(inside), "a column lies outside the matrix")?;
    require(quantiles.iter().all(|&level| level > 0.0 && level < 1.0), "quantiles must lie between 0 and 1")?;
    monitor.begin("Fitting", 3 * quantiles.len());
    let design = &Candidates::new(data, settings.select_specific, monitor)?;
    quantiles.par_iter().map(|&quantile| fit_quantile(Task { design, quantile, monitor }, settings)).collect()
}

fn fit_quantile(task: Task, settings: Settings) -> Result<Fit> {
    let design = task.design;
    let (mut found, ridge) = search(task)?;
    task.monitor.step()?;
    let (refitted, mut bandwidth) = correction::refit(task, &found.state)?;
    // The ridge rests on the smoothed loss, so it is no better than that.
    let ridge = ridge.filter(|_| !correction::was_narrowed(bandwidth));
    let wide = ridge.map(|ridge| ridge.fit(task, &found)).transpose()?;
    task.monitor.step()?;

    let (model, field) = match settings.method {
        Method::Search if settings.correction => (refitted, None),
        Method::Search => {
            bandwidth = SEARCH_BANDWIDTH;
            (found.state.posterior.model.clone(), None)
        }
        Method::Cavi(priors) => {
            let field = cavi::fit(task, &found.state, &priors, settings.correction)?;
            let state = found.state.settled_on(task, field.model.clone())?;
            let survey = Scores::new(task, &state.calibration, &state.posterior)?;
            found = Found { state, survey, converged: field.converged };
            (field.model.clone(), Some(field))
        }
    };
    let inclusion = inclusion::Inclusion::new(task, &found, field.as_ref().map(|field| &field.inclusion[..]))?;
    let errors = correction::Errors::new(task, &found.state, &model, bandwidth)?;
    let mut sparse = FullModel::from_sparse(task, &model);
    let (calibration, posterior) = (&found.state.calibration, &found.state.posterior);
    let fitted_variances = posterior.fitted_variances(design, calibration);
    sparse.reset_intercepts(task, calibration, &calibration.loss_at(bandwidth), &fitted_variances);
    let fit = Fit {
        coefficients: Coefficients::new(task, &sparse)?,
        predictive: wide.map(|wide| Coefficients::new(task, &wide)).transpose()?,
        effects: Effects::new(design, &model, &inclusion, &errors),
        alternatives: inclusion.alternatives,
        scales: calibration.scales.iter().map(|spread| spread * design.cohorts.scale).collect(),
        cases: Cases::new(task, &sparse, &fitted_variances),
        prior_influence: influence::of_prior(&found.state),
        cohort_influence: influence::of_cohorts(task, &found.state)?,
        active: model.active,
        elbo: field.map_or(Vec::new(), |field| field.elbo),
        converged: found.converged,
    };
    task.monitor.step().map(|()| fit)
}

/// The most probable model, and the ridge that it leaves room for.
fn search(task: Task) -> Result<(Found, Option<Ridge>)> {
    let found = State::empty(task)?.stepwise(task)?;
    let ridge = Ridge::choose(task, &found)?;
    if ridge.as_ref().is_some_and(|ridge| ridge.evidence > CROWD_EVIDENCE)
        && let Some(deep) = found.state.forward_backward(task)?
    {
        let other = deep.stepwise(task)?;
        if other.state.criterion(task) > found.state.criterion(task) + CLEAR_GAIN {
            let ridge = Ridge::choose(task, &other)?;
            return Ok((other, ridge));
        }
    }
    Ok((found, ridge))
}
