//! Bayesian quantile regression across cohorts: Q_τ(y) = a_k + xᵀθ + zᵀβ_k in cohort k.
//!
//! After "Low-Rank Variational Correction Estimation for Multi-Source Heterogeneous Quantile Linear Regression Models".

mod calibration;
mod candidates;
mod cavi;
mod cohorts;
mod confounders;
mod correction;
mod data;
mod descent;
mod effects;
mod errors;
mod evidence;
mod guard;
mod heterogeneity;
mod influence;
mod inversion;
mod limits;
mod loss;
mod newton;
mod posterior;
mod results;
mod ridge;
mod scores;
mod search;
mod selection;
mod settings;
mod signals;
mod steps;
mod tails;
mod units;

use rayon::prelude::*;

pub use self::cavi::Hyperparameters;
pub use self::data::Data;
pub use self::effects::Alternative;
pub use self::influence::Measures;
pub use self::results::{Cases, Coefficients, Effects, Fit};
use self::settings::SEARCH_BANDWIDTH;
use self::{candidates::Candidates, limits::Informative, posterior::Task, selection::Selection};
use self::{confounders::Adjustment, descent::FullModel, search::Found};
use self::{effects::Inclusion, errors::Errors, heterogeneity::Heterogeneity};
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
    /// Whether only the effects and their errors will be read, which spares the ridge, the folds and each cohort's refit.
    pub effects_only: bool,
}

/// One fit for each quantile. All numbers must be finite.
pub fn fit(data: Data, quantiles: &[f64], settings: Settings, monitor: &Monitor) -> Result<Vec<Fit>> {
    let rows = data.response.len();
    require(data.matrix.rows() == rows && data.cohort.len() == rows, "every row needs a response and a cohort")?;
    let lengths = [data.cluster.map(<[_]>::len), data.weights.map(<[_]>::len)];
    require(lengths.iter().flatten().all(|&length| length == rows), "every row needs a cluster and a weight, or none")?;
    let inside = |&column: &usize| column < data.matrix.columns();
    require(data.shared.iter().chain(data.specific).all(inside), "a column lies outside the matrix")?;
    require(data.rows.iter().all(|&row| row < rows), "a row lies outside the matrix")?;
    require(quantiles.iter().all(|&level| level > 0.0 && level < 1.0), "quantiles must lie between 0 and 1")?;
    monitor.begin("Fitting", 3 * quantiles.len());
    let design = &Candidates::new(data, settings.select_specific, monitor)?;
    let fit_one = |&quantile: &f64| {
        let task = Task { design, quantile, monitor };
        let Some(informative) = Informative::find(data, quantile, settings, monitor)? else {
            return fit_quantile(task, settings).map(|fit| Fit { beyond_limit: data.is_censored(), ..fit });
        };
        fit_quantile(
            Task { design: &Candidates::new(informative.of(data), settings.select_specific, monitor)?, ..task },
            settings,
        )
    };
    quantiles.par_iter().map(fit_one).collect()
}

fn fit_quantile(task: Task, settings: Settings) -> Result<Fit> {
    let design = task.design;
    let selection = Selection::new(task, !settings.effects_only)?;
    task.monitor.step()?;
    let shifts =
        if settings.effects_only { [0.0; 2] } else { tails::shifts(task, &selection, settings.select_specific)? };
    let Selection { mut found, mut state, mut model, mut bandwidth, ridge, .. } = selection;
    task.monitor.step()?;

    let mut field = None;
    match settings.method {
        Method::Search if settings.correction => {}
        Method::Search => (model, bandwidth) = (state.posterior.model.clone(), SEARCH_BANDWIDTH),
        Method::Cavi(priors) => {
            let field = field.insert(cavi::fit(task, &state, &priors, settings.correction)?);
            (state, model) = (state.settled_on(task, field.model.clone())?, field.model.clone());
            found = Found::new(task, state.clone(), field.converged)?;
        }
    }
    let mut errors = Errors::new(task, &state, &model, bandwidth)?;
    let Adjustment { confounders, shifts: adjustments } = Adjustment::new(task, &state, &model, &mut errors)?;
    let mut inclusion = Inclusion::new(task, &found, field.as_ref().map(|field| &field.inclusion[..]), &confounders)?;
    inclusion.alternatives.retain(|pair| model.active.contains(&pair.selected));
    let calibration = &state.calibration;
    let sparse = FullModel::from_sparse(task, &model).placed(task, calibration, shifts[0]);
    let coefficients = Coefficients::new(task, &sparse)?;
    let predictive =
        ridge.map(|(wide, _)| Coefficients::new(task, &wide.placed(task, calibration, shifts[1]))).transpose()?;
    let (predicting, shift) = predictive.as_ref().map_or((&coefficients, shifts[0]), |wide| (wide, shifts[1]));
    let shift = shift * design.cohorts.scale * design.cohorts.typical(&calibration.scales);
    let fitted_variances = state.posterior.fitted_variances(design, calibration);
    let scales = calibration.scales.iter().zip(&design.cohorts.list);
    let fit = Fit {
        cases: Cases::new(task, &sparse, coefficients.fitted(design.data, task.monitor)?, &fitted_variances),
        unseen: predicting.for_unseen_cohort(task, shift)?,
        coefficients,
        predictive,
        effects: Effects::new(design, &model, &inclusion, &errors, &adjustments),
        heterogeneity: Heterogeneity::new(task, if settings.effects_only { &[] } else { &model.active }, &confounders)?,
        sds: design.sds[..design.data.shared.len()].to_vec(),
        influence: results::influence(design, &model, &errors),
        confounders,
        alternatives: inclusion.alternatives,
        scales: scales.map(|(scale, it)| f64::from(!it.is_constant) * scale * design.cohorts.scale).collect(),
        says: calibration.says.clone(),
        unsuited: calibration.guard.unsuited(&calibration.says),
        ties: errors.ties,
        beyond_limit: false,
        prior_influence: influence::of_prior(design, &state),
        cohort_influence: influence::of_cohorts(task, &state, errors.ties.share > 0.0)?,
        active: model.active[model.selectable(design)].to_vec(),
        elbo: field.map_or(Vec::new(), |field| field.elbo),
        converged: found.converged,
    };
    task.monitor.step().map(|()| fit)
}
