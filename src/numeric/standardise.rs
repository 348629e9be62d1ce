//! The one meaning of "standardised" and of "constant".

use super::simd::{sum_of, vectorized};

/// Spread below this share of the mean is the rounding error of a few operations.
const ROUNDING: f64 = 64.0 * f64::EPSILON;
/// Spread below this would give effects that overflow.
const NEGLIGIBLE: f64 = 1e-150;

/// A column's mean and standard deviation over the rows. A constant column has `sd` zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moments {
    pub mean: f64,
    pub sd: f64,
}

impl Moments {
    pub fn new(mean: f64, variance: f64) -> Self {
        let sd = variance.max(0.0).sqrt();
        Self { mean, sd: if sd > (ROUNDING * mean.abs()).max(NEGLIGIBLE) { sd } else { 0.0 } }
    }

    /// The factor that standardises the centred column; zero if it is constant.
    #[inline]
    pub fn inverse_sd(&self) -> f64 {
        if self.sd > 0.0 { 1.0 / self.sd } else { 0.0 }
    }
}

/// The mean of a non-empty slice and its sum of squares about it. Equal values give exactly zero.
#[inline(always)]
pub fn mean_and_squares(values: &[f64]) -> (f64, f64) {
    let mean = values[0] + sum_of(values, |value| value - values[0]) / values.len() as f64;
    (mean, sum_of(values, |value| (value - mean).powi(2)))
}

/// Gives a non-empty slice mean zero and variance one, or zeros if it is constant, and returns what it had.
pub fn standardise(values: &mut [f64]) -> Moments {
    vectorized(
        #[inline(always)]
        || {
            let (mean, squares) = mean_and_squares(values);
            let moments = Moments::new(mean, squares / values.len() as f64);
            let factor = moments.inverse_sd();
            values.iter_mut().for_each(|value| *value = (*value - mean) * factor);
            moments
        },
    )
}
