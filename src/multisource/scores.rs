//! What each candidate would add to a model, in the quadratic approximation around its mode.

use faer::{Accum, Mat};

use super::calibration::Calibration;
use super::candidates::Candidates;
use super::evidence::{Evidence, Noise, trust};
use super::posterior::{Posterior, Task, prior_odds};
use crate::error::Result;
use crate::numeric::linalg::multiply;
use crate::numeric::simd::{self, vectorized};

/// The position of the largest finite value.
pub fn best(values: &[f64]) -> Option<usize> {
    let largest = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    values.iter().position(|&value| value == largest && value.is_finite())
}

/// The score and expected information of every candidate, given the active ones.
#[derive(Clone)]
pub struct Statistics {
    pub scores: Vec<f64>,
    pub informations: Vec<f64>,
    /// The factor on both that allows for the score's true variance.
    pub trusts: Vec<f64>,
    /// Whether the candidate can be added.
    pub open: Vec<bool>,
    sizes: [usize; 2],
}

impl Statistics {
    pub fn evidence(&self, candidate: usize) -> Evidence {
        Evidence { score: self.scores[candidate], information: self.informations[candidate] }
            .times(self.trusts[candidate])
    }

    /// The log odds of the model with each candidate against the model without; −∞ for those that cannot be added.
    pub fn odds(&self, design: &Candidates, calibration: &Calibration) -> Vec<f64> {
        let (mut odds, slabs) = (vec![0.0; self.scores.len()], calibration.slabs);
        for (block, span) in design.blocks().into_iter().enumerate() {
            let prior = prior_odds(self.sizes[block], design.usable[block]);
            let [scores, informations, trusts] =
                [&self.scores, &self.informations, &self.trusts].map(|all| &all[span.clone()]);
            let outputs = odds[span.clone()].iter_mut().zip(&self.open[span]);
            vectorized(
                #[inline(always)]
                move || {
                    for ((odds, &open), ((&score, &information), &trust)) in
                        outputs.zip(scores.iter().zip(informations).zip(trusts))
                    {
                        let value = Evidence { score, information }.times(trust).log_bayes_factor(&slabs) + prior;
                        *odds = if open { value } else { f64::NEG_INFINITY };
                    }
                },
            );
        }
        odds
    }
}

pub struct Scores {
    pub statistics: Statistics,
    /// The whitened active columns.
    pub whitened: Mat<f64>,
    /// Candidates × active: their weighted inner products with `whitened`.
    pub overlaps: Mat<f32>,
}

impl Scores {
    /// Two passes over the candidates.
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
        let noise = Noise::new(task, calibration, &posterior.slopes, size);
        let mut trusts = design.summarise(
            #[inline(always)]
            |rows, cells| noise.variance(rows, cells),
        );
        trusts.iter_mut().zip(&informations).for_each(|(slot, &information)| *slot = trust(information, *slot));
        for slot in 0..size {
            for (information, &overlap) in informations.iter_mut().zip(overlaps.col_as_slice(slot)) {
                *information = (*information - f64::from(overlap).powi(2)).max(0.0);
            }
        }
        let mut open: Vec<bool> = design.sds.iter().map(|&sd| sd > 0.0).collect();
        posterior.model.active.iter().for_each(|&candidate| open[candidate] = false);
        let statistics = Statistics { scores, informations, trusts, open, sizes: posterior.model.sizes(design) };
        Ok(Self { statistics, whitened, overlaps })
    }

    /// Candidates × active. A loading's square is the information that the candidate gains when that effect is dropped.
    pub fn loadings(&self, posterior: &Posterior) -> Mat<f32> {
        let (root, variances) = (posterior.covariance_root(), posterior.variances());
        let directions =
            Mat::from_fn(root.nrows(), root.ncols(), |k, slot| (root[(slot, k)] / variances[slot].sqrt()) as f32);
        let mut loadings = Mat::zeros(self.overlaps.nrows(), root.ncols());
        multiply(loadings.as_mut(), Accum::Replace, 1.0, self.overlaps.as_ref(), directions.as_ref());
        loadings
    }

    /// Forward selection among the candidates that are not `closed`, one pass a step. It ends after `most` steps, or
    /// when `patience` steps have not bettered the best gain. Gives the candidates, and how many make that gain.
    pub fn forward(
        &self,
        task: Task,
        calibration: &Calibration,
        closed: &[usize],
        most: usize,
        patience: usize,
    ) -> Result<(Vec<usize>, usize)> {
        let (design, mut statistics) = (task.design, self.statistics.clone());
        closed.iter().for_each(|&candidate| statistics.open[candidate] = false);
        let (mut path, mut added) = (Vec::new(), Vec::<Vec<f64>>::new());
        let (mut gain, mut best_gain, mut best_length) = (0.0, 0.0, 0);
        let weigh =
            |values: &[f64]| -> Vec<f64> { values.iter().zip(&calibration.weights).map(|(x, w)| x * w).collect() };
        while path.len() < most {
            task.monitor.check()?;
            let odds = statistics.odds(design, calibration);
            let Some(candidate) = best(&odds) else { break };
            gain += odds[candidate];
            path.push(candidate);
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
        Ok((path, best_length))
    }
}
