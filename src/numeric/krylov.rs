//! Iterations on symmetric positive definite operators, for many vectors at once.
//!
//! An operator takes the numbers of the vectors that are still at work, and those vectors side by side.

use faer::{Mat, MatRef};

use super::linalg::symmetric_eigen;
use super::simd::{axpy, dot};
use crate::error::{Error, Result};

/// The systems here are well conditioned, so this many steps mean that the arithmetic has broken down.
const MOST_STEPS: usize = 1000;

pub fn side_by_side<V: AsRef<[f64]>>(vectors: impl IntoIterator<Item = V>, rows: usize) -> Mat<f64> {
    let vectors: Vec<V> = vectors.into_iter().collect();
    let mut block = Mat::zeros(rows, vectors.len());
    vectors.iter().enumerate().for_each(|(k, vector)| block.col_as_slice_mut(k).copy_from_slice(vector.as_ref()));
    block
}

/// Solves each system by preconditioned conjugate gradients, until its residual is no longer than its tolerance.
pub fn conjugate_gradients(
    targets: MatRef<f64>,
    tolerances: &[f64],
    operator: impl Fn(&[usize], MatRef<f64>) -> Result<Mat<f64>>,
    preconditioner: impl Fn(&[usize], Mat<f64>) -> Mat<f64>,
) -> Result<Mat<f64>> {
    let (rows, count) = targets.shape();
    let (mut solutions, mut residuals) = (Mat::zeros(rows, count), targets.to_owned());
    let (mut directions, mut sizes) = (Mat::zeros(rows, count), vec![f64::INFINITY; count]);
    for _ in 0..MOST_STEPS {
        let open: Vec<usize> = (0..count).filter(|&k| residuals.col(k).norm_l2() > tolerances[k]).collect();
        if open.is_empty() {
            return Ok(solutions);
        }
        let mut block = preconditioner(&open, side_by_side(open.iter().map(|&k| residuals.col_as_slice(k)), rows));
        for (slot, &k) in open.iter().enumerate() {
            let size = dot(residuals.col_as_slice(k), block.col_as_slice(slot));
            axpy(
                block.col_as_slice_mut(slot),
                size / std::mem::replace(&mut sizes[k], size),
                directions.col_as_slice(k),
            );
            directions.col_mut(k).copy_from(block.col(slot));
        }
        let images = operator(&open, block.as_ref())?;
        for (slot, &k) in open.iter().enumerate() {
            let step = sizes[k] / dot(block.col_as_slice(slot), images.col_as_slice(slot));
            axpy(solutions.col_as_slice_mut(k), step, block.col_as_slice(slot));
            axpy(residuals.col_as_slice_mut(k), -step, images.col_as_slice(slot));
        }
    }
    Err(Error::Numerical("conjugate gradients did not converge".into()))
}

/// A vector's weight on the operator's eigenvalues, as Gauss's rule sees it: vᵀf(A)v/vᵀv ≈ Σ weight · f(node).
pub struct Quadrature(pub Vec<(f64, f64)>);

impl Quadrature {
    pub fn mean(&self, function: impl Fn(f64) -> f64) -> f64 {
        self.0.iter().map(|&(node, weight)| weight * function(node)).sum()
    }
}

/// The Lanczos recurrences of several vectors.
pub struct Lanczos {
    current: Mat<f64>,
    previous: Mat<f64>,
    /// For each vector, its tridiagonal matrix: each diagonal entry with the one below it.
    bands: Vec<Vec<(f64, f64)>>,
}

impl Lanczos {
    /// No start may be zero.
    pub fn new(mut starts: Mat<f64>) -> Self {
        for mut start in starts.col_iter_mut() {
            start *= start.norm_l2().recip();
        }
        let (rows, count) = starts.shape();
        Self { current: starts, previous: Mat::zeros(rows, count), bands: vec![Vec::new(); count] }
    }

    /// A recurrence ends once it has exhausted its space, which shows as an entry below `negligible`.
    pub fn step(&mut self, negligible: f64, operator: impl Fn(MatRef<f64>) -> Result<Mat<f64>>) -> Result<()> {
        let mut next = operator(self.current.as_ref())?;
        for (k, band) in self.bands.iter_mut().enumerate() {
            let (current, next) = (self.current.col_as_slice(k), next.col_as_slice_mut(k));
            if band.last().is_some_and(|&(_, below)| below == 0.0) {
                continue;
            }
            axpy(next, -band.last().map_or(0.0, |&(_, below)| below), self.previous.col_as_slice(k));
            let diagonal = dot(next, current);
            axpy(next, -diagonal, current);
            let length = dot(next, next).sqrt();
            let (below, factor) = if length > negligible { (length, length.recip()) } else { (0.0, 0.0) };
            next.iter_mut().for_each(|value| *value *= factor);
            band.push((diagonal, below));
        }
        self.previous = std::mem::replace(&mut self.current, next);
        Ok(())
    }

    pub fn quadratures(&self) -> Result<Vec<Quadrature>> {
        let quadrature = |band: &Vec<(f64, f64)>| {
            let entry = |i: usize, j: usize| if i == j { band[j].0 } else { band[j].1 * f64::from(i == j + 1) };
            let (nodes, vectors) = symmetric_eigen(Mat::from_fn(band.len(), band.len(), entry).as_ref())?;
            Ok(Quadrature(
                nodes.into_iter().zip(vectors.row(0).iter()).map(|(node, v)| (node.max(0.0), v * v)).collect(),
            ))
        };
        self.bands.iter().map(quadrature).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_iterations_find_the_inverse_of_a_diagonal() {
        let diagonal = |i: usize| 1.0 + (i % 5) as f64;
        let apply = |block: MatRef<f64>| Ok(Mat::from_fn(20, block.ncols(), |i, k| diagonal(i) * block[(i, k)]));
        let ones = Mat::<f64>::ones(20, 1);
        let solved = conjugate_gradients(ones.as_ref(), &[1e-12], |_, block| apply(block), |_, block| block).unwrap();
        assert!((0..20).all(|i| (solved[(i, 0)] * diagonal(i) - 1.0).abs() < 1e-10));
        let mut lanczos = Lanczos::new(ones);
        (0..8).for_each(|_| lanczos.step(1e-6, apply).unwrap());
        assert!((lanczos.quadratures().unwrap()[0].mean(f64::recip) - solved.sum() / 20.0).abs() < 1e-10);
    }
}
