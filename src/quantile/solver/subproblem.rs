//! Weighted lasso quantile regression on a working set of columns: the problem that both solvers see.
//!
//! It is min Σ wᵢ·ρ(yᵢ − xᵢ'b) + Σ penaltyⱼ·|bⱼ|. Its dual has one value uᵢ in [wᵢ(τ − 1), wᵢτ] for each row,
//! and requires |xⱼ'u| ≤ penaltyⱼ of each column.

use std::ops::Range;
use std::sync::Arc;

use faer::Mat;
use rayon::prelude::*;

use super::values::{Values, combination};
use crate::error::Result;
use crate::loss::total_check;
use crate::numeric::gram::Tiled;
use crate::numeric::simd::{axpy, dot, larger, vectorized};
use crate::quantile::settings::TASK_ENTRIES;
use crate::runtime::Monitor;

/// The index of the column of ones.
pub const INTERCEPT: usize = usize::MAX;

/// What is fitted. It may run over the matrix's rows more than once, as it does when a prior is fused in.
#[derive(Debug)]
pub struct Target {
    pub quantile: f64,
    pub response: Vec<f64>,
    pub weights: Vec<f64>,
}

#[derive(Clone, Debug)]
pub struct Column {
    /// Its number in the matrix.
    pub index: usize,
    pub values: Arc<Values>,
    pub penalty: f64,
    pub coefficient: f64,
    /// Its product with the dual values.
    pub gradient: f64,
}

#[derive(Clone, Debug)]
pub struct Subproblem {
    /// The rows of the matrix.
    pub rows: usize,
    pub target: Arc<Target>,
    /// The intercept comes first.
    pub columns: Vec<Column>,
    /// One for each row of the target.
    pub duals: Vec<f64>,
}

/// Coefficients for the columns of a subproblem, and how good they are.
pub struct Certified {
    pub coefficients: Vec<f64>,
    pub fitted: Vec<f64>,
    /// The duality gap as a share of the objective.
    pub gap: f64,
}

impl Subproblem {
    pub fn new(rows: usize, target: Arc<Target>) -> Self {
        let mut problem = Self { rows, duals: vec![0.0; target.response.len()], target, columns: Vec::new() };
        problem.add(INTERCEPT, Arc::new(Values::dense(vec![1.0; rows])), 0.0);
        problem
    }

    pub fn add(&mut self, index: usize, values: Arc<Values>, penalty: f64) {
        self.columns.push(Column { index, values, penalty, coefficient: 0.0, gradient: 0.0 });
    }

    pub fn coefficients(&self) -> Vec<f64> {
        self.columns.iter().map(|column| column.coefficient).collect()
    }

    /// The number of coefficients that are not zero.
    pub fn size(&self) -> usize {
        self.columns.iter().filter(|column| column.coefficient != 0.0).count()
    }

    /// Whether most columns are.
    pub fn is_sparse(&self) -> bool {
        2 * self.columns.iter().filter(|column| column.values.rows.is_some()).count() > self.columns.len()
    }

    /// X·coefficients, for the rows of the matrix.
    pub fn fitted(&self, coefficients: &[f64]) -> Vec<f64> {
        combination(self.rows, 0.0, coefficients.iter().copied().zip(self.columns.iter().map(|column| &*column.values)))
    }

    /// XᵀWX of the columns as they are held.
    pub fn gram(&self, weights: &[f64], monitor: &Monitor) -> Result<Mat<f64>> {
        let values = |slot: usize| &*self.columns[slot].values;
        let (dense, sparse): (Vec<_>, Vec<_>) = (0..self.columns.len()).partition(|&slot| values(slot).rows.is_none());
        let roots = Vec::from_iter(weights.iter().map(|weight| weight.sqrt()));
        let tile = |rows: Range<usize>, _| {
            let mut tile = Mat::zeros(rows.len(), dense.len());
            for (k, &slot) in dense.iter().enumerate() {
                let cells = values(slot).stored[rows.clone()].iter().zip(&roots[rows.clone()]);
                let cells = tile.col_as_slice_mut(k).iter_mut().zip(cells);
                vectorized(
                    #[inline(always)]
                    move || cells.for_each(|(cell, (value, root))| *cell = value * root),
                );
            }
            tile
        };
        let block = Tiled { rows: 0..self.rows, columns: 0..dense.len(), tile }.gram(monitor)?;
        let mut gram = Mat::zeros(self.columns.len(), self.columns.len());
        let mut add = |a: usize, b: usize, sum: f64| {
            gram[(a, b)] += sum;
            gram[(b, a)] = gram[(a, b)];
        };
        (0..dense.len()).for_each(|a| (0..=a).for_each(|b| add(dense[a], dense[b], block[(a, b)])));
        let mut entries = Vec::new();
        for &slot in &sparse {
            entries
                .extend(values(slot).rows.iter().flatten().zip(&values(slot).stored).map(|(&row, &x)| (row, slot, x)));
        }
        entries.sort_by_key(|entry| entry.0);
        for in_row in entries.chunk_by(|a, b| a.0 == b.0) {
            for (at, &(row, slot, value)) in in_row.iter().enumerate() {
                let others = dense.iter().map(|&other| (row, other, values(other).stored[row]));
                others
                    .chain(in_row[..=at].iter().copied())
                    .for_each(|(_, other, x)| add(slot, other, weights[row] * value * x));
            }
        }
        Ok(gram)
    }

    /// The dual values, summed over each row of the matrix.
    pub fn folded_duals(&self) -> Vec<f64> {
        let mut folded = self.duals[..self.rows].to_vec();
        self.duals.chunks(self.rows).skip(1).for_each(|duals| axpy(&mut folded, 1.0, duals));
        folded
    }

    pub fn update_gradients(&mut self) {
        self.update_gradients_from(0);
    }

    pub fn update_gradients_from(&mut self, slot: usize) {
        let folded = self.folded_duals();
        let columns = self.columns[slot..].par_iter_mut().with_min_len(TASK_ENTRIES.div_ceil(self.rows));
        columns.for_each(|column| column.gradient = column.values.dot(&folded));
    }

    /// As `update_gradients`, when they were right before some rows' duals made these `changes`.
    pub fn shift_gradients(&mut self, changes: &[(usize, f64)]) {
        let changes = Vec::from_iter(changes.iter().map(|&(row, change)| (row % self.rows, change)));
        let columns = self.columns.par_iter_mut().with_min_len(TASK_ENTRIES.div_ceil(8 * changes.len() + 1));
        columns.for_each(|column| {
            column.gradient += changes.iter().map(|&(row, change)| change * column.values.at(row)).sum::<f64>();
        });
    }

    /// How far past its penalty a gradient may be through rounding alone.
    pub fn gradient_noise(&self) -> f64 {
        1e-10 * (self.rows as f64).sqrt()
    }

    /// The coefficients as they stand, with the gap that holds for any.
    pub fn uncertified(&self) -> Certified {
        let coefficients = self.coefficients();
        Certified { fitted: self.fitted(&coefficients), coefficients, gap: 1.0 }
    }

    /// Measures `coefficients` against the dual values, which are shrunk until they are feasible.
    pub fn certify(&self, coefficients: Vec<f64>) -> Certified {
        let Target { quantile, response, weights } = &*self.target;
        let fitted = self.fitted(&coefficients);
        let copies = response.chunks(self.rows).zip(weights.chunks(self.rows));
        let mut primal: f64 =
            copies.map(|(response, weights)| total_check(response, &fitted, weights, *quantile)).sum();
        let (mut excess, mut unpenalised) = (1f64, 0.0);
        for (column, coefficient) in self.columns.iter().zip(&coefficients) {
            primal += column.penalty * coefficient.abs();
            if column.penalty > 0.0 {
                excess = excess.max((column.gradient.abs() - self.gradient_noise()) / column.penalty);
            } else {
                // No shrinking brings such a gradient to zero; to first order this is what it costs.
                unpenalised += (column.gradient * coefficient).abs();
            }
        }
        // Positive floats order as their bits do, and an integer maximum vectorises.
        let (above, below) = (quantile.recip(), (quantile - 1.0).recip());
        let reach = vectorized(
            #[inline(always)]
            || {
                let shares = self.duals.iter().zip(weights).map(|(dual, &weight)| {
                    if weight > 0.0 { larger(dual * above, dual * below).abs() / weight } else { 0.0 }
                });
                shares.fold(0, |most, share| share.to_bits().max(most))
            },
        );
        excess = excess.max(f64::from_bits(reach));
        let dual = (dot(&self.duals, response) - unpenalised) / excess;
        // A perfect fit has objective zero, so the gap is measured against no less than this.
        let floor = 1e-5 * self.rows as f64;
        Certified { coefficients, fitted, gap: ((primal - dual) / primal.max(floor)).max(0.0) }
    }
}
