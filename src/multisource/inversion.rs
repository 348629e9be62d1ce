//! How far an estimate must move before its score test rejects.
//!
//! A sandwich divides the score's spread by a density at the fit. Where few rows carry an effect, that density is a
//! guess, and the fit has sought out the place where it looks highest. The score itself needs none.

use std::ops::Range;

use super::loss::{SmoothedLoss, smoothed_check};
use super::settings::{INVERSION_TOLERANCE, MOST_NEWTON_STEPS, MOST_STRETCH};
use crate::numeric::simd::{sum_over, vectorized};

/// The scores of some residuals, as the fit moves away from them.
pub struct Inversion {
    pub loss: SmoothedLoss,
    pub residuals: Vec<f64>,
}

impl Inversion {
    /// The score along a `direction` in some `rows`, after a step of this `length` along it.
    fn score(&self, rows: &Range<usize>, direction: &[f64], length: f64) -> f64 {
        let (quantile, count) = (self.loss.quantile, rows.len());
        vectorized(
            #[inline(always)]
            || {
                let [direction, residuals, multipliers, bandwidths] = [
                    &direction[..count],
                    &self.residuals[rows.start..][..count],
                    &self.loss.multipliers[rows.start..][..count],
                    &self.loss.bandwidths[rows.start..][..count],
                ];
                sum_over(
                    count,
                    #[inline(always)]
                    |i| {
                        let (_, slope, _) =
                            smoothed_check(quantile, residuals[i] - length * direction[i], bandwidths[i]);
                        direction[i] * multipliers[i] * slope
                    },
                )
            },
        )
    }

    /// The multiple of the `guessed` length that changes the score by `critical`, on the side where that takes longer.
    /// None if the rows cannot bound one side.
    pub fn stretch(&self, rows: &Range<usize>, direction: &[f64], guessed: f64, critical: f64) -> Option<f64> {
        let start = self.score(rows, direction, 0.0);
        let [up, down] = [1.0, -1.0].map(|side| {
            root(|stretch| side * (start - self.score(rows, direction, side * stretch * guessed)) / critical)
        });
        Some(up?.max(down?))
    }
}

/// Where a function that rises from zero at zero reaches one, if it does by `MOST_STRETCH`.
fn root(rising: impl Fn(f64) -> f64) -> Option<f64> {
    let (mut low, mut high, mut at) = (0.0, f64::INFINITY, 1.0);
    for _ in 0..MOST_NEWTON_STEPS {
        let value = rising(at);
        if (value - 1.0).abs() < INVERSION_TOLERANCE {
            return Some(at / value);
        }
        *(if value > 1.0 { &mut high } else { &mut low }) = at;
        if low >= MOST_STRETCH || high - low < INVERSION_TOLERANCE * low {
            break;
        }
        let secant = (at / value).min(MOST_STRETCH);
        at = if low < secant && secant < high { secant } else { (0.5 * (low + high)).min(MOST_STRETCH) };
    }
    high.is_finite().then_some(high)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_root_is_found_unless_the_function_levels_off_below_one() {
        assert!((root(|x| (x / 3.0).powi(3)).unwrap() - 3.0).abs() < 0.1);
        assert!((root(|x| 2.0 * x.tanh()).unwrap() - 0.5f64.atanh()).abs() < 0.02);
        assert_eq!(root(|x| 0.9 * x.tanh()), None);
    }
}
