//! The check loss expected under a normal residual.

use crate::numeric::simd::{self, vectorized};
use crate::numeric::special::normal_pdf_cdf;

/// L(r, s) = E ρ_τ(N(r, s²)), with its slope g and its curvature in r.
#[inline(always)]
pub fn smoothed_check(quantile: f64, residual: f64, sd: f64) -> (f64, f64, f64) {
    let reciprocal = 1.0 / sd;
    let (density, below) = normal_pdf_cdf(-residual * reciprocal);
    let slope = quantile - below;
    (residual * slope + sd * density, slope, density * reciprocal)
}

/// A loss at some residuals: its sum, and each row's first and second derivative.
#[derive(Clone)]
pub struct Evaluation {
    pub total: f64,
    pub slopes: Vec<f64>,
    pub curvatures: Vec<f64>,
}

impl Evaluation {
    /// From the value, slope and curvature that `row` gives for a residual and that row's two parameters.
    #[inline(always)]
    pub fn of(residuals: &[f64], parameters: [&[f64]; 2], row: impl Fn(f64, f64, f64) -> (f64, f64, f64)) -> Self {
        let rows = residuals.len();
        let (mut values, mut slopes, mut curvatures) = (vec![0.0; rows], vec![0.0; rows], vec![0.0; rows]);
        vectorized(
            #[inline(always)]
            || {
                let outputs = values.iter_mut().zip(&mut slopes).zip(&mut curvatures);
                let inputs = residuals.iter().zip(parameters[0]).zip(parameters[1]);
                for (((value, slope), curvature), ((&residual, &first), &second)) in outputs.zip(inputs) {
                    (*value, *slope, *curvature) = row(residual, first, second);
                }
            },
        );
        Self { total: simd::sum(&values), slopes, curvatures }
    }
}

/// Σ cᵢ·L(rᵢ, hᵢ).
#[derive(Clone)]
pub struct SmoothedLoss {
    pub quantile: f64,
    /// c.
    pub multipliers: Vec<f64>,
    /// h.
    pub bandwidths: Vec<f64>,
}

impl SmoothedLoss {
    pub fn at(&self, residuals: &[f64]) -> Evaluation {
        let quantile = self.quantile;
        Evaluation::of(
            residuals,
            [&self.multipliers, &self.bandwidths],
            #[inline(always)]
            move |residual, multiplier, bandwidth| {
                let (value, slope, curvature) = smoothed_check(quantile, residual, bandwidth);
                (multiplier * value, multiplier * slope, multiplier * curvature)
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::loss::check;

    #[test]
    fn derivatives_match_differences_and_the_limit_is_the_check_loss() {
        for residual in [-3.0, -0.2, 0.0, 0.4, 5.0] {
            let [below, at, above] = [-1e-5, 0.0, 1e-5].map(|step| smoothed_check(0.3, residual + step, 0.7));
            assert!(((above.0 - below.0) / 2e-5 - at.1).abs() < 1e-7);
            assert!(((above.1 - below.1) / 2e-5 - at.2).abs() < 1e-7);
            assert!((smoothed_check(0.3, residual, 1e-9).0 - check(residual, 0.3)).abs() < 1e-9);
        }
    }
}
