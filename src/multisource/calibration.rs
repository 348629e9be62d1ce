//! The scales that turn the check loss into a log-likelihood whose curvature equals the variance of its slope.

use super::cohorts::{Cohort, Cohorts};
use super::loss::{Evaluation, SmoothedLoss};
use super::newton::{Model, moved};
use super::settings::{
    LEAST_SCALE, LEAST_SCALE_SHARE, LOG_SCALE_VARIANCE, MOST_LEVERAGE, PRIOR_SLAB, SEARCH_BANDWIDTH,
};
use crate::numeric::{simd, stats};

#[derive(Clone)]
pub struct Calibration {
    /// Each cohort's residual scale, s_k.
    pub scales: Vec<f64>,
    /// The loss at the search's bandwidth.
    pub loss: SmoothedLoss,
    /// The expected curvature of a row in each cohort, w_k.
    pub cohort_weights: Vec<f64>,
    /// The same for each row.
    pub weights: Vec<f64>,
    /// The variance of an active effect, v.
    pub slab: f64,
}

impl Calibration {
    /// From a model and its leave-one-out residuals.
    pub fn new(cohorts: &Cohorts, quantile: f64, model: &Model, held_out: &[f64]) -> Self {
        let (rows, scales) = (cohorts.rows() as f64, scales(cohorts, held_out));
        let residual_df = cohorts.residual_df().saturating_sub(model.active.len()) as f64;
        let bandwidth = SEARCH_BANDWIDTH * ((rows - residual_df + rows.ln()) / rows).powf(0.4);
        let bandwidths = cohorts.by_row(|cohort| bandwidth * scales[cohort]);
        let mut loss = SmoothedLoss { quantile, multipliers: vec![1.0; cohorts.rows()], bandwidths };

        let shifts = intercept_shifts(cohorts, &loss, &model.residuals);
        let [residuals, held_out] = [&model.residuals[..], held_out].map(|values| moved(values, -1.0, &shifts));
        // A cohort that its dense block fits exactly says nothing about the noise.
        let informative =
            cohorts.by_row(|cohort| f64::from(cohorts.list[cohort].residual_df() > 0 || residual_df == 0.0));
        let scaled = cohorts.by_row(|cohort| scales[cohort]).into_iter().zip(&informative).map(|(s, i)| s * i);
        let density = simd::dot(&loss.at(&held_out).curvatures, &scaled.collect::<Vec<_>>()) / simd::sum(&informative);
        let density = density.max(quantile.min(1.0 - quantile) / rows);
        let slopes = loss.at(&residuals).slopes;
        // The pseudo-row keeps the variance positive when every residual is tied.
        let variance = (simd::dot(&slopes, &slopes) + quantile * (1.0 - quantile)) / (residual_df + 1.0);
        let multiplier = density / variance;

        loss.multipliers = cohorts.by_row(|cohort| multiplier / scales[cohort]);
        let cohort_weights: Vec<f64> = scales.iter().map(|spread| multiplier * density / (spread * spread)).collect();
        let weights = cohorts.by_row(|cohort| cohort_weights[cohort]);
        let slab = (PRIOR_SLAB + simd::dot(&model.effects, &model.effects)) / (1 + model.active.len()) as f64;
        Self { scales, loss, cohort_weights, weights, slab }
    }

    /// The loss at `multiple` times the base bandwidth.
    pub fn loss_at(&self, multiple: f64) -> SmoothedLoss {
        let mut loss = self.loss.clone();
        loss.bandwidths.iter_mut().for_each(|bandwidth| *bandwidth *= multiple / SEARCH_BANDWIDTH);
        loss
    }

    /// The posterior variance of each coordinate in one cohort's dense block.
    pub fn dense_variances(&self, cohorts: &Cohorts, cohort: usize) -> Vec<f64> {
        let information = self.cohort_weights[cohort] * cohorts.list[cohort].rows.len() as f64;
        cohorts.precisions_of(cohort).iter().map(|precision| 1.0 / (information + precision)).collect()
    }

    /// The largest relative change of a weight or of the slab.
    pub fn distance(&self, other: &Self) -> f64 {
        let pairs = self.cohort_weights.iter().zip(&other.cohort_weights).chain([(&self.slab, &other.slab)]);
        pairs.map(|(a, b)| (a / b).ln().abs()).fold(0.0, f64::max)
    }

    /// Residuals as if each row had been left out of the fit, from the loss's slopes and the fitted values' variances.
    pub fn held_out(&self, residuals: &[f64], slopes: &[f64], variances: &[f64]) -> Vec<f64> {
        let kept = |row: usize| 1.0 - (self.weights[row] * variances[row]).min(MOST_LEVERAGE);
        (0..residuals.len()).map(|row| residuals[row] + slopes[row] * variances[row] / kept(row)).collect()
    }
}

/// For each row, how far its cohort's intercept must move to minimise `loss`.
///
/// Off the median the intercept follows the bandwidth. Residuals left where the last bandwidth put them would show
/// next to no density under a narrower one, and the scales would swing instead of settling.
fn intercept_shifts(cohorts: &Cohorts, loss: &SmoothedLoss, residuals: &[f64]) -> Vec<f64> {
    const NEWTON_STEPS: usize = 4;
    let starts = cohorts.quantiles(residuals, loss.quantile);
    let mut shifts = cohorts.by_row(|cohort| starts[cohort]);
    for _ in 0..NEWTON_STEPS {
        let Evaluation { slopes, curvatures, .. } = loss.at(&moved(residuals, -1.0, &shifts));
        for Cohort { rows, .. } in &cohorts.list {
            let (step, most) =
                (simd::sum(&slopes[rows.clone()]) / simd::sum(&curvatures[rows.clone()]), loss.bandwidths[rows.start]);
            shifts[rows.clone()].iter_mut().for_each(|shift| *shift += step.clamp(-most, most));
        }
    }
    shifts
}

/// Each cohort's robust scale, shrunk on the log scale towards the others' as far as sampling explains their spread.
fn scales(cohorts: &Cohorts, residuals: &[f64]) -> Vec<f64> {
    let informative = cohorts.list.iter().filter(|cohort| cohort.residual_df() > 0);
    let pooled: Vec<f64> = informative.flat_map(|cohort| &residuals[cohort.rows.clone()]).copied().collect();
    if pooled.is_empty() {
        return vec![1.0; cohorts.list.len()];
    }
    let floor = (LEAST_SCALE_SHARE * stats::robust_scale(&pooled)).max(LEAST_SCALE);
    let own = cohorts.list.iter().map(|cohort| stats::robust_scale(&residuals[cohort.rows.clone()]).max(floor).ln());
    let logs: Vec<f64> = own.collect();
    let precisions: Vec<f64> =
        cohorts.list.iter().map(|cohort| cohort.residual_df() as f64 / LOG_SCALE_VARIANCE).collect();

    // DerSimonian and Laird's estimate of the variance between cohorts.
    let total = simd::sum(&precisions);
    let mean = simd::dot(&logs, &precisions) / total;
    let scatter: f64 = logs.iter().zip(&precisions).map(|(log, precision)| precision * (log - mean).powi(2)).sum();
    let others = precisions.iter().filter(|&&precision| precision > 0.0).count() as f64 - 1.0;
    let between = match others {
        0.0 => 0.0,
        _ => ((scatter - others) / (total - simd::dot(&precisions, &precisions) / total)).max(0.0),
    };
    let shrink = |(log, precision): (&f64, &f64)| log - (log - mean) / (1.0 + between * precision);
    logs.iter().zip(&precisions).map(shrink).map(f64::exp).collect()
}
