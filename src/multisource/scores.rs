//! What each candidate would add to a model, in the quadratic approximation around its mode.

use faer::{Accum, Mat};

use super::calibration::Calibration;
use super::candidates::Candidates;
use super::posterior::{Posterior, Task, prior_odds};
use crate::error::Result;
use crate::numeric::linalg::multiply;
use crate::numeric::simd::{self, vectorized};
use crate::numeric::special::ln;

/// The score and information of every candidate, given the active ones.
#[derive(Clone)]
pub struct Statistics {
    /// U.
    pub scores: Vec<f64>,
    /// 1/V without the prior's part.
    pub informations: Vec<f64>,
    /// Whether the candidate can be added.
    open: Vec<bool>,
    sizes: [usize; 2],
    slab: f64,
}

impl Statistics {
    /// The log odds of the model with each candidate against the model without; −∞ for those that cannot be added.
    pub fn odds(&self, design: &Candidates) -> Vec<f64> {
        let (mut odds, slab) = (vec![0.0; self.scores.len()], self.slab);
        for (block, span) in design.blocks().into_iter().enumerate() {
            let prior = prior_odds(self.sizes[block], design.usable[block]);
            let inputs = self.scores[span.clone()].iter().zip(&self.informations[span.clone()]);
            vectorized(
                #[inline(always)]
                || {
                    for ((odds, &open), (&score, &information)) in
                        odds[span.clone()].iter_mut().zip(&self.open[span]).zip(inputs)
                    {
                        let value = log_bayes_factor(score, information, slab) + prior;
                        *odds = if open { value } else { f64::NEG_INFINITY };
                    }
                },
            );
        }
        odds
    }
}

#[inline(always)]
pub fn log_bayes_factor(score: f64, information: f64, slab: f64) -> f64 {
    let shrinkage = 1.0 + slab * information;
    0.5 * (slab * score * score / shrinkage - ln(shrinkage))
}

/// The position of the largest finite value.
pub fn best(values: &[f64]) -> Option<usize> {
    let largest = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    values.iter().position(|&value| value == largest && value.is_finite())
}

/// A candidate that carries much the same information as an active effect.
#[derive(Clone, Copy)]
pub struct Swap {
    pub slot: usize,
    pub candidate: usize,
    /// The change in evidence if the candidate took the effect's place.
    pub gain: f64,
}

pub struct Scores {
    pub statistics: Statistics,
    /// The whitened active columns.
    pub whitened: Mat<f64>,
    /// Candidates × active: their weighted inner products with `whitened`.
    pub overlaps: Mat<f32>,
}

impl Scores {
    /// One pass over the candidates.
    pub fn new(task: Task, calibration: &Calibration, posterior: &Posterior) -> Result<Self> {
        let (design, size, whitened) = (task.design, posterior.model.active.len(), posterior.whitened_columns());
        let probe = |row: usize, slot: usize| match slot < size {
            true => (calibration.weights[row] * whitened[(row, slot)]) as f32,
            false => posterior.slopes[row] as f32,
        };
        let probes = Mat::from_fn(whitened.nrows(), size + 1, probe);
        let mut overlaps = design.cross_products(probes.as_ref(), task.monitor)?;
        let scores = overlaps.col_as_slice(size).iter().map(|&score| f64::from(score)).collect();
        overlaps.truncate(design.candidates(), size);
        let mut informations = design.weighted_squares(&calibration.cohort_weights);
        for slot in 0..size {
            for (information, &overlap) in informations.iter_mut().zip(overlaps.col_as_slice(slot)) {
                *information = (*information - f64::from(overlap).powi(2)).max(0.0);
            }
        }
        let mut open: Vec<bool> = design.sds.iter().map(|&sd| sd > 0.0).collect();
        posterior.model.active.iter().for_each(|&candidate| open[candidate] = false);
        let statistics =
            Statistics { scores, informations, open, sizes: posterior.model.sizes(design), slab: calibration.slab };
        Ok(Self { statistics, whitened, overlaps })
    }

    /// The swaps between columns whose squared partial correlation exceeds `least_overlap`.
    pub fn swaps(&self, design: &Candidates, posterior: &Posterior, least_overlap: f64) -> Vec<Swap> {
        let Statistics { scores, informations, open, sizes, slab } = &self.statistics;
        let (root, variances) = (posterior.covariance_root(), posterior.variances());
        let directions =
            Mat::from_fn(root.nrows(), root.ncols(), |k, slot| (root[(slot, k)] / variances[slot].sqrt()) as f32);
        let mut loadings = Mat::zeros(scores.len(), root.ncols());
        multiply(loadings.as_mut(), Accum::Replace, 1.0, self.overlaps.as_ref(), directions.as_ref());
        let mut swaps = Vec::new();
        for (slot, keeping) in posterior.odds_of_keeping(design, *slab).into_iter().enumerate() {
            let z = posterior.model.effects[slot] / variances[slot].sqrt();
            let mut sizes = *sizes;
            sizes[design.block_of(posterior.model.active[slot])] -= 1;
            for (candidate, &loading) in loadings.col_as_slice(slot).iter().enumerate() {
                let loading = f64::from(loading);
                let information = informations[candidate] + loading * loading;
                if loading * loading > least_overlap * information && open[candidate] {
                    let block = design.block_of(candidate);
                    let adding = log_bayes_factor(scores[candidate] + loading * z, information, *slab);
                    let gain = adding + prior_odds(sizes[block], design.usable[block]) - keeping;
                    swaps.push(Swap { slot, candidate, gain });
                }
            }
        }
        swaps
    }

    /// Forward selection, one pass a step. It ends after `most` steps, or when `patience` steps have not bettered the
    /// best gain. Gives each candidate with the gain in evidence up to and including it.
    pub fn forward(
        &self,
        task: Task,
        calibration: &Calibration,
        most: usize,
        patience: usize,
    ) -> Result<Vec<(usize, f64)>> {
        let (design, mut statistics) = (task.design, self.statistics.clone());
        let (mut path, mut added) = (Vec::new(), Vec::<Vec<f64>>::new());
        let (mut gain, mut best_gain, mut best_length) = (0.0, 0.0, 0);
        let weigh =
            |values: &[f64]| -> Vec<f64> { values.iter().zip(&calibration.weights).map(|(x, w)| x * w).collect() };
        while path.len() < most {
            task.monitor.check()?;
            let odds = statistics.odds(design);
            let Some(candidate) = best(&odds) else { break };
            gain += odds[candidate];
            path.push((candidate, gain));
            if gain > best_gain {
                (best_gain, best_length) = (gain, path.len());
            }
            if path.len() == most || path.len() - best_length >= patience {
                break;
            }
            let mut direction = design.column(candidate);
            let weighted = weigh(&direction);
            let earlier = (0..self.whitened.ncols()).map(|slot| self.whitened.col_as_slice(slot));
            for other in earlier.chain(added.iter().map(Vec::as_slice)) {
                simd::axpy(&mut direction, -simd::dot(other, &weighted), other);
            }
            let pivot = (simd::dot(&direction, &weighted).max(0.0) + 1.0 / calibration.slab).sqrt();
            direction.iter_mut().for_each(|value| *value /= pivot);
            let overlaps = design.products(&weigh(&direction));
            let z = statistics.scores[candidate] / pivot;
            simd::axpy(&mut statistics.scores, -z, &overlaps);
            for (information, overlap) in statistics.informations.iter_mut().zip(&overlaps) {
                *information = (*information - overlap * overlap).max(0.0);
            }
            statistics.open[candidate] = false;
            statistics.sizes[design.block_of(candidate)] += 1;
            added.push(direction);
        }
        Ok(path)
    }
}
