//! Another scale for a bounded or skewed response.
//!
//! The errors of a proportion, a rank, a count or a concentration change their shape with the mean. On the right scale
//! one shape will do. Each scale has two parameters and a smooth slope, so it cannot close a gap between subgroups.

use super::sample::Sample;
use super::settings::{LOG_STARTS, LOG_WIDTHS};
use crate::numeric::standardise::standardise;

/// The log likelihood that a scale's parameters are charged.
pub const COST: f64 = 2.0;

#[derive(Clone, Copy)]
enum Scale {
    /// The logit of the place between two bounds, as in Johnson's S_B.
    Logit { low: f64, high: f64 },
    /// Straight on one side of `start`, and logarithmic on the side that `width` points to.
    Log { start: f64, width: f64 },
}

impl Scale {
    /// The new value, and its derivative by the old one.
    fn at(self, value: f64) -> (f64, f64) {
        match self {
            Self::Logit { low, high } => {
                (((value - low) / (high - value)).ln(), (high - low) / ((value - low) * (high - value)))
            }
            Self::Log { start, width } => match (value - start) / width {
                beyond if beyond > 0.0 => (width * beyond.ln_1p(), (1.0 + beyond).recip()),
                _ => (value - start, 1.0),
            },
        }
    }

    fn candidates(sorted: &[f64]) -> Vec<Self> {
        let last = sorted.len() - 1;
        // Each bound lies one mean spacing of the nearest √m rows beyond the extreme.
        let near = last.isqrt();
        let beyond = |end: usize, inner: usize| sorted[end] + (sorted[end] - sorted[inner]) / near as f64;
        let mut scales = vec![Self::Logit { low: beyond(0, near), high: beyond(last, last - near) }];
        let quantile = |level: f64| sorted[(level * last as f64) as usize];
        for level in LOG_STARTS {
            for width in LOG_WIDTHS.map(|share| share * (quantile(0.75) - quantile(0.25))) {
                scales.push(Self::Log { start: quantile(level), width });
                scales.push(Self::Log { start: quantile(1.0 - level), width: -width });
            }
        }
        scales
    }
}

pub struct Rescaled {
    /// Its response has the mean and spread of the original, and its outliers the same probability.
    pub sample: Sample,
    /// For each row, the logarithm of the transformation's slope.
    pub log_slopes: Vec<f64>,
}

/// The scale on which the responses of the probable `inliers` are nearest to normal, if it earns its cost.
pub fn towards_normal(sample: &Sample, inliers: &[f64]) -> Option<Rescaled> {
    let kept = sample.response.iter().zip(inliers).filter(|row| *row.1 >= 0.5);
    let mut sorted: Vec<f64> = kept.map(|row| *row.0).collect();
    sorted.sort_unstable_by(f64::total_cmp);
    let (least, most, old) = (*sorted.first()?, *sorted.last()?, standardise(&mut sorted.clone()));
    let fitted = Scale::candidates(&sorted).into_iter().map(|scale| {
        let (mut values, slopes): (Vec<f64>, Vec<f64>) = sorted.iter().map(|&value| scale.at(value)).unzip();
        let new = standardise(&mut values);
        let factor = old.sd * new.inverse_sd();
        // With equal spreads, the slopes are all that two normal likelihoods differ by.
        (slopes.iter().map(|slope| (factor * slope).ln()).sum::<f64>(), scale, new.mean, factor)
    });
    let earning = fitted.filter(|fit| fit.0.is_finite() && fit.0 > COST);
    let (_, scale, mean, factor) = earning.max_by(|a, b| a.0.total_cmp(&b.0))?;

    let (mut rescaled, mut log_slopes) = (sample.clone(), Vec::with_capacity(sample.rows()));
    for (value, outlier_density) in rescaled.response.iter_mut().zip(&mut rescaled.outlier_densities) {
        // Beyond the extremes, where the outliers are, it goes on at the original scale.
        let inside = value.clamp(least, most);
        let (new, slope) = scale.at(inside);
        let slope = if inside == *value { factor * slope } else { 1.0 };
        *value += old.mean + factor * (new - mean) - inside;
        *outlier_density /= slope;
        log_slopes.push(slope.ln());
    }
    Some(Rescaled { sample: rescaled, log_slopes })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::special::normal_quantile;

    #[test]
    fn a_proportion_becomes_its_logit_with_the_right_slopes_and_a_normal_response_is_left() {
        let scores: Vec<f64> = (0..1000).map(|i| normal_quantile((f64::from(i) + 0.5) / 1000.0)).collect();
        let rescaled = |values: &[f64]| {
            let mut sample = Sample::new(vec![1.0; 1000], values.to_vec(), 0);
            sample.set_response(values.to_vec());
            towards_normal(&sample, &[1.0; 1000])
        };
        assert!(rescaled(&scores).is_none());
        let shares: Vec<f64> = scores.iter().map(|score| 1.0 / (1.0 + (-2.0 * score).exp())).collect();
        let Rescaled { sample, log_slopes } = rescaled(&shares).unwrap();
        let rise =
            |of: &[f64], at: usize| (sample.response[at + 1] - sample.response[at - 1]) / (of[at + 1] - of[at - 1]);
        for at in [100, 300, 900] {
            assert!((rise(&scores, at) / rise(&scores, 500) - 1.0).abs() < 0.05);
            assert!((rise(&shares, at).ln() - log_slopes[at]).abs() < 1e-3);
        }
    }
}
