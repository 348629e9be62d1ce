//! Choosing the penalty level alpha and the prior's weight ξ.

mod folds;
mod grid;

use std::sync::Arc;

use faer::Mat;
use rayon::prelude::*;

use super::inference::covariance;
use super::pivotal::{default_null_entries, pivotal_alpha};
use super::prior::{Prior, fused};
use super::reweighting::{Fitter, Shape};
use super::solver::{Solution, Target};
use super::standardised::{Coefficients, Standardised};
use crate::error::{Result, require};
use crate::loss::total_check;
use crate::penalty::Penalty;

/// How alpha is set.
#[derive(Clone, Copy, Debug)]
pub enum Rule {
    Fixed(f64),
    /// So that this many columns without an effect are expected to enter; None takes the default.
    Select(Option<f64>),
    CrossValidation {
        folds: usize,
    },
    /// The high-dimensional Bayesian information criterion.
    Hbic,
}

pub struct Options {
    pub quantiles: Vec<f64>,
    /// None fits every column freely, and gives standard errors.
    pub penalty: Option<Penalty>,
    pub rule: Rule,
    /// None, or one for each quantile.
    pub priors: Vec<Prior>,
    /// The values of ξ to choose among, ascending.
    pub prior_weights: Vec<f64>,
    pub seed: u64,
}

/// One setting that was tried.
#[derive(Clone, Copy, Debug)]
pub struct Trial {
    pub alpha: f64,
    pub prior_weight: f64,
    /// The log of the mean loss, held out or with a price on size. Lower is better.
    pub criterion: f64,
    /// The number of nonzero coefficients.
    pub size: f64,
}

pub struct Fit {
    pub coefficients: Coefficients,
    pub chosen: Trial,
    pub trials: Vec<Trial>,
    /// The fits along the grid, at the chosen ξ, if there was a grid.
    pub path: Vec<Coefficients>,
    /// The expected number of null columns behind [`Rule::Select`].
    pub null_entries: f64,
    /// Of the intercept and all non-constant columns, for a plain unpenalised fit.
    pub covariance: Option<Mat<f64>>,
}

/// One fit for each quantile.
pub fn fit(data: &Standardised, options: &Options) -> Result<Vec<Fit>> {
    let count = options.quantiles.len();
    require(options.priors.is_empty() || options.priors.len() == count, "give one prior for each quantile")?;
    let null_entries =
        if let Rule::Select(Some(entries)) = options.rule { entries } else { default_null_entries(data) };
    let shape =
        Shape::from_pilot(data, options.penalty.unwrap_or(Penalty::Lasso), default_null_entries(data), options.seed)?;
    // Elsewhere the evident columns would defy a level that was asked for, or leak into held-out rows.
    let shape = &if matches!(options.rule, Rule::Select(_)) { shape } else { shape.plain() };
    let mut tuners = Vec::new();
    for (number, &quantile) in options.quantiles.iter().enumerate() {
        let prior = options.priors.get(number);
        let pivotal = match (options.rule, prior) {
            (Rule::Fixed(_), None | Some(Prior::Score(_))) => 0.0,
            _ => pivotal_alpha(data, quantile, null_entries, options.seed)?,
        };
        let prior_weights = if prior.is_some() { options.prior_weights.as_slice() } else { &[0.0] };
        tuners.push(Tuner { data, shape, target: data.target(quantile), prior, prior_weights, pivotal, null_entries });
    }
    /// The usual length of a grid, for the progress bar.
    const USUAL_STEPS: usize = 20;
    let steps = if matches!(options.rule, Rule::Fixed(_) | Rule::Select(_)) { 1 } else { USUAL_STEPS };
    data.monitor.begin("Fitting", tuners.iter().map(|tuner| steps * tuner.prior_weights.len()).sum());
    let fits = tuners.par_iter().map(|tuner| match options.rule {
        _ if data.penalised() == 0 => tuner.at_alpha(0.0, options.penalty.is_none()),
        Rule::Fixed(alpha) => tuner.at_alpha(alpha, false),
        Rule::Select(_) => tuner.at_alpha(tuner.pivotal, false),
        Rule::CrossValidation { folds } => tuner.by_cross_validation(folds, options.seed),
        Rule::Hbic => tuner.by_hbic(),
    });
    fits.collect()
}

struct Tuner<'a> {
    data: &'a Standardised<'a>,
    shape: &'a Shape,
    target: Arc<Target>,
    prior: Option<&'a Prior>,
    prior_weights: &'a [f64],
    pivotal: f64,
    null_entries: f64,
}

impl Tuner<'_> {
    fn rows(&self) -> f64 {
        self.target.response.len() as f64
    }

    /// `share` is the part of the rows that `target` weights.
    fn pseudo_response(&self, target: &Arc<Target>, share: f64) -> Result<Vec<f64>> {
        let needed = self.prior.filter(|_| self.prior_weights != [0.0]);
        needed.map_or(Ok(Vec::new()), |prior| {
            prior.pseudo_response(self.data, self.shape, target, self.pivotal / share.sqrt())
        })
    }

    /// The log of the mean loss on the data, in the user's units, plus `price` for each coefficient.
    fn information(&self, solution: &Solution, price: f64) -> f64 {
        let Target { quantile, response, weights } = &*self.target;
        self.log_mean(total_check(response, &solution.fitted, weights, *quantile)) + price * solution.terms.len() as f64
    }

    fn log_mean(&self, loss: f64) -> f64 {
        // The floor makes perfect fits tie, whatever their rounding errors.
        ((loss / self.rows()).max(1e-10) * self.data.scale).ln()
    }

    fn at_alpha(&self, alpha: f64, with_covariance: bool) -> Result<Fit> {
        let pseudo_response = self.pseudo_response(&self.target, 1.0)?;
        let mut fitter = Fitter::new(self.data, self.shape, self.target.clone());
        let (mut trials, mut solutions) = (Vec::new(), Vec::new());
        for &prior_weight in self.prior_weights {
            fitter.retarget(fused(&self.target, &pseudo_response, prior_weight));
            let solution = fitter.fit(alpha, &[])?;
            let criterion = self.information(&solution, self.rows().ln() / (2.0 * self.rows()));
            trials.push(Trial { alpha, prior_weight, criterion, size: solution.terms.len() as f64 });
            solutions.push(solution);
            self.data.monitor.step()?;
        }
        let best = best(&trials);
        let plain = with_covariance && trials[best].prior_weight == 0.0;
        let covariance = if plain { covariance(self.data, fitter.lasso.problem(), &solutions[best])? } else { None };
        let coefficients = self.data.in_user_units(&solutions[best]);
        Ok(Fit {
            coefficients,
            chosen: trials[best],
            trials,
            path: Vec::new(),
            null_entries: self.null_entries,
            covariance,
        })
    }

    fn by_hbic(&self) -> Result<Fit> {
        let rows = self.rows();
        let price = rows.max(3.0).ln().ln() * (self.data.penalised().max(2) as f64).ln() / rows;
        let pseudo_response = self.pseudo_response(&self.target, 1.0)?;
        // Near interpolation the log of the loss falls without bound, so large models are left out.
        self.search(&pseudo_response, rows / rows.max(8.0).ln(), |prior_weight| {
            let mut fitter = Fitter::new(self.data, self.shape, fused(&self.target, &pseudo_response, prior_weight));
            move |alpha| fitter.fit(alpha, &[]).map(|fit| (self.information(&fit, price), fit.terms.len() as f64))
        })
    }
}

/// The first trial whose criterion is the least, but for rounding.
fn best(trials: &[Trial]) -> usize {
    let least = trials.iter().map(|trial| trial.criterion).fold(f64::INFINITY, f64::min);
    trials.iter().position(|trial| trial.criterion <= least + 1e-9).unwrap_or(0)
}
