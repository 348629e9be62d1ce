//! Placing a fitted quantile by held-out rows.
//!
//! A fit draws its own residuals in, so more new rows than planned fall outside its tails.

use super::random::scramble;
use super::stats::weighted_quantile;

/// A fold for each of some independent `units`. The folds' sizes differ by one at most.
pub fn folds(units: usize, count: usize, seed: u64) -> Vec<usize> {
    let (mut order, mut folds): (Vec<usize>, _) = ((0..units).collect(), vec![0; units]);
    order.sort_by_key(|&unit| scramble(scramble(seed) ^ unit as u64));
    order.into_iter().enumerate().for_each(|(rank, unit)| folds[unit] = rank % count);
    folds
}

/// Whether fitting some `parameters` to some `units` swells the tail beyond a quantile by more than a twentieth.
///
/// The share of new rows below the fit is off by (½ − τ)·parameters / units: Bai, Mei, Wang and Xiong, "Understanding
/// the under-coverage bias in uncertainty estimation".
pub fn is_needed(parameters: f64, units: usize, quantile: f64) -> bool {
    const NEGLIGIBLE: f64 = 0.05;
    (0.5 - quantile).abs() * parameters > NEGLIGIBLE * quantile.min(1.0 - quantile) * units as f64
}

/// What to add to a fit, given its held-out `residuals`. A new row falls below the k-th of n with chance k / (n + 1).
pub fn shift(residuals: &[f64], weights: &[f64], quantile: f64) -> f64 {
    let count = residuals.len() as f64;
    let level = ((quantile * (count + 1.0) - 1.0) / (count - 1.0).max(1.0)).clamp(0.0, 1.0);
    if residuals.is_empty() { 0.0 } else { weighted_quantile(residuals, weights, level) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shift_is_the_conformal_order_statistic() {
        let residuals: Vec<f64> = (1..20).map(f64::from).collect();
        assert!((shift(&residuals, &[1.0; 19], 0.1) - 2.0).abs() < 1e-12);
        assert!((shift(&residuals, &[1.0; 19], 0.95) - 19.0).abs() < 1e-12);
    }
}
