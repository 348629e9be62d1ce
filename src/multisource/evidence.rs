//! The evidence for an effect: its score under the model without it, against that score's own variance.
//!
//! The check loss is no true likelihood. Its ratios overstate the evidence when the noise is uneven, when rows come in
//! clusters and in the tails. A score only asks that the model without the effect has the right quantile.

use std::ops::Range;

use faer::{Accum, Mat};
use rayon::prelude::*;

use super::calibration::Calibration;
use super::newton::{Hessian, Model, floored_curvatures, moved};
use super::posterior::Task;
use super::settings::SLABS;
use crate::error::Result;
use crate::numeric::gram::weighted;
use crate::numeric::linalg::{column, multiply, product};
use crate::numeric::simd;
use crate::numeric::single_effect::log_bayes_factor;

/// The rows whose losses pay for waking a thread.
pub const TASK_ROWS: usize = 1 << 14;

/// A normal likelihood for one effect, whose estimate is `score / information`.
#[derive(Clone, Copy, Default)]
pub struct Evidence {
    pub score: f64,
    pub information: f64,
}

impl Evidence {
    /// The same estimate, with `factor` times the information.
    #[inline(always)]
    pub fn times(self, factor: f64) -> Self {
        Self { score: factor * self.score, information: factor * self.information }
    }

    #[inline(always)]
    pub fn log_bayes_factor(self, slabs: &[f64; SLABS.len()]) -> f64 {
        log_bayes_factor(self.score, self.information, slabs)
    }

    /// The effect's mean and variance under a normal prior of variance `slab`.
    #[inline(always)]
    pub fn posterior(self, slab: f64) -> (f64, f64) {
        let variance = 1.0 / (self.information + 1.0 / slab);
        (self.score * variance, variance)
    }
}

/// The variance of the inner product of any column with the loss's slopes.
///
/// It is the larger of what the calibration expects and what the slopes show. The first misses clusters and uneven
/// noise; the second is too small for a column whose few rows happen to share a side of the fit.
pub struct Noise<'a> {
    slopes: &'a [f64],
    expected: Vec<f32>,
    observed: Vec<f32>,
    clusters: Option<(&'a [usize], usize)>,
    inflation: f64,
}

impl<'a> Noise<'a> {
    pub fn new(task: Task<'a>, calibration: &Calibration, slopes: &'a [f64], effects: usize) -> Self {
        let cohorts = &task.design.cohorts;
        // Off the median a squared slope holds (1 − 2τ) times the slope itself, so a real effect inflates its own
        // variance. The likelihood ratio of a skewed score keeps a third of that, as does Bernstein's inequality.
        let skew = 2.0 / 3.0 * (1.0 - 2.0 * task.quantile);
        let own_square = f64::from(cohorts.clusters.is_none());
        let rows = slopes.iter().zip(&calibration.loss.multipliers);
        Self {
            slopes,
            expected: calibration.slope_variances.iter().map(|&variance| variance as f32).collect(),
            observed: rows
                .map(|(slope, multiplier)| (slope * (own_square * slope - skew * multiplier)) as f32)
                .collect(),
            clusters: cohorts.clusters.as_deref().map(|clusters| (clusters, cohorts.units)),
            inflation: cohorts.overfitting(effects),
        }
    }

    /// For a column that has these `cells` in `rows`, and zeros elsewhere.
    #[inline(always)]
    pub fn variance(&self, rows: Range<usize>, cells: &[f32]) -> f64 {
        let expected = weighted_squares(cells, &self.expected[rows.clone()]);
        let mut observed = weighted_squares(cells, &self.observed[rows.clone()]);
        if let Some((clusters, count)) = self.clusters {
            let mut totals = vec![0.0; count];
            for ((&cell, slope), &cluster) in cells.iter().zip(&self.slopes[rows.clone()]).zip(&clusters[rows]) {
                totals[cluster] += f64::from(cell) * slope;
            }
            observed += simd::dot(&totals, &totals);
        }
        expected.max(self.inflation * observed)
    }
}

#[inline(always)]
fn weighted_squares(cells: &[f32], weights: &[f32]) -> f64 {
    const LANES: usize = 32;
    let ((cells, cells_tail), (weights, weights_tail)) = (cells.as_chunks::<LANES>(), weights.as_chunks::<LANES>());
    let mut lanes = [0.0; LANES];
    for (cells, weights) in cells.iter().zip(weights) {
        for lane in 0..LANES {
            lanes[lane] += cells[lane] * cells[lane] * weights[lane];
        }
    }
    let tail = cells_tail.iter().zip(weights_tail).map(|(cell, weight)| cell * cell * weight);
    f64::from(lanes.into_iter().chain(tail).sum::<f32>())
}

/// Scores that errors in the rest of a model do not move, to first order.
///
/// Each column loses what the rest explains under the rows' own curvatures, so uneven noise leaves them valid.
pub struct Tests<'a> {
    task: Task<'a>,
    calibration: &'a Calibration,
    model: &'a Model,
    curvatures: Vec<f64>,
    hessian: Hessian,
    /// The active columns, less what the dense blocks explain, times the active effects' covariance.
    directions: Mat<f64>,
    pub covariance: Mat<f64>,
}

impl<'a> Tests<'a> {
    pub fn new(task: Task<'a>, calibration: &'a Calibration, model: &'a Model) -> Result<Self> {
        let (cohorts, loss) = (&task.design.cohorts, &calibration.loss);
        let curvatures = floored_curvatures(&loss.at(&model.residuals), &model.residuals, &loss.bandwidths);
        let precisions = model.precisions(task.design, calibration.slab);
        let hessian = Hessian::new(cohorts, model.columns(), &curvatures, &precisions, task.monitor)?;
        let covariance = hessian.active.inverse();
        let directions =
            product(hessian.beyond_dense(cohorts, model.columns(), &curvatures).as_ref(), covariance.as_ref());
        Ok(Self { task, calibration, model, curvatures, hessian, directions, covariance })
    }

    /// For each active effect. One Newton step takes it out of the model.
    pub fn of_active(&self) -> Vec<Evidence> {
        let slots =
            (0..self.model.active.len()).into_par_iter().with_min_len(TASK_ROWS.div_ceil(self.curvatures.len()));
        let of_slot = |slot: usize| {
            let factor = 1.0 / self.covariance[(slot, slot)];
            let values: Vec<f64> = self.directions.col_as_slice(slot).iter().map(|value| value * factor).collect();
            self.evidence(&values, &moved(&self.model.residuals, self.model.effects[slot], &values))
        };
        slots.map(of_slot).collect()
    }

    /// For a candidate outside the model.
    pub fn of_candidate(&self, candidate: usize) -> Evidence {
        let (design, weights) = (self.task.design, &self.curvatures);
        let mut values = self.hessian.beyond_dense(&design.cohorts, column(&design.column(candidate)), weights);
        let overlaps = product(self.model.columns().transpose(), weighted(values.as_ref(), weights).as_ref());
        multiply(values.as_mut(), Accum::Add, -1.0, self.directions.as_ref(), overlaps.as_ref());
        self.evidence(values.col_as_slice(0), &self.model.residuals)
    }

    fn evidence(&self, values: &[f64], residuals: &[f64]) -> Evidence {
        let slopes = self.calibration.loss.at(residuals).slopes;
        let noise = Noise::new(self.task, self.calibration, &slopes, self.model.active.len());
        let variance = noise.variance(0..values.len(), &values.iter().map(|&value| value as f32).collect::<Vec<_>>());
        let information = values.iter().zip(&self.curvatures).map(|(value, weight)| weight * value * value).sum();
        Evidence { score: simd::dot(values, &slopes), information }.times(trust(information, variance))
    }
}

/// The factor on a log-likelihood that gives its curvature, `information`, the `variance` of its slope.
#[inline(always)]
pub fn trust(information: f64, variance: f64) -> f64 {
    if variance > 0.0 { information / variance } else { 0.0 }
}
