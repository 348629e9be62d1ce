//! Held-out rows: cross-validation, and the shift that gives a fit its quantile in new rows.

use std::sync::Arc;

use rayon::prelude::*;

use super::{Fit, Options, Rule, Tuner};
use crate::error::Result;
use crate::loss::total_check;
use crate::numeric::held_out;
use crate::numeric::simd::{dot, sum};
use crate::numeric::ties::Ties;
use crate::quantile::prior::fused;
use crate::quantile::reweighting::Fitter;
use crate::quantile::settings::{LARGEST_FOLD_FIT, SHIFT_FOLDS};
use crate::quantile::solver::Target;

struct Split {
    training: Arc<Target>,
    pseudo_response: Vec<f64>,
    /// The weights of the held-out rows, and zero for the others.
    held_out: Vec<f64>,
}

impl Tuner<'_> {
    /// At most `folds` splits, which keep clusters whole.
    fn splits(&self, folds: usize, seed: u64) -> Result<Vec<Split>> {
        let Target { quantile, response, weights } = &*self.target;
        let (units, count) = self.data.units();
        let folds = folds.clamp(2, count.max(2));
        let fold_of = held_out::folds(count, folds, seed);
        let splits = (0..folds).into_par_iter().map(|fold| {
            let weights_if = |held_out: bool| -> Vec<f64> {
                let rows = weights.iter().zip(&units);
                rows.map(|(weight, &unit)| weight * f64::from((fold_of[unit] == fold) == held_out)).collect()
            };
            let training =
                Arc::new(Target { quantile: *quantile, response: response.clone(), weights: weights_if(false) });
            // Learnt from all rows, the pseudo-response would leak the held-out ones and favour a wrong prior.
            let pseudo_response = self.pseudo_response(&training, training_share(folds))?;
            Ok(Split { training, pseudo_response, held_out: weights_if(true) })
        });
        splits.collect()
    }

    fn fitter(&self, split: &Split, prior_weight: f64) -> Fitter<'_> {
        Fitter::new(self.data, self.shape, fused(&split.training, &split.pseudo_response, prior_weight)).exact(false)
    }

    pub(super) fn by_cross_validation(&self, folds: usize, seed: u64) -> Result<Fit> {
        let Target { quantile, response, .. } = &*self.target;
        let splits = &self.splits(folds, seed)?;
        self.search(
            &self.pseudo_response(&self.target, 1.0)?,
            LARGEST_FOLD_FIT * training_share(splits.len()) * self.rows(),
            |prior_weight| {
                let mut fitters = Vec::from_iter(splits.iter().map(|split| self.fitter(split, prior_weight)));
                move |alpha| {
                    let fits =
                        fitters.par_iter_mut().map(|fitter| fitter.fit(alpha, &[])).collect::<Result<Vec<_>>>()?;
                    let losses = fits
                        .iter()
                        .zip(splits)
                        .map(|(fit, split)| total_check(response, &fit.fitted, &split.held_out, *quantile));
                    let size = fits.iter().map(|fit| fit.terms.len() as f64).sum::<f64>() / splits.len() as f64;
                    Ok((self.log_mean(losses.sum()), size))
                }
            },
        )
    }

    /// Moves the intercept of a fit whose level the data chose to the quantile of its held-out residuals.
    pub(super) fn shifted(&self, mut fit: Fit, options: &Options, lowered: &[(usize, f64)]) -> Result<Fit> {
        let (data, Target { quantile, response, weights }) = (self.data, &*self.target);
        // A column that was picked from many fits the noise better than one that was given.
        let picked = fit.coefficients.columns.iter().filter(|&&column| data.is_candidate(column)).count() as f64;
        let parameters = (1 + data.unpenalised.len()) as f64 + picked * (data.penalised().max(3) as f64).ln();
        let units = data.clusters.map_or(response.len(), |_| data.units().1);
        let is_tuned = !matches!(options.rule, Rule::Fixed(_)) && data.penalised() > 0;
        if !options.shifts || !is_tuned || units < SHIFT_FOLDS || !held_out::is_needed(parameters, units, *quantile) {
            return Ok(fit);
        }
        // A fit that lies on many ties is the quantile of new rows as it is.
        let fitted = data.scaled_predictions(&fit.coefficients)?;
        if Ties::on(data, &fitted, *quantile).share > 0.0 {
            return Ok(fit);
        }
        let is_pivotal = matches!(options.rule, Rule::Select(_));
        let alpha = fit.chosen.alpha / if is_pivotal { training_share(SHIFT_FOLDS).sqrt() } else { 1.0 };
        let (splits, mut residuals) = (self.splits(SHIFT_FOLDS, 0)?, response.clone());
        let fits = splits.par_iter().map(|split| self.fitter(split, fit.chosen.prior_weight).fit(alpha, lowered));
        for (fold, split) in fits.collect::<Result<Vec<_>>>()?.iter().zip(&splits) {
            // Only a fold's slopes stand in for the fit's. Its own intercept would bring noise that the fit does not share.
            let offset = (dot(&fitted, weights) - dot(&fold.fitted, weights)) / sum(weights);
            let held_out = (0..residuals.len()).filter(|&row| split.held_out[row] > 0.0);
            held_out.for_each(|row| residuals[row] -= fold.fitted[row] + offset);
        }
        fit.shift = data.scale * held_out::shift(&residuals, weights, *quantile);
        fit.coefficients.intercept += fit.shift;
        Ok(fit)
    }
}

fn training_share(folds: usize) -> f64 {
    1.0 - 1.0 / folds as f64
}
