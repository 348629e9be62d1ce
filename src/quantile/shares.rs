//! Each row's share in each estimate of a fit without a penalty, summed as the errors need it.

use std::ops::Range;

use faer::{Mat, MatRef};
use rayon::prelude::*;

use super::clusters;
use super::settings::INTERPOLATED;
use super::solver::{Subproblem, Target};
use super::standardised::Standardised;
use crate::error::Result;
use crate::numeric::linalg::product;
use crate::numeric::simd::{dot, sum, vectorized};

/// Rows are taken in tiles that stay in the cache, and in so many parts for any number of threads.
const TILE: usize = 512;
const PARTS: usize = 8;

/// Of one estimate's shares s, with each row's density d and weight w.
#[derive(Clone, Default)]
pub struct Shares {
    /// Σ|s| and Σs².
    pub size: f64,
    pub squares: f64,
    /// Σs²d, also over the rows on the fit alone, and Σs²w.
    pub near: f64,
    pub interpolated: f64,
    pub even: f64,
    /// The squares and the product of s²d and s²w, summed over independent units.
    pub near_squares: f64,
    pub cross: f64,
    pub even_squares: f64,
    /// For each cluster: Σ|s|, Σs²d and Σs²w.
    pub by_cluster: [Vec<f64>; 3],
    /// For each unit, if wanted: Σ s times the slope of the row's loss.
    pub influence: Vec<f64>,
}

/// For each column of `bread`. Only the influence is to scale.
pub fn shares(
    data: &Standardised,
    problem: &Subproblem,
    bread: MatRef<f64>,
    residuals: &[f64],
    densities: &[f64],
    by_unit: bool,
) -> Result<Vec<Shares>> {
    let (Target { quantile, weights, .. }, rows) = (&*problem.target, residuals.len());
    // Fourth powers in the user's units could overflow.
    let scales = Vec::from_iter(bread.col_iter().map(|column| column.norm_max()));
    let bread = Mat::from_fn(bread.nrows(), bread.ncols(), |j, k| bread[(j, k)] / scales[k]);
    let groups = data.clusters.map_or(0, clusters::count);
    let influence = vec![0.0; if data.clusters.is_some() { groups } else { rows * usize::from(by_unit) }];
    let empty = Shares { by_cluster: [(); 3].map(|()| vec![0.0; groups]), influence, ..Shares::default() };
    let part = if by_unit { rows } else { rows.div_ceil(PARTS).next_multiple_of(TILE) };
    let tiles = Tiles::new(problem, bread.as_ref());
    let parts = (0..rows.div_ceil(part)).into_par_iter().map(|number| {
        let (mut all, end) = (vec![empty.clone(); bread.ncols()], rows.min((number + 1) * part));
        let [mut sizes, mut near, mut even] = [[0.0; TILE]; 3];
        for start in (number * part..end).step_by(TILE) {
            data.monitor.check()?;
            let range = start..end.min(start + TILE);
            let (weights, densities, residuals) =
                (&weights[range.clone()], &densities[range.clone()], &residuals[range.clone()]);
            let on_fit = Vec::from_iter((0..range.len()).filter(|&i| residuals[i].abs() < INTERPOLATED));
            let (sizes, near, even) = (&mut sizes[..range.len()], &mut near[..range.len()], &mut even[..range.len()]);
            let tile = tiles.of(range.clone());
            for (k, own) in all.iter_mut().enumerate() {
                let values = tile.col_as_slice(k);
                vectorized(
                    #[inline(always)]
                    || {
                        let cells = sizes.iter_mut().zip(&mut *near).zip(&mut *even);
                        for (((size, near), even), ((value, w), d)) in
                            cells.zip(values.iter().zip(weights).zip(densities))
                        {
                            *size = (value * w).abs();
                            (*near, *even) = (*size * *size * d, *size * *size * w);
                        }
                    },
                );
                own.size += sum(sizes);
                own.squares += dot(sizes, sizes);
                own.near += sum(near);
                own.even += sum(even);
                own.interpolated += on_fit.iter().map(|&i| near[i]).sum::<f64>();
                own.add_products(near, even);
                for i in (0..range.len()).take_while(|_| by_unit) {
                    let unit = data.clusters.map_or(start + i, |clusters| clusters[start + i]);
                    let slope =
                        if residuals[i].abs() < INTERPOLATED { 0.0 } else { quantile - f64::from(residuals[i] < 0.0) };
                    own.influence[unit] += scales[k] * values[i] * weights[i] * slope;
                    if groups > 0 {
                        own.by_cluster
                            .iter_mut()
                            .zip([sizes[i], near[i], even[i]])
                            .for_each(|(sums, x)| sums[unit] += x);
                    }
                }
            }
        }
        Ok(all)
    });
    let mut parts = parts.collect::<Result<Vec<_>>>()?.into_iter();
    let mut all = parts.next().unwrap_or_default();
    parts.for_each(|part| all.iter_mut().zip(part).for_each(|(own, more)| own.add(&more)));
    for own in all.iter_mut().filter(|_| groups > 0) {
        let [_, near, even] = &own.by_cluster;
        (own.near_squares, own.cross, own.even_squares) = (dot(near, near), dot(near, even), dot(even, even));
    }
    Ok(all)
}

impl Shares {
    fn add_products(&mut self, near: &[f64], even: &[f64]) {
        self.near_squares += dot(near, near);
        self.cross += dot(near, even);
        self.even_squares += dot(even, even);
    }

    /// Of rows that are not summed by unit.
    fn add(&mut self, more: &Self) {
        self.size += more.size;
        self.squares += more.squares;
        self.near += more.near;
        self.interpolated += more.interpolated;
        self.even += more.even;
        self.near_squares += more.near_squares;
        self.cross += more.cross;
        self.even_squares += more.even_squares;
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
