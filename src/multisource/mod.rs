//! Bayesian quantile regression across cohorts: Q_τ(y) = a_k + xᵀθ + zᵀβ_k in source k.
//!
//! After "Low-Rank Variational Correction Estimation for Multi-Source Heterogeneous Quantile Linear Regression Models".

mod calibration;
mod cavi;
mod correction;
mod descent;
mod design;
mod gram;
mod inclusion;
mod influence;
mod loss;
mod newton;
mod posterior;
mod results;
mod search;
mod sources;
mod spike;
mod survey;

use rayon::prelude::*;

pub use self::cavi::{Hyperparameters, gig_moments};
pub use self::inclusion::Alternative;
pub use self::influence::Measures;
pub use self::results::{Cases, Coefficients, Effects, Fit};
pub use self::sources::Data;
use self::{descent::FullModel, search::Found, search::State};
use self::{design::Design, posterior::Problem, spike::Spike, survey::Survey};
use crate::error::{Result, require};
use crate::runtime::Monitor;

/// The evidence for a wide spike above which the search may have stalled before a crowd of effects.
const CROWD_EVIDENCE: f64 = 3.0;
/// How much better a second search must end, so that the same model under other scales does not count.
const CLEAR_MERIT: f64 = 1.0;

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
    require(rows > 0 && data.source.len() == rows, "every row needs a response and a source")?;
    let inside = |&column: &usize| column < data.matrix.len() / rows;
    require(data.shared.iter().chain(data.specific).all(inside), "a column lies outside the matrix")?;
    require(quantiles.iter().all(|&level| level > 0.0 && level < 1.0), "quantiles must lie between 0 and 1")?;
    monitor.begin("Fitting", 3 * quantiles.len());
    let design = &Design::new(data, settings.select_specific, monitor)?;
    quantiles.par_iter().map(|&quantile| fit_quantile(Problem { design, quantile, monitor }, settings)).collect()
}

fn fit_quantile(problem: Problem, settings: Settings) -> Result<Fit> {
    let design = problem.design;
    let (mut found, spike) = search(problem)?;
    problem.monitor.step()?;
    let (refitted, mut bandwidth) = correction::refit(problem, &found.state)?;
    // The ridge rests on the smoothed loss, so it is no better than that.
    let spike = spike.filter(|_| !correction::was_narrowed(bandwidth));
    let wide = spike.map(|spike| spike.fit(problem, &found)).transpose()?;
    problem.monitor.step()?;

    let (model, field) = match settings.method {
        Method::Search if settings.correction => (refitted, None),
        Method::Search => {
            bandwidth = calibration::SEARCH_BANDWIDTH;
            (found.state.posterior.model.clone(), None)
        }
        Method::Cavi(priors) => {
            let field = cavi::fit(problem, &found.state, &priors, settings.correction)?;
            let state = found.state.settled_on(problem, field.model.clone())?;
            let survey = Survey::new(problem, &state.calibration, &state.posterior)?;
            found = Found { state, survey, converged: field.converged };
            (field.model.clone(), Some(field))
        }
    };
    let inclusion = inclusion::Inclusion::new(problem, &found, field.as_ref().map(|field| &field.inclusion[..]))?;
    let errors = correction::Errors::new(problem, &found.state, &model, bandwidth)?;
    let mut sparse = FullModel::from_sparse(problem, &model);
    let (calibration, posterior) = (&found.state.calibration, &found.state.posterior);
    let fitted_variances = posterior.fitted_variances(design, calibration);
    sparse.reset_intercepts(problem, calibration, &calibration.loss_at(bandwidth), &fitted_variances);
    let fit = Fit {
        coefficients: Coefficients::new(design, &sparse),
        predictive: wide.map(|wide| Coefficients::new(design, &wide)),
        effects: Effects::new(design, &model, &inclusion, &errors),
        alternatives: inclusion.alternatives,
        spreads: calibration.spreads.iter().map(|spread| spread * design.sources.scale).collect(),
        cases: Cases::new(problem, &sparse, &fitted_variances),
        prior_influence: influence::of_prior(&found.state),
        source_influence: influence::of_sources(problem, &found.state)?,
        active: model.active,
        elbo: field.map_or(Vec::new(), |field| field.elbo),
        converged: found.converged,
    };
    problem.monitor.step().map(|()| fit)
}

/// The most probable model, and the wide spike that it leaves room for.
fn search(problem: Problem) -> Result<(Found, Option<Spike>)> {
    let found = State::empty(problem)?.climb(problem)?;
    let spike = Spike::choose(problem, &found)?;
    if spike.as_ref().is_some_and(|spike| spike.evidence > CROWD_EVIDENCE)
        && let Some(deep) = found.state.plunge(problem)?
    {
        let other = deep.climb(problem)?;
        if other.state.merit(problem) > found.state.merit(problem) + CLEAR_MERIT {
            let spike = Spike::choose(problem, &other)?;
            return Ok((other, spike));
        }
    }
    Ok((found, spike))
}
