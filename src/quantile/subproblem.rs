//! Weighted lasso quantile regression on a working set of columns: the problem that both solvers see.
//!
//! It is min Σ wᵢ·ρ(yᵢ − xᵢ'b) + Σ chargeⱼ·|bⱼ|. Its dual has one value uᵢ in [wᵢ(τ − 1), wᵢτ] for each row,
//! and requires |xⱼ'u| ≤ chargeⱼ of each column.

use std::sync::Arc;

use rayon::prelude::*;

use crate::loss::total_check;
use crate::numeric::simd::{add_combination, axpy, dot};

/// The index of the column of ones.
pub const INTERCEPT: usize = usize::MAX;
/// The least number of matrix entries worth handing to another thread.
pub const TASK_ENTRIES: usize = 1 << 16;

/// What is fitted. It may run over the design's rows more than once, as it does when a prior is fused in.
#[derive(Debug)]
pub struct Target {
    pub quantile: f64,
    pub response: Vec<f64>,
    pub weights: Vec<f64>,
}

#[derive(Clone, Debug)]
pub struct Column {
    /// Its number in the design.
    pub index: usize,
    pub values: Arc<Vec<f64>>,
    pub charge: f64,
    pub coefficient: f64,
    /// Its product with the dual values.
    pub gradient: f64,
}

#[derive(Clone, Debug)]
pub struct Subproblem {
    /// The rows of the design.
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
        problem.add(INTERCEPT, vec![1.0; rows], 0.0, 0.0);
        problem
    }

    pub fn add(&mut self, index: usize, values: Vec<f64>, charge: f64, gradient: f64) {
        self.columns.push(Column { index, values: Arc::new(values), charge, coefficient: 0.0, gradient });
    }

    pub fn coefficients(&self) -> Vec<f64> {
        self.columns.iter().map(|column| column.coefficient).collect()
    }

    /// X·coefficients, for the rows of the design.
    pub fn fitted(&self, coefficients: &[f64]) -> Vec<f64> {
        const TILE: usize = 1024;
        let used = self.columns.iter().zip(coefficients).filter(|(_, coefficient)| **coefficient != 0.0);
        let used: Vec<_> = used.map(|(column, &coefficient)| (coefficient, column.values.as_slice())).collect();
        let mut fitted = vec![0.0; self.rows];
        let tiles = fitted.par_chunks_mut(TILE).with_min_len(TASK_ENTRIES.div_ceil(TILE * used.len().max(1)));
        tiles.enumerate().for_each(|(tile, fitted)| {
            add_combination(fitted, used.iter().map(|&(factor, values)| (factor, &values[tile * TILE..])));
        });
        fitted
    }

    /// The dual values, summed over each row of the design.
    pub fn folded_duals(&self) -> Vec<f64> {
        let mut folded = self.duals[..self.rows].to_vec();
        self.duals.chunks(self.rows).skip(1).for_each(|duals| axpy(&mut folded, 1.0, duals));
        folded
    }

    pub fn update_gradients(&mut self) {
        let folded = self.folded_duals();
        let columns = self.columns.par_iter_mut().with_min_len(TASK_ENTRIES.div_ceil(self.rows));
        columns.for_each(|column| column.gradient = dot(&column.values, &folded));
    }

    /// How far past its charge a gradient may be through rounding alone.
    pub fn gradient_noise(&self) -> f64 {
        1e-10 * (self.rows as f64).sqrt()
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
            primal += column.charge * coefficient.abs();
            if column.charge > 0.0 {
                excess = excess.max((column.gradient.abs() - self.gradient_noise()) / column.charge);
            } else {
                // No shrinking brings such a gradient to zero; to first order this is what it costs.
                unpenalised += (column.gradient * coefficient).abs();
            }
        }
        for (dual, weight) in self.duals.iter().zip(weights) {
            if *weight > 0.0 {
                excess = excess.max(dual / (weight * if *dual > 0.0 { *quantile } else { quantile - 1.0 }));
            }
        }
        let dual = (dot(&self.duals, response) - unpenalised) / excess;
        // A perfect fit has objective zero, so the gap is measured against no less than this.
        let floor = 1e-5 * self.rows as f64;
        Certified { coefficients, fitted, gap: ((primal - dual) / primal.max(floor)).max(0.0) }
    }
}
