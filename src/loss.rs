//! The check loss ρ and its Huber smoothing.

use crate::numeric::simd::{larger, sum_over, vectorized};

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
