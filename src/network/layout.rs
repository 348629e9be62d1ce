//! Where the fields of view lie, and how alike their networks are.

use std::f64::consts::TAU;

use faer::{Accum, Mat, MatRef};
use rayon::prelude::*;

use super::FieldOfView;
use super::basis::{Point, bounds};
use super::selection::logit;
use crate::error::Result;
use crate::numeric::linalg::multiply;
use crate::numeric::simd::vectorized;
use crate::numeric::special::{normal_quantile, sigmoid};
use crate::numeric::stats::median;
use crate::runtime::Monitor;

/// Distances are rounded to this many steps for each spacing when ρ is learned, up to `MOST_STEPS`.
const STEPS_A_SPACING: f64 = 8.0;
const MOST_STEPS: usize = 400;

/// How alike the fields' networks are.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SpatialCorrelation {
    /// ρ, the correlation of neighbouring fields of one region.
    pub local: f64,
    /// w, the correlation of any two fields.
    pub global: f64,
}

impl SpatialCorrelation {
    pub(super) fn at(self, distance: Option<f64>) -> f64 {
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

    pub fn fields(&self) -> usize {
        self.centres.len()
    }

    fn separation(&self, a: usize, b: usize) -> f64 {
        (self.centres[a][0] - self.centres[b][0]).hypot(self.centres[a][1] - self.centres[b][1])
    }

    /// In spacings; `None` between regions or slides. Fields that share a centre are still two fields.
    pub fn distance(&self, a: usize, b: usize) -> Option<f64> {
        (self.groups[a] == self.groups[b]).then(|| (self.separation(a, b) / self.spacing).max(0.5))
    }

    /// The ρ and w under which the fields' separate posteriors would agree as much as they do.
    ///
    /// A posterior is a noisy copy of the edge's indicator, so two fields' posteriors have the indicators' covariance
    /// times both reliabilities, which are the shares of the indicators' variance that the posteriors have.
    pub fn learn(&self, evidence: MatRef<f32>, density: f64, monitor: &Monitor) -> Result<SpatialCorrelation> {
        let agreement = posterior_correlations(evidence, density, monitor)?;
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
        let misfit = |correlation: SpatialCorrelation| -> f64 {
            let terms = sums.iter().enumerate().filter(|(_, sum)| sum[1] > 0.0).map(|(step, [observed, weight])| {
                let distance = (step <= MOST_STEPS).then(|| step as f64 / STEPS_A_SPACING);
                let expected = indicator_covariance(threshold, correlation.at(distance)) / (density * (1.0 - density));
                expected * (weight * expected - 2.0 * observed)
            });
            terms.sum()
        };
        let grid = || (0..20).map(|step| f64::from(step) / 20.0).chain([0.99]);
        let candidates: Vec<SpatialCorrelation> =
            grid().flat_map(|global| grid().map(move |local| SpatialCorrelation { local, global })).collect();
        let misfits: Vec<f64> = candidates.par_iter().map(|&correlation| misfit(correlation)).collect();
        let best = candidates.into_iter().zip(misfits).min_by(|a, b| a.1.total_cmp(&b.1));
        Ok(best.map(|(correlation, _)| correlation).unwrap_or_default())
    }
}

/// The mean products, over pairs, of the fields' (probability − π), in units of π(1 − π).
fn posterior_correlations(evidence: MatRef<f32>, density: f64, monitor: &Monitor) -> Result<Mat<f64>> {
    const PAIRS_A_BLOCK: usize = 1024;
    let (pairs, fields) = evidence.shape();
    let (prior, mut total) = (logit(density), Mat::<f32>::zeros(fields, fields));
    let factor = 1.0 / (pairs as f64 * density * (1.0 - density));
    for first in (0..pairs).step_by(PAIRS_A_BLOCK) {
        monitor.check()?;
        let block = evidence.subrows(first, PAIRS_A_BLOCK.min(pairs - first)).to_owned();
        let mut posteriors = Mat::zeros(block.nrows(), fields);
        for field in 0..fields {
            let entries = posteriors.col_as_slice_mut(field).iter_mut().zip(block.col_as_slice(field));
            vectorized(
                #[inline(always)]
                || {
                    entries.for_each(|(posterior, &evidence)| {
                        *posterior = (sigmoid(f64::from(evidence) + prior) - density) as f32
                    })
                },
            );
        }
        multiply(total.as_mut(), Accum::Add, factor as f32, posteriors.transpose(), posteriors.as_ref());
    }
    Ok(Mat::from_fn(fields, fields, |a, b| total[(a, b)].into()))
}

/// Φ₂(t, t; correlation) − Φ(t)², by the midpoint rule on Sheppard's integral.
pub fn indicator_covariance(threshold: f64, correlation: f64) -> f64 {
    const POINTS: u8 = 12;
    let width = correlation.asin() / f64::from(POINTS);
    let heights =
        (0..POINTS).map(|point| (-threshold * threshold / (1.0 + ((f64::from(point) + 0.5) * width).sin())).exp());
    heights.sum::<f64>() * width / TAU
}
