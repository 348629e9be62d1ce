//! Cross-validation.

use std::sync::Arc;

use rand::seq::SliceRandom;
use rayon::prelude::*;

use super::{Fit, Tuner};
use crate::error::Result;
use crate::loss::total_check;
use crate::numeric::random::generator;
use crate::quantile::prior::fused;
use crate::quantile::reweighting::Fitter;
use crate::quantile::settings::LARGEST_FOLD_FIT;
use crate::quantile::solver::Target;

impl Tuner<'_> {
    pub(super) fn by_cross_validation(&self, folds: usize, seed: u64) -> Result<Fit> {
        let Target { quantile, response, weights } = &*self.target;
        let folds = folds.clamp(2, response.len().max(2));
        let (mut order, mut fold_of) = (self.data.canonical_order(), vec![0; response.len()]);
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
        self.search(
            &self.pseudo_response(&self.target, 1.0)?,
            LARGEST_FOLD_FIT * training_share * self.rows(),
            |prior_weight| {
                let fitter = |(pseudo_response, training, _): &(Vec<f64>, _, _)| {
                    Fitter::new(self.data, self.shape, fused(training, pseudo_response, prior_weight)).exact(false)
                };
                let mut fitters: Vec<Fitter> = splits.iter().map(fitter).collect();
                move |alpha| {
                    let fits =
                        fitters.par_iter_mut().map(|fitter| fitter.fit(alpha, &[])).collect::<Result<Vec<_>>>()?;
                    let losses = fits
                        .iter()
                        .zip(splits)
                        .map(|(fit, split)| total_check(response, &fit.fitted, &split.2, *quantile));
                    let size = fits.iter().map(|fit| fit.terms.len() as f64).sum::<f64>() / folds as f64;
                    Ok((self.log_mean(losses.sum()), size))
                }
            },
        )
    }
}
