//! Choosing the penalty level alpha and the prior's weight ξ.

mod folds;
mod grid;

use std::sync::Arc;

use rayon::prelude::*;

use super::budget::Budget;
use super::enrichment;
use super::pilot::Pilot;
use super::pivotal::{NullScores, default_null_entries};
use super::prior::{Prior, fused, listed};
use super::reweighting::{Fitter, Shape};
use super::settings::{PRIOR_TEST_LEVEL, PRIOR_WEIGHTS};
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
    /// ξ, for the paper's fusion alone. With None, a list is tested first, and the data choose.
    pub prior_weight: Option<f64>,
    pub seed: u64,
    /// Whether held-out rows may move the intercepts.
    pub shifts: bool,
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
    /// For a list of columns: the p-value of its enrichment, and its own alpha if it shared the budget.
    pub prior_p_value: Option<f64>,
    pub prior_alpha: Option<f64>,
    pub coefficients: Coefficients,
    pub chosen: Trial,
    pub trials: Vec<Trial>,
    /// The fits along the grid, at the chosen ξ, if there was a grid.
    pub path: Vec<Coefficients>,
    /// The expected number of null columns behind [`Rule::Select`].
    pub null_entries: f64,
    /// What held-out rows added to the intercept, in the user's units.
    pub shift: f64,
}

/// One fit for each quantile.
pub fn fit(data: &Standardised, options: &Options) -> Result<Vec<Fit>> {
    let count = options.quantiles.len();
    require(options.priors.is_empty() || options.priors.len() == count, "give one prior for each quantile")?;
    let null_entries =
        if let Rule::Select(Some(entries)) = options.rule { entries } else { default_null_entries(data) };
    let mut pilot = Pilot::new(data, options.penalty.unwrap_or(Penalty::Lasso))?;
    data.monitor.begin("Estimating the noise", 0);
    let shape = pilot.shape(&Budget::even(data, 0.0, null_entries))?;
    let pilot = (!options.priors.is_empty()).then_some(pilot);
    // Elsewhere the evident columns would defy a level that was asked for, or leak into held-out rows.
    let shape = &if matches!(options.rule, Rule::Select(_)) { shape } else { shape.plain() };
    let mut tuners = Vec::new();
    for (number, &quantile) in options.quantiles.iter().enumerate() {
        let prior = options.priors.get(number);
        let is_needed = !matches!((options.rule, prior), (Rule::Fixed(_), None | Some(Prior::Score(_))));
        let candidates = if is_needed { data.candidates() } else { Vec::new() };
        let null_scores = NullScores::simulate(data, quantile, null_entries, &candidates)?;
        let prior_weights = match (prior, &options.prior_weight) {
            (None, _) => &[0.0],
            (_, None) => PRIOR_WEIGHTS.as_slice(),
            (_, given) => given.as_slice(),
        };
        let (target, pivotal) = (data.target(quantile), null_scores.alpha(null_entries));
        tuners.push((Tuner { data, shape, target, prior, prior_weights, pivotal, null_entries }, null_scores));
    }
    /// The usual length of a grid, for the progress bar.
    const USUAL_STEPS: usize = 20;
    let steps = if matches!(options.rule, Rule::Fixed(_) | Rule::Select(_)) { 1 } else { USUAL_STEPS };
    data.monitor.begin("Fitting", tuners.iter().map(|(tuner, _)| steps * tuner.prior_weights.len()).sum());
    tuners.into_par_iter().map(|(tuner, null_scores)| tuner.tune(options, &null_scores, pilot.as_ref())).collect()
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
    fn tune(mut self, options: &Options, null_scores: &NullScores, pilot: Option<&Pilot>) -> Result<Fit> {
        let (data, mut fitter) = (self.data, Fitter::new(self.data, self.shape, self.target.clone()));
        let mut prior_p_value = None;
        if let (Some(Prior::Variables(columns)), None) = (self.prior, options.prior_weight) {
            let (columns, plain) = (listed(data, columns), fitter.fit(self.pivotal, &[])?);
            let p_value = *prior_p_value.insert(enrichment::p_value(data, &columns, &plain, &fitter.duals())?);
            if p_value > PRIOR_TEST_LEVEL {
                self.prior_weights = &[0.0];
            } else if let (Rule::Select(_), Some(pilot)) = (options.rule, pilot)
                && let Some(budget) = Budget::shared(data, &columns, null_scores, self.null_entries)?
            {
                // Fusion on top of this gains nothing, and would let in more null columns than were promised.
                let shape = &pilot.clone().shape(&budget)?;
                let tuner = Tuner { shape, prior_weights: &[0.0], ..self };
                let fit = tuner.at_alpha(fitter.with_shape(shape), budget.alpha, &budget.lowered)?;
                let fit = tuner.shifted(fit, options, &budget.lowered)?;
                return Ok(Fit { prior_p_value, prior_alpha: Some(budget.alpha * budget.lowered[0].1), ..fit });
            }
        }
        let fit = match options.rule {
            _ if data.penalised() == 0 => self.at_alpha(fitter, 0.0, &[]),
            Rule::Fixed(alpha) => self.at_alpha(fitter, alpha, &[]),
            Rule::Select(_) => self.at_alpha(fitter, self.pivotal, &[]),
            Rule::CrossValidation { folds } => self.by_cross_validation(folds, options.seed),
            Rule::Hbic => self.by_hbic(),
        };
        self.shifted(Fit { prior_p_value, ..fit? }, options, &[])
    }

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
        self.log_mean(total_check(response, &solution.fitted, weights, *quantile))
            + price * self.data.design_effect * solution.terms.len() as f64
    }

    fn log_mean(&self, loss: f64) -> f64 {
        // The floor makes perfect fits tie, whatever their rounding errors.
        ((loss / self.rows()).max(1e-10) * self.data.scale).ln()
    }

    fn at_alpha(&self, mut fitter: Fitter, alpha: f64, lowered: &[(usize, f64)]) -> Result<Fit> {
        let pseudo_response = self.pseudo_response(&self.target, 1.0)?;
        let (mut trials, mut solutions) = (Vec::new(), Vec::new());
        for &prior_weight in self.prior_weights {
            fitter.retarget(fused(&self.target, &pseudo_response, prior_weight));
            let solution = fitter.fit(alpha, lowered)?;
            let criterion = self.information(&solution, self.rows().ln() / (2.0 * self.rows()));
            trials.push(Trial { alpha, prior_weight, criterion, size: solution.terms.len() as f64 });
            solutions.push(solution);
            self.data.monitor.step()?;
        }
        let best = best(&trials);
        let coefficients = self.data.in_user_units(&solutions[best]);
        Ok(Fit {
            prior_p_value: None,
            prior_alpha: None,
            coefficients,
            chosen: trials[best],
            trials,
            path: Vec::new(),
            null_entries: self.null_entries,
            shift: 0.0,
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
