//! The check loss ρ and its Huber smoothing.

use crate::numeric::simd::{dot, larger, sum, sum_over, vectorized};
use crate::numeric::special::{normal_pdf_cdf, normal_quantile};
use crate::numeric::stats;

/// An exact fit of one quantile without a penalty, in the units of its data.
pub struct QuantileFit {
    /// One for each column; zero for a constant one.
    pub effects: Vec<f64>,
    /// Exactly zero on the fit.
    pub residuals: Vec<f64>,
    /// The slopes of the rows' losses: τ above the fit, τ − 1 below it, and between these on it.
    pub rank_scores: Vec<f64>,
}

#[inline(always)]
pub fn check(residual: f64, quantile: f64) -> f64 {
    residual * if residual < 0.0 { quantile - 1.0 } else { quantile }
}

/// The slope of the Huber-smoothed check loss at a residual given in units of the smoothing width γ.
#[inline(always)]
pub fn huber_slope(scaled_residual: f64, quantile: f64) -> f64 {
    -larger(-larger(scaled_residual, quantile - 1.0), -quantile)
}

/// Σ weight · ρ(response − fitted) over the rows of `fitted`.
pub fn total_check(response: &[f64], fitted: &[f64], weights: &[f64], quantile: f64) -> f64 {
    let (response, weights) = (&response[..fitted.len()], &weights[..fitted.len()]);
    vectorized(
        #[inline(always)]
        || sum_over(fitted.len(), |i| weights[i] * check(response[i] - fitted[i], quantile)),
    )
}

/// Hall and Sheather's bandwidth, as a span of probability on either side of `quantile` that stays inside (0, 1).
pub fn hall_sheather(rows: usize, quantile: f64) -> f64 {
    let z = normal_quantile(quantile);
    let shape = 1.5 * normal_pdf_cdf(z).0.powi(2) / (2.0 * z * z + 1.0);
    let mut span = (normal_quantile(0.975).powi(2) * shape / rows as f64).cbrt();
    while quantile - span <= 0.0 || quantile + span >= 1.0 {
        span /= 2.0;
    }
    span
}

/// The width of a normal kernel for the residuals' density, as quantreg's `summary.rq(se = "ker")` sets it.
pub fn kernel_width(residuals: &[f64], quantile: f64) -> f64 {
    let (count, span) = (residuals.len() as f64, hall_sheather(residuals.len(), quantile));
    let sd = ((dot(residuals, residuals) - sum(residuals).powi(2) / count) / (count - 1.0)).max(0.0).sqrt();
    let quartile = |level: f64| stats::quantile(&mut residuals.to_vec(), level);
    let (lower, upper) = rayon::join(|| quartile(0.25), || quartile(0.75));
    let scale = if upper - lower > 1e-9 * sd { sd.min((upper - lower) / 1.34) } else { sd };
    (normal_quantile(quantile + span) - normal_quantile(quantile - span)) * scale
}
