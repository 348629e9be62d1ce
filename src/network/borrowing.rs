//! Sharing evidence between fields of view.
//!
//! A pair is an edge of field k when λ_k plus noise is positive, and λ is normal over the fields with the correlation
//! U = w + (1 − w)·ρ^distance·[same region]. A field's prior is what the *other* fields say about its λ. The paper's
//! mean-field update also feeds the field's own evidence back, which counts it twice and overshoots the FDR.

use std::f64::consts::TAU;

use faer::{Accum, Mat, MatMut, MatRef};
use rayon::prelude::*;

use super::FieldOfView;
use super::basis::{Point, bounds};
use super::selection::{MOST_EVIDENCE, logit};
use crate::error::Result;
use crate::numeric::linalg::multiply;
use crate::numeric::simd::vectorized;
use crate::numeric::special::{exp, ln, normal_pdf_cdf, normal_quantile, sigmoid};
use crate::numeric::stats::median;
use crate::runtime::Monitor;

/// The share of the latent variance that fields can have in common. The rest lets a field's data overrule the others.
const SHARED: f64 = 0.85;
/// Steps of the cavity iteration. The calls then agree with those of full expectation propagation.
const STEPS: usize = 8;
/// Cavity means are held within this many standard deviations, where Φ still has digits on both sides.
const MOST_DEVIATIONS: f64 = 7.0;
/// Distances are rounded to this many steps for each spacing when ρ is learned, up to `MOST_STEPS`.
const STEPS_A_SPACING: f64 = 8.0;
const MOST_STEPS: usize = 400;

/// How alike the fields' networks are.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Kinship {
    /// ρ, the correlation of neighbouring fields of one region.
    pub local: f64,
    /// w, the correlation of any two fields.
    pub global: f64,
}

impl Kinship {
    fn correlation(self, distance: Option<f64>) -> f64 {
        self.global + (1.0 - self.global) * distance.map_or(0.0, |distance| self.local.powf(distance))
    }
}

/// Where the fields lie.
pub struct Layout {
    centres: Vec<Point>,
    /// Slide and region.
    groups: Vec<[usize; 2]>,
    /// The median distance from a field to the nearest other on its slide.
    spacing: f64,
}

impl Layout {
    pub fn new<'a>(views: impl Iterator<Item = &'a FieldOfView>, positions: &[Point]) -> Self {
        let place = |view: &FieldOfView| {
            let (low, high) = bounds(view.cells.iter().map(|&cell| positions[cell]));
            ([0, 1].map(|axis| 0.5 * (low[axis] + high[axis])), [view.slide, view.region])
        };
        let (centres, groups) = views.map(place).unzip();
        let mut layout = Self { centres, groups, spacing: 1.0 };
        let nearest = |a: usize| {
            let others = (0..layout.fields()).filter(|&b| layout.groups[a][0] == layout.groups[b][0]);
            others.map(|b| layout.separation(a, b)).filter(|&distance| distance > 0.0).reduce(f64::min)
        };
        let mut gaps: Vec<f64> = (0..layout.fields()).filter_map(nearest).collect();
        if !gaps.is_empty() {
            layout.spacing = median(&mut gaps);
        }
        layout
    }

    fn fields(&self) -> usize {
        self.centres.len()
    }

    fn separation(&self, a: usize, b: usize) -> f64 {
        (self.centres[a][0] - self.centres[b][0]).hypot(self.centres[a][1] - self.centres[b][1])
    }

    /// In spacings; `None` between regions or slides. Fields that share a centre are still two fields.
    fn distance(&self, a: usize, b: usize) -> Option<f64> {
        (self.groups[a] == self.groups[b]).then(|| (self.separation(a, b) / self.spacing).max(0.5))
    }

    /// The ρ and w under which the fields' separate verdicts would agree as much as they do.
    ///
    /// A verdict is a noisy copy of the edge's indicator, so two fields' verdicts have the indicators' covariance
    /// times both reliabilities, which are the shares of the indicators' variance that the verdicts have.
    pub fn learn(&self, evidence: MatRef<f32>, density: f64, monitor: &Monitor) -> Result<Kinship> {
        let agreement = verdict_correlations(evidence, density, monitor)?;
        // The normal equations of least squares for each rounded distance; the last is for unrelated fields.
        let mut sums = vec![[0.0; 2]; MOST_STEPS + 2];
        for a in 0..self.fields() {
            for b in 0..a {
                let step = |distance: f64| ((distance * STEPS_A_SPACING).round() as usize).min(MOST_STEPS);
                let sum = &mut sums[self.distance(a, b).map_or(MOST_STEPS + 1, step)];
                // An agreement's variance goes with the product of the reliabilities, so its inverse is the weight.
                *sum = [sum[0] + agreement[(a, b)], sum[1] + agreement[(a, a)] * agreement[(b, b)]];
            }
        }
        let threshold = normal_quantile(density);
        let misfit = |kinship: Kinship| -> f64 {
            let terms = sums.iter().enumerate().filter(|(_, sum)| sum[1] > 0.0).map(|(step, [observed, weight])| {
                let distance = (step <= MOST_STEPS).then(|| step as f64 / STEPS_A_SPACING);
                let expected =
                    indicator_covariance(threshold, kinship.correlation(distance)) / (density * (1.0 - density));
                expected * (weight * expected - 2.0 * observed)
            });
            terms.sum()
        };
        let grid = || (0..20).map(|step| f64::from(step) / 20.0).chain([0.99]);
        let candidates: Vec<Kinship> =
            grid().flat_map(|global| grid().map(move |local| Kinship { local, global })).collect();
        let misfits: Vec<f64> = candidates.par_iter().map(|&kinship| misfit(kinship)).collect();
        let best = candidates.into_iter().zip(misfits).min_by(|a, b| a.1.total_cmp(&b.1));
        Ok(best.map(|(kinship, _)| kinship).unwrap_or_default())
    }
}

/// The mean products, over pairs, of the fields' (probability − π), in units of π(1 − π).
fn verdict_correlations(evidence: MatRef<f32>, density: f64, monitor: &Monitor) -> Result<Mat<f64>> {
    const PAIRS_A_BLOCK: usize = 1024;
    let (pairs, fields) = evidence.shape();
    let (prior, mut total) = (logit(density), Mat::zeros(fields, fields));
    let factor = 1.0 / (pairs as f64 * density * (1.0 - density));
    for first in (0..pairs).step_by(PAIRS_A_BLOCK) {
        monitor.check()?;
        let block = evidence.subrows(first, PAIRS_A_BLOCK.min(pairs - first)).to_owned();
        let mut verdicts = Mat::zeros(block.nrows(), fields);
        for field in 0..fields {
            let entries = verdicts.col_as_slice_mut(field).iter_mut().zip(block.col_as_slice(field));
            vectorized(
                #[inline(always)]
                || entries.for_each(|(verdict, &evidence)| *verdict = sigmoid(f64::from(evidence) + prior) - density),
            );
        }
        multiply(total.as_mut(), Accum::Add, factor, verdicts.transpose(), verdicts.as_ref());
    }
    Ok(total)
}

/// Φ₂(t, t; correlation) − Φ(t)², by the midpoint rule on Sheppard's integral.
fn indicator_covariance(threshold: f64, correlation: f64) -> f64 {
    const POINTS: u8 = 12;
    let width = correlation.asin() / f64::from(POINTS);
    let heights =
        (0..POINTS).map(|point| (-threshold * threshold / (1.0 + ((f64::from(point) + 0.5) * width).sin())).exp());
    heights.sum::<f64>() * width / TAU
}

/// The latent normal, scaled so that λ plus its noise has variance one.
pub struct Prior {
    mean: f64,
    /// The covariance of λ between fields, with a zero diagonal.
    covariance: Mat<f32>,
    squared_covariance: Mat<f32>,
}

impl Prior {
    pub fn new(layout: &Layout, kinship: Kinship, density: f64) -> Self {
        /// Smaller covariances would only bring subnormal products.
        const LEAST: f64 = 1e-4;
        let fields = layout.fields();
        let covariance =
            Mat::from_fn(fields, fields, |a, b| match SHARED * kinship.correlation(layout.distance(a, b)) {
                shared if a == b || shared < LEAST => 0.0,
                shared => shared as f32,
            });
        let squared_covariance = Mat::from_fn(fields, fields, |a, b| covariance[(a, b)].powi(2));
        Self { mean: normal_quantile(density), covariance, squared_covariance }
    }

    /// The prior log odds, c, of some pairs in every field. `evidence` and the result run field after field.
    ///
    /// This is expectation propagation with the cavity variances in closed form, exact for two fields and for many
    /// equally correlated ones. So a step is three matrix products for all pairs, not an inversion for each.
    pub fn log_odds(&self, evidence: &[f32], monitor: &Monitor) -> Result<Vec<f32>> {
        let (size, fields) = (evidence.len(), self.covariance.nrows());
        let spread = |target: &mut [f32], values: &[f32], weights: &Mat<f32>| {
            let target = MatMut::from_column_major_slice_mut(target, size / fields, fields);
            multiply(
                target,
                Accum::Replace,
                1.0,
                MatRef::from_column_major_slice(values, size / fields, fields),
                weights.as_ref(),
            );
        };
        // The cavity's mean, and the part of its variance that the other fields explain.
        let (mut means, mut explained) = (vec![self.mean as f32; size], vec![0.0f32; size]);
        let [mut factors, mut pulls, mut precisions, mut pulled, mut pinned, mut squared] =
            [(); 6].map(|()| vec![0.0f32; size]);
        vectorized(
            #[inline(always)]
            || {
                for (factor, &evidence) in factors.iter_mut().zip(evidence) {
                    *factor = exp(f64::from(evidence).clamp(-MOST_EVIDENCE, MOST_EVIDENCE)) as f32;
                }
            },
        );
        for _ in 0..STEPS {
            monitor.check()?;
            sites(&factors, &means, &explained, &mut pulls, &mut precisions);
            spread(&mut pulled, &pulls, &self.covariance);
            spread(&mut pinned, &precisions, &self.covariance);
            spread(&mut squared, &precisions, &self.squared_covariance);
            let (state, others) = (means.iter_mut().zip(&mut explained), pulled.iter().zip(&pinned).zip(&squared));
            vectorized(
                #[inline(always)]
                || {
                    for (((mean, explained), pull), ((pulled, pinned), squared)) in state.zip(&pulls).zip(others) {
                        // The step is shortened by a bound on the iteration's slope, so it does not oscillate.
                        let step = 1.0 / (1.0 + pinned);
                        *mean += step * (self.mean as f32 + pulled + *explained * pull - *mean);
                        *explained = step * squared;
                    }
                },
            );
        }
        vectorized(
            #[inline(always)]
            || {
                for (mean, &explained) in means.iter_mut().zip(&explained) {
                    let present = normal_pdf_cdf(standardised(*mean, explained).0).1;
                    *mean = ln(present / (1.0 - present)) as f32;
                }
            },
        );
        Ok(means)
    }
}

/// A cavity's mean in standard deviations of λ plus its noise, and the inverse of that deviation.
#[inline(always)]
fn standardised(mean: f32, explained: f32) -> (f64, f64) {
    let inverse = (1.0 - explained).sqrt().recip();
    (f64::from(mean * inverse).clamp(-MOST_DEVIATIONS, MOST_DEVIATIONS), inverse.into())
}

/// The slope of each field's log likelihood in its cavity's mean, and the precision that the field adds.
fn sites(bayes_factors: &[f32], means: &[f32], explained: &[f32], pulls: &mut [f32], precisions: &mut [f32]) {
    let cavities = bayes_factors.iter().zip(means.iter().zip(explained));
    vectorized(
        #[inline(always)]
        || {
            for ((&factor, (&mean, &explained)), (pull, precision)) in cavities.zip(pulls.iter_mut().zip(precisions)) {
                let (deviations, inverse) = standardised(mean, explained);
                let (density, present) = normal_pdf_cdf(deviations);
                let excess = f64::from(factor) - 1.0;
                let slope = (excess * density * inverse) as f32 / (1.0 + excess * present) as f32;
                let curvature = (slope * (slope + (deviations * inverse) as f32)).max(0.0);
                (*pull, *precision) = (slope, curvature / (1.0 - (SHARED as f32 - explained) * curvature));
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row_of_fields(regions: &[usize]) -> Layout {
        let centres = (0..regions.len()).map(|field| [field as f64, 0.0]).collect();
        Layout { centres, groups: regions.iter().map(|&region| [0, region]).collect(), spacing: 1.0 }
    }

    #[test]
    fn a_sure_neighbour_gives_the_conditional_probability() {
        let prior = Prior::new(&row_of_fields(&[0, 0]), Kinship { local: 0.9, global: 0.0 }, 0.05);
        let exact = 0.05 + indicator_covariance(normal_quantile(0.05), SHARED * 0.9) / 0.05;
        for own in [-5.0, 0.0, 5.0] {
            let probability = sigmoid(prior.log_odds(&[own, 30.0], &Monitor::default()).unwrap()[0].into());
            assert!((probability - exact).abs() < 0.06, "{own}: {probability} against {exact}");
        }
    }

    #[test]
    fn evidence_stays_in_its_region_and_fades_with_distance() {
        let prior = Prior::new(&row_of_fields(&[1, 0, 0, 0]), Kinship { local: 0.7, global: 0.0 }, 0.05);
        let log_odds = prior.log_odds(&[0.0, 30.0, 0.0, 0.0], &Monitor::default()).unwrap();
        let unmoved = logit(0.05) as f32;
        assert!((log_odds[0] - unmoved).abs() < 1e-4 && (log_odds[1] - unmoved).abs() < 1e-4);
        assert!(log_odds[2] > log_odds[3] && log_odds[3] > unmoved);
    }
}
