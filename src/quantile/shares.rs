//! Each row's share in each estimate of a fit without a penalty, summed as the errors need it.

use std::ops::Range;

use faer::{Mat, MatRef};
use rayon::prelude::*;

use super::clusters;
use super::settings::INTERPOLATED;
use super::solver::{Subproblem, Target};
use super::standardised::Standardised;
use crate::error::Result;
use crate::numeric::limits::Limits;
use crate::numeric::linalg::product;
use crate::numeric::simd::{axpy, dot, sum, sum_over, vectorized};

/// Rows are taken in tiles that stay in the cache, and in so many parts for any number of threads.
const TILE: usize = 512;
const PARTS: usize = 8;

/// An estimate is moved by so many distances, each √2 times the last, from a sixteenth of its rough error.
pub const DISTANCES: usize = 32;
const NEAREST: i32 = -4;

/// Of one estimate's shares s.
#[derive(Clone)]
pub struct Shares {
    /// All but the influence are sums of s over this, since its powers could overflow in the user's units.
    pub scale: f64,
    /// Σ|s|, Σs² and Σs³.
    pub size: f64,
    pub squares: f64,
    pub cubes: f64,
    /// The first of the `DISTANCES`.
    pub nearest: f64,
    /// Σ|s| over the rows that the fit passes as the estimate falls, and as it rises, from one distance to the next.
    /// The other estimates follow so that their own scores stay. The last place is for the rows that are never passed.
    pub passed: [[f64; DISTANCES + 1]; 2],
    /// For each cluster: Σ|s|.
    pub by_cluster: Vec<f64>,
    /// For each unit, if wanted: Σ s times the slope of the row's loss.
    pub influence: Vec<f64>,
}

/// The fit whose estimates are shared out. Its response is scaled.
pub struct Linearised<'a> {
    pub problem: &'a Subproblem,
    /// The estimates as combinations of the problem's coefficients, and the inverse curvature times that.
    pub to_user: MatRef<'a, f64>,
    pub bread: MatRef<'a, f64>,
    pub residuals: &'a [f64],
    pub mean_density: f64,
    pub limits: Limits,
}

pub fn shares(data: &Standardised, fit: &Linearised, by_unit: bool) -> Result<Vec<Shares>> {
    let (Target { quantile, response, weights }, rows) = (&*fit.problem.target, fit.residuals.len());
    let scales = Vec::from_iter(fit.bread.col_iter().map(|column| column.norm_max()));
    let bread = Mat::from_fn(fit.bread.nrows(), fit.bread.ncols(), |j, k| fit.bread[(j, k)] / scales[k]);
    let groups = data.clusters.map_or(0, clusters::count);
    let units = if data.clusters.is_some() { groups } else { rows * usize::from(by_unit) };
    // The fit meets a row once the estimate has moved by the row's residual, times this lever, over its share.
    let levers = Vec::from_iter((0..scales.len()).map(|k| bread.col(k).transpose() * fit.to_user.col(k)));
    let empty = |(&scale, lever): (&f64, &f64)| Shares {
        scale,
        size: 0.0,
        squares: 0.0,
        cubes: 0.0,
        nearest: 2f64.powi(NEAREST) * scale.sqrt() * (quantile * (1.0 - quantile) * lever / fit.mean_density).sqrt(),
        passed: [[0.0; DISTANCES + 1]; 2],
        by_cluster: vec![0.0; groups],
        influence: vec![0.0; units],
    };
    let part = if by_unit { rows } else { rows.div_ceil(PARTS).next_multiple_of(TILE) };
    let tiles = Tiles::new(fit.problem, bread.as_ref());
    let parts = (0..rows.div_ceil(part)).into_par_iter().map(|number| {
        let (mut all, end) = (Vec::from_iter(scales.iter().zip(&levers).map(empty)), rows.min((number + 1) * part));
        for start in (number * part..end).step_by(TILE) {
            data.monitor.check()?;
            let range = start..end.min(start + TILE);
            let (weights, residuals) = (&weights[range.clone()], &fit.residuals[range.clone()]);
            let is_on_fit = |i: usize| residuals[i].abs() < INTERPOLATED;
            // The rows on the fit were chosen by it, and a censored row lies further off than its residual says.
            let can_be_passed = |i: usize| !is_on_fit(i) && fit.limits.contain(response[start + i]);
            let gaps = Vec::from_iter((0..range.len()).map(|i| if can_be_passed(i) { residuals[i] } else { f64::MAX }));
            let tile = tiles.of(range.clone());
            for (k, own) in all.iter_mut().enumerate() {
                let values = tile.col_as_slice(k);
                own.add_rows(values, weights, &gaps, levers[k] / own.nearest);
                for i in (0..range.len()).take_while(|_| by_unit) {
                    let unit = data.clusters.map_or(start + i, |clusters| clusters[start + i]);
                    let slope = if is_on_fit(i) { 0.0 } else { quantile - f64::from(residuals[i] < 0.0) };
                    own.influence[unit] += own.scale * values[i] * weights[i] * slope;
                    if groups > 0 {
                        own.by_cluster[unit] += (values[i] * weights[i]).abs();
                    }
                }
            }
        }
        Ok(all)
    });
    let mut parts = parts.collect::<Result<Vec<_>>>()?.into_iter();
    let mut all = parts.next().unwrap_or_default();
    parts.for_each(|part| all.iter_mut().zip(part).for_each(|(own, more)| own.add(&more)));
    Ok(all)
}

impl Shares {
    /// Up to a `TILE` of rows. Each is passed at `lever` times its gap over its value, in units of `nearest`.
    fn add_rows(&mut self, values: &[f64], weights: &[f64], gaps: &[f64], lever: f64) {
        let (mut sizes, mut places) = ([0.0; TILE], [0; TILE]);
        let (sizes, places) = (&mut sizes[..values.len()], &mut places[..values.len()]);
        self.cubes += vectorized(
            #[inline(always)]
            || {
                let rows = values.iter().zip(weights).zip(gaps);
                for ((size, place), ((value, weight), gap)) in sizes.iter_mut().zip(&mut *places).zip(rows) {
                    // The exponent of the squared distance counts the steps of √2.
                    let distance = lever * gap / value;
                    let steps = ((distance * distance).abs().to_bits() >> 52).saturating_sub(1022);
                    *place = steps.min(DISTANCES as u64) + (DISTANCES as u64 + 1) * u64::from(distance > 0.0);
                    *size = (value * weight).abs();
                }
                sum_over(sizes.len(), |i| sizes[i] * sizes[i] * sizes[i].copysign(values[i]))
            },
        );
        self.size += sum(sizes);
        self.squares += dot(sizes, sizes);
        let passed = self.passed.as_flattened_mut();
        places.iter().zip(sizes).for_each(|(&place, size)| passed[place as usize] += *size);
    }

    /// Of rows that are not summed by unit.
    fn add(&mut self, more: &Self) {
        self.size += more.size;
        self.squares += more.squares;
        self.cubes += more.cubes;
        axpy(self.passed.as_flattened_mut(), 1.0, more.passed.as_flattened());
    }
}

/// Some rows of the problem's columns times `bread`.
struct Tiles<'a> {
    problem: &'a Subproblem,
    bread: MatRef<'a, f64>,
    dense: Vec<usize>,
    dense_bread: Mat<f64>,
}

impl<'a> Tiles<'a> {
    fn new(problem: &'a Subproblem, bread: MatRef<'a, f64>) -> Self {
        let dense = Vec::from_iter((0..bread.nrows()).filter(|&slot| problem.columns[slot].values.rows.is_none()));
        Self {
            problem,
            bread,
            dense_bread: Mat::from_fn(dense.len(), bread.ncols(), |j, k| bread[(dense[j], k)]),
            dense,
        }
    }

    fn of(&self, range: Range<usize>) -> Mat<f64> {
        let mut values = Mat::zeros(range.len(), self.dense.len());
        for (j, &slot) in self.dense.iter().enumerate() {
            values.col_as_slice_mut(j).copy_from_slice(&self.problem.columns[slot].values.stored[range.clone()]);
        }
        let mut tile = product(values.as_ref(), self.dense_bread.as_ref());
        for (slot, column) in self.problem.columns.iter().enumerate() {
            let Some(rows) = &column.values.rows else { continue };
            let entries = rows.iter().zip(&column.values.stored).skip(rows.partition_point(|&row| row < range.start));
            for (row, value) in entries.take_while(|(row, _)| **row < range.end) {
                (0..tile.ncols()).for_each(|k| tile[(row - range.start, k)] += value * self.bread[(slot, k)]);
            }
        }
        tile
    }
}
