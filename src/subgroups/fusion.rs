//! The paper's objective within one rough group, as both solvers see it:
//!
//! ½ Σᵢ (yᵢ − xᵢᵀξ − zᵢᵀγᵢ)² + Σᵢ Σⱼ p(|γᵢⱼ|; λ₁) + Σᵢ<ₗ p(‖γᵢ − γₗ‖; λ₂).
//!
//! The intercept is part of γ. It is fused, but has no sparsity penalty.

use super::sample::Sample;
use crate::penalty::Penalty;

/// The penalties of one solve.
#[derive(Clone, Copy, Debug)]
pub struct Levels<'a> {
    pub penalty: Penalty,
    /// λ₁.
    pub sparsity: f64,
    /// λ₂.
    pub fusion: f64,
    /// Columns without a sparsity penalty, as flags for all columns; may be empty.
    pub exempt: &'a [bool],
}

impl Levels<'_> {
    /// λ₁ for the intercept or a sparse column.
    #[inline]
    pub fn sparsity_of(&self, column: usize, sample: &Sample) -> f64 {
        if column == sample.rough || self.exempt.get(column) == Some(&true) { 0.0 } else { self.sparsity }
    }
}

/// Subjects in clusters that share their coefficients: a start, or a solution.
#[derive(Clone, Debug)]
pub struct Partition {
    /// Each row's cluster. None is empty.
    pub labels: Vec<usize>,
    /// Each cluster's coefficient for every column. The rough ones are the same in all.
    pub coefficients: Vec<Vec<f64>>,
}

#[derive(Clone, Debug)]
pub struct Solution {
    pub partition: Partition,
    pub converged: bool,
}

impl Partition {
    pub fn sizes(&self) -> Vec<usize> {
        let mut sizes = vec![0; self.coefficients.len()];
        self.labels.iter().for_each(|&label| sizes[label] += 1);
        sizes
    }

    /// What each row's cluster leaves of `response`.
    pub fn residuals(&self, sample: &Sample, response: &[f64]) -> Vec<f64> {
        let mut residuals = response.to_vec();
        for j in (0..sample.width()).filter(|&j| self.coefficients.iter().any(|cluster| cluster[j] != 0.0)) {
            let by_cluster: Vec<f64> = self.coefficients.iter().map(|cluster| cluster[j]).collect();
            for ((residual, value), &label) in residuals.iter_mut().zip(sample.column(j)).zip(&self.labels) {
                *residual -= value * by_cluster[label];
            }
        }
        residuals
    }

    /// The sparse columns in use, once for each cluster that uses them.
    pub fn slopes<'a>(&'a self, sample: &'a Sample) -> impl Iterator<Item = usize> + 'a {
        self.coefficients.iter().flat_map(|cluster| sample.sparse().filter(|&j| cluster[j] != 0.0))
    }

    /// The two clusters whose coefficients are nearest, in ascending order, and their distance.
    pub fn closest_pair(&self) -> Option<(usize, usize, f64)> {
        let pairs = (0..self.coefficients.len()).flat_map(|b| (0..b).map(move |a| (a, b)));
        let measured = pairs.map(|(a, b)| (a, b, distance(&self.coefficients[a], &self.coefficients[b])));
        measured.min_by(|x, y| x.2.total_cmp(&y.2))
    }
}

pub fn distance(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt()
}
