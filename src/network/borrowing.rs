//! Sharing evidence between fields of view.
//!
//! A pair is an edge of field k when λ_k plus noise is positive, and λ is normal over the fields with the correlation
//! U = w + (1 − w)·ρ^distance·[same region]. A field's prior is what the *other* fields say about its λ. The paper's
//! mean-field update also feeds the field's own evidence back, which counts it twice and overshoots the FDR.

use faer::{Accum, Mat, MatMut, MatRef};

use super::layout::{Layout, SpatialCorrelation};
use super::settings::{CAVITY_DAMPING, CAVITY_STEPS, MOST_EVIDENCE, MOST_PRIOR, SHARED_VARIANCE};
use crate::error::Result;
use crate::numeric::linalg::multiply;
use crate::numeric::simd::vectorized;
use crate::numeric::special::{exp, ln, normal_pdf_cdf, normal_quantile};
use crate::runtime::Monitor;

/// Cavity means are held within this many standard deviations, where Φ still has digits on both sides.
const MOST_DEVIATIONS: f64 = 7.0;
/// Smaller covariances and precisions count as zero: they would only bring subnormal products, which are slow.
const NEGLIGIBLE: f32 = 1e-5;

/// The latent normal, scaled so that λ plus its noise has variance one.
pub struct Prior {
    mean: f32,
    /// The covariance of λ between fields, R, with a zero diagonal.
    covariance: Mat<f32>,
    squared_covariance: Mat<f32>,
}

/// What the other fields say about each λ. Like all the lists here, these run over some pairs, field after field.
struct Cavities {
    means: Vec<f32>,
    /// The part of λ's variance that they explain.
    explained: Vec<f32>,
}

impl Prior {
    pub fn new(layout: &Layout, correlation: SpatialCorrelation, density: f64) -> Self {
        let fields = layout.fields();
        let covariance = Mat::from_fn(fields, fields, |a, b| {
            let shared = (SHARED_VARIANCE * correlation.at(layout.distance(a, b))) as f32;
            if a == b || shared < NEGLIGIBLE { 0.0 } else { shared }
        });
        let squared_covariance = Mat::from_fn(fields, fields, |a, b| covariance[(a, b)].powi(2));
        Self { mean: normal_quantile(density) as f32, covariance, squared_covariance }
    }

    /// The prior log odds, c, of some pairs in every field, from their log Bayes factors.
    ///
    /// This is expectation propagation with the explained variance in closed form, ΣR²τ / (1 + ΣRτ − ΣR²τ²/ΣRτ),
    /// which is exact when all fields are equally correlated. So a step is four matrix products for all the pairs,
    /// not an inversion for each.
    pub fn log_odds(&self, evidence: &[f32], monitor: &Monitor) -> Result<Vec<f32>> {
        let size = evidence.len();
        let mut cavities = Cavities { means: vec![self.mean; size], explained: vec![0.0; size] };
        let [mut factors, mut scores, mut precisions] = [(); 3].map(|()| vec![0.0f32; size]);
        vectorized(
            #[inline(always)]
            || {
                for (factor, &evidence) in factors.iter_mut().zip(evidence) {
                    *factor = exp(f64::from(evidence).clamp(-MOST_EVIDENCE, MOST_EVIDENCE)) as f32;
                }
            },
        );
        let [mut summed_scores, mut holds, mut gains, mut overlaps] = [(); 4].map(|()| vec![0.0f32; size]);
        for _ in 0..CAVITY_STEPS {
            monitor.check()?;
            cavities.sites(&factors, &mut scores, &mut precisions);
            sum_over_others(&mut summed_scores, &scores, &self.covariance);
            sum_over_others(&mut holds, &precisions, &self.covariance);
            sum_over_others(&mut gains, &precisions, &self.squared_covariance);
            precisions.iter_mut().for_each(|precision| *precision *= *precision);
            sum_over_others(&mut overlaps, &precisions, &self.squared_covariance);
            let own = cavities.means.iter_mut().zip(&mut cavities.explained).zip(&scores);
            let others = summed_scores.iter().zip(&holds).zip(gains.iter().zip(&overlaps));
            vectorized(
                #[inline(always)]
                || {
                    for (((mean, explained), score), ((summed_scores, hold), (gain, overlap))) in own.zip(others) {
                        *mean +=
                            (self.mean + summed_scores + *explained * score - *mean) / (1.0 + CAVITY_DAMPING * hold);
                        *explained = gain / (1.0 + hold - overlap / hold.max(f32::MIN_POSITIVE));
                    }
                },
            );
        }
        Ok(cavities.into_log_odds())
    }
}

fn sum_over_others(sums: &mut [f32], values: &[f32], weights: &Mat<f32>) {
    let (pairs, fields) = (values.len() / weights.nrows(), weights.nrows());
    let values = MatRef::from_column_major_slice(values, pairs, fields);
    multiply(MatMut::from_column_major_slice_mut(sums, pairs, fields), Accum::Replace, 1.0, values, weights.as_ref());
}

impl Cavities {
    /// The slope of each field's log likelihood in its cavity's mean, and the precision τ of the field's message.
    fn sites(&self, bayes_factors: &[f32], scores: &mut [f32], precisions: &mut [f32]) {
        let inputs = bayes_factors.iter().zip(self.means.iter().zip(&self.explained));
        vectorized(
            #[inline(always)]
            || {
                for ((&factor, (&mean, &explained)), (score, precision)) in
                    inputs.zip(scores.iter_mut().zip(precisions))
                {
                    let (deviations, inverse) = standardised(mean, explained);
                    let (density, present) = normal_pdf_cdf(deviations);
                    let excess = f64::from(factor) - 1.0;
                    let slope = (excess * density * inverse) as f32 / (1.0 + excess * present) as f32;
                    let curvature = slope * (slope + (deviations * inverse) as f32);
                    *score = slope;
                    *precision = if curvature < NEGLIGIBLE { 0.0 } else { curvature / (1.0 + explained * curvature) };
                }
            },
        );
    }

    fn into_log_odds(mut self) -> Vec<f32> {
        vectorized(
            #[inline(always)]
            || {
                for (mean, &explained) in self.means.iter_mut().zip(&self.explained) {
                    let present = normal_pdf_cdf(standardised(*mean, explained).0).1.min(MOST_PRIOR);
                    *mean = ln(present / (1.0 - present)) as f32;
                }
            },
        );
        self.means
    }
}

/// A cavity's mean in standard deviations of λ plus its noise, and the inverse of that deviation.
#[inline(always)]
fn standardised(mean: f32, explained: f32) -> (f64, f64) {
    let inverse = (1.0 - explained).sqrt().recip();
    (f64::from(mean * inverse).clamp(-MOST_DEVIATIONS, MOST_DEVIATIONS), inverse.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::network::FieldOfView;
    use crate::network::layout::indicator_covariance;
    use crate::network::selection::logit;
    use crate::numeric::special::sigmoid;

    fn row_of_fields(regions: &[usize]) -> Layout {
        let places: Vec<_> = (0..regions.len()).map(|field| [field as f64, 0.0]).collect();
        let view = |(cell, &region)| FieldOfView { cells: vec![cell], slide: 0, region };
        Layout::new(regions.iter().enumerate().map(view).collect::<Vec<_>>().iter(), &places)
    }

    #[test]
    fn a_sure_neighbour_gives_the_conditional_probability() {
        let prior = Prior::new(&row_of_fields(&[0, 0]), SpatialCorrelation { local: 0.9, global: 0.0 }, 0.05);
        let exact = 0.05 + indicator_covariance(normal_quantile(0.05), SHARED_VARIANCE * 0.9) / 0.05;
        for own in [-5.0, 0.0, 5.0] {
            let probability = sigmoid(prior.log_odds(&[own, 30.0], &Monitor::default()).unwrap()[0].into());
            assert!((probability - exact).abs() < 0.04, "{own}: {probability} against {exact}");
        }
    }

    #[test]
    fn evidence_stays_in_its_region_and_fades_with_distance() {
        let prior = Prior::new(&row_of_fields(&[1, 0, 0, 0]), SpatialCorrelation { local: 0.7, global: 0.0 }, 0.05);
        let log_odds = prior.log_odds(&[0.0, 30.0, 0.0, 0.0], &Monitor::default()).unwrap();
        let unmoved = logit(0.05) as f32;
        assert!((log_odds[0] - unmoved).abs() < 1e-4 && (log_odds[1] - unmoved).abs() < 1e-4);
        assert!(log_odds[2] > log_odds[3] && log_odds[3] > unmoved);
    }
}
