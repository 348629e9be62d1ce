//! Student's t with one scale below its mode and another above: skewed and heavy tails in three parameters.

use super::mixture::LEAST_LOG;
use super::noise::Tails;
use super::settings::{FLEXIBLE_ROUNDS, POOLED_ROWS, SKEWED};
use crate::numeric::simd::{sum_over, vectorized};
use crate::numeric::special;

#[derive(Clone, Copy)]
pub struct TwoPiece {
    degrees: f64,
    /// The reciprocals of the squared scales below and above the mode.
    precisions: [f64; 2],
}

impl TwoPiece {
    /// Its parameters besides a scale: the skew and the degrees of freedom.
    pub const COST: f64 = 2.0;
    /// Skew and mode creep towards each other, so a fit starts from each end too.
    pub const STARTS: [Self; 3] = [Self::skewed(1.0), Self::skewed(SKEWED), Self::skewed(1.0 / SKEWED)];

    const fn skewed(ratio: f64) -> Self {
        let below = 2.0 / (1.0 + ratio);
        Self { degrees: Tails::DEGREES, precisions: [1.0 / (below * below), 1.0 / (below * below * ratio * ratio)] }
    }

    #[inline(always)]
    fn precision(&self, error: f64) -> f64 {
        if error > 0.0 { self.precisions[1] } else { self.precisions[0] }
    }

    /// An error's weight in least squares.
    #[inline(always)]
    pub fn weight(&self, error: f64) -> f64 {
        self.precision(error) * (self.degrees + 1.0) / (self.degrees + self.precision(error) * error * error)
    }

    fn log_peak(&self) -> f64 {
        let (half, scales) = (0.5 * self.degrees, self.precisions.map(|precision| precision.sqrt().recip()));
        let height = libm::lgamma(half + 0.5) - libm::lgamma(half) - 0.5 * (std::f64::consts::TAU * half).ln();
        height - (0.5 * (scales[0] + scales[1])).ln()
    }

    /// How far an error's log density lies below the peak.
    #[inline(always)]
    fn fall(&self, error: f64) -> f64 {
        0.5 * (self.degrees + 1.0) * special::ln(1.0 + self.precision(error) * error * error / self.degrees)
    }

    /// The density at each of `errors`.
    pub fn densities(&self, mut errors: Vec<f64>) -> Vec<f64> {
        let peak = self.log_peak();
        vectorized(
            #[inline(always)]
            || {
                for error in &mut errors {
                    *error = special::exp((peak - self.fall(*error)).max(LEAST_LOG));
                }
            },
        );
        errors
    }

    /// With tails no heavier than those of [`Tails::Heavy`].
    pub fn with_variance(self) -> Self {
        Self { degrees: self.degrees.max(Tails::DEGREES), ..self }
    }

    /// One EM step for the scales with the degrees of freedom as they are, and lower and higher by a factor that
    /// shrinks from 2 with each `step`. Gives the best of the three, and its log likelihood.
    ///
    /// The first few steps change nothing, so that the mode can find a start's skew.
    pub fn refitted(&self, errors: &[f64], members: &[f64], size: f64, step: usize) -> (Self, f64) {
        if step < FLEXIBLE_ROUNDS {
            return (*self, f64::NEG_INFINITY);
        }
        let stride = FLEXIBLE_ROUNDS as f64 / step as f64;
        let members = &members[..errors.len()];
        let candidates = [0.5, 1.0, 2.0].map(|factor: f64| {
            let degrees = self.degrees * factor.powf(stride);
            vectorized(
                #[inline(always)]
                || {
                    let old = Self { degrees, ..*self };
                    let square =
                        |i: usize| members[i] * old.weight(errors[i]) / old.precision(errors[i]) * errors[i].powi(2);
                    let all = sum_over(errors.len(), square) + f64::MIN_POSITIVE.sqrt();
                    let above = sum_over(errors.len(), |i| if errors[i] > 0.0 { square(i) } else { 0.0 });
                    // The scales go as the cube roots of the sides' squares. A little of the whole keeps both alive.
                    let roots = [all - above, above].map(|side| (side + all * (POOLED_ROWS / size).powi(2)).cbrt());
                    let new =
                        Self { degrees, precisions: roots.map(|root| size / (root * root * (roots[0] + roots[1]))) };
                    (new, size * new.log_peak() - sum_over(errors.len(), |i| members[i] * new.fall(errors[i])))
                },
            )
        });
        candidates.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).expect("there are candidates")
    }
}
