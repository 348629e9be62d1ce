//! The scales that turn the check loss into a log-likelihood whose curvature equals the variance of its slope.

use super::loss::{Evaluation, SmoothedLoss};
use super::newton::{Model, moved};
use super::sources::{LEAST_SCALE_SHARE, Source, Sources};
use crate::numeric::{simd, stats};

/// The search's bandwidth, in multiples of the base one. A wide one keeps the objective near quadratic.
pub const SEARCH_BANDWIDTH: f64 = 1.5;
/// The sampling variance of a robust scale's logarithm, times the number of rows.
const LOG_SCALE_VARIANCE: f64 = 1.36;
/// The least residual scale, as a share of the response's. It ends the descent on noiseless data.
const LEAST_SPREAD: f64 = 1e-6;
/// The slab variance before any effect is seen, counted as one effect.
const PRIOR_SLAB: f64 = 0.1;

#[derive(Clone)]
pub struct Calibration {
    /// Each source's residual scale, s_k.
    pub spreads: Vec<f64>,
    /// The loss at the search's bandwidth.
    pub loss: SmoothedLoss,
    /// The expected curvature of a row in each source, w_k.
    pub source_weights: Vec<f64>,
    /// The same for each row.
    pub weights: Vec<f64>,
    /// The variance of an active effect, v.
    pub slab: f64,
}

impl Calibration {
    /// From a model and its leave-one-out residuals.
    pub fn new(sources: &Sources, quantile: f64, model: &Model, held_out: &[f64]) -> Self {
        let (rows, spreads) = (sources.rows() as f64, spreads(sources, held_out));
        let freedom = sources.freedom().saturating_sub(model.active.len()) as f64;
        let bandwidth = SEARCH_BANDWIDTH * ((rows - freedom + rows.ln()) / rows).powf(0.4);
        let bandwidths = sources.by_row(|source| bandwidth * spreads[source]);
        let mut loss = SmoothedLoss { quantile, multipliers: vec![1.0; sources.rows()], bandwidths };

        let shifts = intercept_shifts(sources, &loss, &model.residuals);
        let [residuals, held_out] = [&model.residuals[..], held_out].map(|values| moved(values, -1.0, &shifts));
        // A source that its dense block fits exactly says nothing about the noise.
        let informative = sources.by_row(|source| f64::from(sources.list[source].freedom() > 0 || freedom == 0.0));
        let scaled = sources.by_row(|source| spreads[source]).into_iter().zip(&informative).map(|(s, i)| s * i);
        let density = simd::dot(&loss.at(&held_out).curvatures, &scaled.collect::<Vec<_>>()) / simd::sum(&informative);
        let density = density.max(quantile.min(1.0 - quantile) / rows);
        let slopes = loss.at(&residuals).slopes;
        // The pseudo-row keeps the variance positive when every residual is tied.
        let variance = (simd::dot(&slopes, &slopes) + quantile * (1.0 - quantile)) / (freedom + 1.0);
        let multiplier = density / variance;

        loss.multipliers = sources.by_row(|source| multiplier / spreads[source]);
        let source_weights: Vec<f64> = spreads.iter().map(|spread| multiplier * density / (spread * spread)).collect();
        let weights = sources.by_row(|source| source_weights[source]);
        let slab = (PRIOR_SLAB + simd::dot(&model.effects, &model.effects)) / (1 + model.active.len()) as f64;
        Self { spreads, loss, source_weights, weights, slab }
    }

    /// The loss at `multiple` times the base bandwidth.
    pub fn loss_at(&self, multiple: f64) -> SmoothedLoss {
        let mut loss = self.loss.clone();
        loss.bandwidths.iter_mut().for_each(|bandwidth| *bandwidth *= multiple / SEARCH_BANDWIDTH);
        loss
    }

    /// The posterior variance of each coordinate in one source's dense block.
    pub fn dense_variances(&self, sources: &Sources, source: usize) -> Vec<f64> {
        let information = self.source_weights[source] * sources.list[source].rows.len() as f64;
        sources.precisions_of(source).iter().map(|precision| 1.0 / (information + precision)).collect()
    }

    /// The largest relative change of a weight or of the slab.
    pub fn distance(&self, other: &Self) -> f64 {
        let pairs = self.source_weights.iter().zip(&other.source_weights).chain([(&self.slab, &other.slab)]);
        pairs.map(|(a, b)| (a / b).ln().abs()).fold(0.0, f64::max)
    }

    /// Residuals as if each row had been left out of the fit, from the loss's slopes and the fitted values' variances.
    pub fn held_out(&self, residuals: &[f64], slopes: &[f64], variances: &[f64]) -> Vec<f64> {
        const MOST_LEVERAGE: f64 = 0.9;
        let kept = |row: usize| 1.0 - (self.weights[row] * variances[row]).min(MOST_LEVERAGE);
        (0..residuals.len()).map(|row| residuals[row] + slopes[row] * variances[row] / kept(row)).collect()
    }
}

/// For each row, how far its source's intercept must move to minimise `loss`.
///
/// Off the median the intercept follows the bandwidth. Residuals left where the last bandwidth put them would show
/// next to no density under a narrower one, and the scales would swing instead of settling.
fn intercept_shifts(sources: &Sources, loss: &SmoothedLoss, residuals: &[f64]) -> Vec<f64> {
    const NEWTON_STEPS: usize = 4;
    let starts = sources.quantiles(residuals, loss.quantile);
    let mut shifts = sources.by_row(|source| starts[source]);
    for _ in 0..NEWTON_STEPS {
        let Evaluation { slopes, curvatures, .. } = loss.at(&moved(residuals, -1.0, &shifts));
        for Source { rows, .. } in &sources.list {
            let (step, most) =
                (simd::sum(&slopes[rows.clone()]) / simd::sum(&curvatures[rows.clone()]), loss.bandwidths[rows.start]);
            shifts[rows.clone()].iter_mut().for_each(|shift| *shift += step.clamp(-most, most));
        }
    }
    shifts
}

/// Each source's robust scale, shrunk on the log scale towards the others' as far as sampling explains their spread.
fn spreads(sources: &Sources, residuals: &[f64]) -> Vec<f64> {
    let informative = sources.list.iter().filter(|source| source.freedom() > 0);
    let pooled: Vec<f64> = informative.flat_map(|source| &residuals[source.rows.clone()]).copied().collect();
    if pooled.is_empty() {
        return vec![1.0; sources.list.len()];
    }
    let floor = (LEAST_SCALE_SHARE * stats::robust_scale(&pooled)).max(LEAST_SPREAD);
    let own = sources.list.iter().map(|source| stats::robust_scale(&residuals[source.rows.clone()]).max(floor).ln());
    let logs: Vec<f64> = own.collect();
    let precisions: Vec<f64> = sources.list.iter().map(|source| source.freedom() as f64 / LOG_SCALE_VARIANCE).collect();

    // DerSimonian and Laird's estimate of the variance between sources.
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
