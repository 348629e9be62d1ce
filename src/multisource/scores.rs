//! What each candidate would add to a model, in the quadratic approximation around its mode.

use std::ops::Range;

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

/// The positions of up to `most` of the largest finite values, in no order.
pub fn several_best(values: &[f64], most: usize) -> Vec<usize> {
    let mut positions: Vec<usize> = (0..values.len()).filter(|&at| values[at].is_finite()).collect();
    if positions.len() > most {
        positions.select_nth_unstable_by(most, |&a, &b| values[b].total_cmp(&values[a]).then(a.cmp(&b)));
        positions.truncate(most);
    }
    positions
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
        let probes = |rows: &Range<usize>| Mat::from_fn(rows.len(), size + 1, |at, slot| probe(rows.start + at, slot));
        let mut overlaps = design.cross_products(size + 1, probes, task.monitor)?;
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

    /// Candidates × `others`: their weighted inner products, less what the active effects explain. One pass.
    pub fn partial_products(&self, task: Task, calibration: &Calibration, others: &[usize]) -> Result<Mat<f32>> {
        let weights: Vec<f32> = calibration.weights.iter().map(|&weight| weight as f32).collect();
        let probes = |rows: &Range<usize>| {
            task.design.tile(rows, others.iter().copied(), |cell, weight| cell * weight, &weights)
        };
        let mut products = task.design.cross_products(others.len(), probes, task.monitor)?;
        let explained = Mat::from_fn(self.overlaps.ncols(), others.len(), |slot, at| self.overlaps[(others[at], slot)]);
        multiply(products.as_mut(), Accum::Add, -1.0, self.overlaps.as_ref(), explained.as_ref());
        Ok(products)
    }

    /// Forward selection among the candidates that are not `closed`. It ends after `most` steps, or
    /// when `patience` steps have not bettered the best gain. Gives the candidates, and how many make that gain.
    pub fn forward(
        &self,
        task: Task,
        calibration: &Calibration,
        closed: &[usize],
        most: usize,
        patience: usize,
    ) -> Result<(Vec<usize>, usize)> {
        /// One pass serves this many of the likeliest candidates for little more than one, as memory is its limit.
        const FETCHED: usize = 16;
        let (design, mut statistics) = (task.design, self.statistics.clone());
        closed.iter().for_each(|&candidate| statistics.open[candidate] = false);
        let (mut path, mut added) = (Vec::new(), Vec::<Vec<f64>>::new());
        let (mut gain, mut best_gain, mut best_length) = (0.0, 0.0, 0);
        let (mut fetched, mut products) = (Vec::new(), Mat::new());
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
            if !fetched.contains(&candidate) {
                fetched = several_best(&odds, FETCHED);
                products = self.partial_products(task, calibration, &fetched)?;
            }
            let place = fetched.iter().take_while(|&&other| other != candidate).count();
            let mut overlaps: Vec<f64> =
                products.col_as_slice(place).iter().map(|&product| f64::from(product)).collect();
            added.iter().for_each(|earlier| simd::axpy(&mut overlaps, -earlier[candidate], earlier));
            let pivot = (statistics.informations[candidate] + 1.0 / calibration.slab).sqrt();
            overlaps.iter_mut().for_each(|overlap| *overlap /= pivot);
            let z = statistics.scores[candidate] / pivot;
            simd::axpy(&mut statistics.scores, -z, &overlaps);
            for (information, overlap) in statistics.informations.iter_mut().zip(&overlaps) {
                *information = (*information - overlap * overlap).max(0.0);
            }
            statistics.open[candidate] = false;
            statistics.sizes[design.block_of(candidate)] += 1;
            added.push(overlaps);
        }
        Ok((path, best_length))
    }
}
