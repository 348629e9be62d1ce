//! Choosing the penalty level λ and the prior's weight ξ.

use std::sync::Arc;

use faer::Mat;
use rand::seq::SliceRandom;
use rayon::prelude::*;

use super::inference::covariance;
use super::pivotal::{default_null_entries, pivotal_alpha};
use super::prior::{Prior, fused};
use super::reweighting::{Fitter, Shape};
use super::study::{Coefficients, Study};
use super::subproblem::Target;
use super::working_set::{Solution, Solver};
use crate::error::{Result, require};
use crate::loss::total_check;
use crate::numeric::random::generator;
use crate::penalty::Penalty;

/// Each level of a grid is this share of the last.
const GRID_RATIO: f64 = 0.87;
/// The grid ends this many steps after its best level, once it is below the level at which noise enters.
const PATIENCE: usize = 4;
/// It ends after half as many if the log of the loss has risen by this much, since the last steps cost the most.
const CLEAR_RISE: f64 = 0.02;
const MOST_STEPS: usize = 100;

/// How λ is set.
#[derive(Clone, Copy, Debug)]
pub enum Level {
    Fixed(f64),
    /// So that this many columns without an effect are expected to enter; None takes the default.
    Select(Option<f64>),
    CrossValidation {
        folds: usize,
    },
    /// The high-dimensional Bayesian information criterion.
    Hbic,
}

pub struct Settings {
    pub quantiles: Vec<f64>,
    /// None fits every column freely, and gives standard errors.
    pub penalty: Option<Penalty>,
    pub level: Level,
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
    pub path: Vec<(f64, Coefficients)>,
    /// The expected number of null columns behind [`Level::Select`].
    pub null_entries: f64,
    /// Of the intercept and all non-constant columns, for a plain unpenalised fit.
    pub covariance: Option<Mat<f64>>,
}

/// One fit for each quantile.
pub fn fit(study: &Study, settings: &Settings) -> Result<Vec<Fit>> {
    let count = settings.quantiles.len();
    require(settings.priors.is_empty() || settings.priors.len() == count, "give one prior for each quantile")?;
    let null_entries =
        if let Level::Select(Some(entries)) = settings.level { entries } else { default_null_entries(study) };
    let shape = Shape::from_pilot(
        study,
        settings.penalty.unwrap_or(Penalty::Lasso),
        default_null_entries(study),
        settings.seed,
    )?;
    // Elsewhere the evident columns would defy a level that was asked for, or leak into held-out rows.
    let shape = &if matches!(settings.level, Level::Select(_)) { shape } else { shape.plain() };
    let mut tuners = Vec::new();
    for (number, &quantile) in settings.quantiles.iter().enumerate() {
        let prior = settings.priors.get(number);
        let pivotal = match (settings.level, prior) {
            (Level::Fixed(_), None | Some(Prior::Score(_))) => 0.0,
            _ => pivotal_alpha(study, quantile, null_entries, settings.seed)?,
        };
        let prior_weights = if prior.is_some() { settings.prior_weights.as_slice() } else { &[0.0] };
        tuners.push(Tuner {
            study,
            shape,
            target: study.target(quantile),
            prior,
            prior_weights,
            pivotal,
            null_entries,
        });
    }
    /// The usual length of a grid, for the progress bar.
    const USUAL_STEPS: usize = 20;
    let steps = if matches!(settings.level, Level::Fixed(_) | Level::Select(_)) { 1 } else { USUAL_STEPS };
    study.monitor.begin("Fitting", tuners.iter().map(|tuner| steps * tuner.prior_weights.len()).sum());
    let fits = tuners.par_iter().map(|tuner| match settings.level {
        _ if study.penalised() == 0 => tuner.at_level(0.0, settings.penalty.is_none()),
        Level::Fixed(alpha) => tuner.at_level(alpha, false),
        Level::Select(_) => tuner.at_level(tuner.pivotal, false),
        Level::CrossValidation { folds } => tuner.by_cross_validation(folds, settings.seed),
        Level::Hbic => tuner.by_hbic(),
    });
    fits.collect()
}

struct Tuner<'a> {
    study: &'a Study<'a>,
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
            prior.pseudo_response(self.study, self.shape, target, self.pivotal / share.sqrt())
        })
    }

    /// The log of the mean loss on the data, in the user's units, plus `price` for each coefficient.
    fn information(&self, solution: &Solution, price: f64) -> f64 {
        let Target { quantile, response, weights } = &*self.target;
        self.log_mean(total_check(response, &solution.fitted, weights, *quantile)) + price * solution.terms.len() as f64
    }

    fn log_mean(&self, loss: f64) -> f64 {
        // The floor makes perfect fits tie, whatever their rounding errors.
        ((loss / self.rows()).max(1e-10) * self.study.scale).ln()
    }

    fn at_level(&self, alpha: f64, with_covariance: bool) -> Result<Fit> {
        let pseudo_response = self.pseudo_response(&self.target, 1.0)?;
        let mut fitter = Fitter::new(self.study, self.shape, self.target.clone());
        let (mut trials, mut solutions) = (Vec::new(), Vec::new());
        for &prior_weight in self.prior_weights {
            fitter.retarget(fused(&self.target, &pseudo_response, prior_weight));
            let solution = fitter.fit(alpha, &[])?;
            let criterion = self.information(&solution, self.rows().ln() / (2.0 * self.rows()));
            trials.push(Trial { alpha, prior_weight, criterion, size: solution.terms.len() as f64 });
            solutions.push(solution);
            self.study.monitor.step()?;
        }
        let best = best(&trials);
        let plain = with_covariance && trials[best].prior_weight == 0.0;
        let covariance = if plain { covariance(self.study, fitter.problem(), &solutions[best])? } else { None };
        let coefficients = self.study.in_user_units(&solutions[best]);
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
        let price = rows.max(3.0).ln().ln() * (self.study.penalised().max(2) as f64).ln() / rows;
        let pseudo_response = self.pseudo_response(&self.target, 1.0)?;
        // Near interpolation the log of the loss falls without bound, so large models are left out.
        self.search(&pseudo_response, rows / rows.max(8.0).ln(), |prior_weight| {
            let mut fitter = Fitter::new(self.study, self.shape, fused(&self.target, &pseudo_response, prior_weight));
            move |alpha| fitter.fit(alpha, &[]).map(|fit| (self.information(&fit, price), fit.terms.len() as f64))
        })
    }

    fn by_cross_validation(&self, folds: usize, seed: u64) -> Result<Fit> {
        let Target { quantile, response, weights } = &*self.target;
        let folds = folds.clamp(2, response.len().max(2));
        let (mut order, mut fold_of) = (self.study.canonical_order(), vec![0; response.len()]);
        order.shuffle(&mut generator(seed, u64::MAX));
        order.iter().enumerate().for_each(|(place, &row)| fold_of[row] = place % folds);
        let training_share = 1.0 - 1.0 / folds as f64;
        let splits = (0..folds).into_par_iter().map(|fold| {
            let weights_if = |held_out: bool| -> Vec<f64> {
                weights
                    .iter()
                    .zip(&fold_of)
                    .map(|(weight, &of)| if (of == fold) == held_out { *weight } else { 0.0 })
                    .collect()
            };
            let training =
                Arc::new(Target { quantile: *quantile, response: response.clone(), weights: weights_if(false) });
            // Learnt from all rows, the pseudo-response would leak the held-out ones and favour a wrong prior.
            Ok((self.pseudo_response(&training, training_share)?, training, weights_if(true)))
        });
        let splits = &splits.collect::<Result<Vec<_>>>()?;
        self.search(&self.pseudo_response(&self.target, 1.0)?, 0.8 * training_share * self.rows(), |prior_weight| {
            let fitter = |(pseudo_response, training, _): &(Vec<f64>, _, _)| {
                Fitter::new(self.study, self.shape, fused(training, pseudo_response, prior_weight))
            };
            let mut fitters: Vec<Fitter> = splits.iter().map(fitter).collect();
            move |alpha| {
                let fits = fitters.par_iter_mut().map(|fitter| fitter.fit(alpha, &[])).collect::<Result<Vec<_>>>()?;
                let losses =
                    fits.iter().zip(splits).map(|(fit, split)| total_check(response, &fit.fitted, &split.2, *quantile));
                let size = fits.iter().map(|fit| fit.terms.len() as f64).sum::<f64>() / folds as f64;
                Ok((self.log_mean(losses.sum()), size))
            }
        })
    }

    /// Walks down the grid for each ξ, for as long as it pays, and refits all rows at the best setting.
    ///
    /// `judge(ξ)` gives a function from λ to the criterion and the model's size.
    fn search<Judge: FnMut(f64) -> Result<(f64, f64)>>(
        &self,
        pseudo_response: &[f64],
        largest_size: f64,
        judge: impl Fn(f64) -> Judge,
    ) -> Result<Fit> {
        let emptying = Solver::new(self.study, self.target.clone()).emptying_alpha()?;
        // With ties that level depends on the rows' order, so the grid is laid through the pivotal one, which does not.
        let steps_above = (emptying / self.pivotal).log(GRID_RATIO).floor();
        let first = if steps_above.is_finite() { self.pivotal * GRID_RATIO.powf(steps_above) } else { emptying };
        let grid = || (0..MOST_STEPS).map(move |step| first * GRID_RATIO.powi(step as i32));
        let mut all_trials: Vec<Trial> = Vec::new();
        for &prior_weight in self.prior_weights {
            let (mut judge, mut trials) = (judge(prior_weight), Vec::new());
            for alpha in grid() {
                let (criterion, size) = judge(alpha)?;
                self.study.monitor.step()?;
                if size > largest_size && !trials.is_empty() {
                    break;
                }
                trials.push(Trial { alpha, prior_weight, criterion, size });
                let stalled =
                    trials[best(&trials)..].iter().skip(1).filter(|trial| trial.alpha <= 1.01 * self.pivotal).count();
                let rise = criterion - trials[best(&trials)].criterion;
                if stalled >= if rise > CLEAR_RISE { PATIENCE / 2 } else { PATIENCE } {
                    break;
                }
            }
            all_trials.append(&mut trials);
            // Once two weights in a row have gained nothing, trusting the prior yet more will not.
            let leader = all_trials[best(&all_trials)].prior_weight;
            if self.prior_weights.iter().filter(|&&weight| leader < weight && weight <= prior_weight).count() >= 2 {
                break;
            }
        }
        let trials = all_trials;
        let chosen = trials[best(&trials)];
        let mut fitter = Fitter::new(self.study, self.shape, fused(&self.target, pseudo_response, chosen.prior_weight));
        let levels = grid().take_while(|&alpha| alpha >= chosen.alpha);
        let path = levels.map(|alpha| Ok((alpha, self.study.in_user_units(&fitter.fit(alpha, &[])?))));
        let path = path.collect::<Result<Vec<_>>>()?;
        let coefficients = path[path.len() - 1].1.clone();
        Ok(Fit { coefficients, chosen, trials, path, null_entries: self.null_entries, covariance: None })
    }
}

/// The first trial whose criterion is the least, but for rounding.
fn best(trials: &[Trial]) -> usize {
    let least = trials.iter().map(|trial| trial.criterion).fold(f64::INFINITY, f64::min);
    trials.iter().position(|trial| trial.criterion <= least + 1e-9).unwrap_or(0)
}
