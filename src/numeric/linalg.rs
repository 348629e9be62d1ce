//! Dense linear algebra on faer, and the bridge from ndarray.

use faer::linalg::solvers::{DenseSolveCore, Llt, Solve};
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::traits::ComplexField;
use faer::{Accum, Mat, MatMut, MatRef, Par, Side};
use ndarray::ArrayView2;
use rayon::prelude::*;

use crate::error::{Error, Result};

/// A parallel sum has at most this many parts, whatever the number of threads, so that it always rounds alike.
pub const MOST_PARTS: usize = 16;

/// A faer view of an array that is contiguous in either memory order.
pub fn view<T>(array: ArrayView2<'_, T>) -> Result<MatRef<'_, T>> {
    let (rows, columns) = array.dim();
    match (array.reversed_axes().to_slice(), array.to_slice()) {
        (Some(values), _) => Ok(MatRef::from_column_major_slice(values, rows, columns)),
        (_, Some(values)) => Ok(MatRef::from_row_major_slice(values, rows, columns)),
        _ => Err(Error::Input("the matrix must be contiguous in memory".into())),
    }
}

/// A slice as a one-column matrix.
pub fn column<T>(values: &[T]) -> MatRef<'_, T> {
    MatRef::from_column_major_slice(values, values.len(), 1)
}

pub fn column_mut<T>(values: &mut [T]) -> MatMut<'_, T> {
    let rows = values.len();
    MatMut::from_column_major_slice_mut(values, rows, 1)
}

/// `target = factor · a · b`, or `target += …`, on this thread.
pub fn multiply<T: ComplexField>(target: MatMut<T>, accumulate: Accum, factor: T, a: MatRef<T>, b: MatRef<T>) {
    faer::linalg::matmul::matmul(target, accumulate, a, b, factor, Par::Seq);
}

/// `a · b`, on this thread.
pub fn product(a: MatRef<f64>, b: MatRef<f64>) -> Mat<f64> {
    let mut result = Mat::zeros(a.nrows(), b.ncols());
    multiply(result.as_mut(), Accum::Replace, 1.0, a, b);
    result
}

/// [`multiply`] over the pool. The blocks have a fixed size, so the rounding is the same for any thread count.
pub fn par_multiply<T: ComplexField>(target: MatMut<T>, accumulate: Accum, factor: T, a: MatRef<T>, b: MatRef<T>) {
    const BLOCK: usize = 256;
    /// Below this many multiplications, waking another thread costs more than it saves.
    const LEAST_WORK: usize = 1 << 22;
    if target.nrows() * target.ncols() * a.ncols() < LEAST_WORK {
        return multiply(target, accumulate, factor, a, b);
    }
    if target.nrows() > target.ncols() {
        return par_multiply(target.transpose_mut(), accumulate, factor, b.transpose(), a.transpose());
    }
    let (mut blocks, mut rest) = (Vec::new(), target);
    while rest.ncols() > 0 {
        let width = BLOCK.min(rest.ncols());
        let (block, tail) = rest.split_at_col_mut(width);
        blocks.push(block);
        rest = tail;
    }
    blocks.into_par_iter().enumerate().for_each(|(index, block)| {
        let b = b.subcols(index * BLOCK, block.ncols());
        multiply(block, accumulate, factor.clone(), a, b);
    });
}

/// The Cholesky factor L of a positive definite matrix A = L·Lᵀ.
#[derive(Clone, Debug)]
pub struct Cholesky(Llt<f64>);

impl Cholesky {
    /// Factors `matrix`, reading its lower triangle.
    pub fn new(matrix: MatRef<f64>) -> Result<Self> {
        matrix.llt(Side::Lower).map(Self).map_err(|_| Error::Numerical("a matrix is not positive definite".into()))
    }

    pub fn lower(&self) -> MatRef<'_, f64> {
        self.0.L()
    }

    /// Replaces `columns` by A⁻¹·columns.
    pub fn solve(&self, columns: MatMut<f64>) {
        self.0.solve_in_place(columns);
    }

    /// Replaces `columns` by L⁻¹·columns.
    pub fn whiten(&self, columns: MatMut<f64>) {
        solve_lower_triangular_in_place(self.lower(), columns, Par::Seq);
    }

    pub fn inverse(&self) -> Mat<f64> {
        self.0.inverse()
    }

    pub fn log_determinant(&self) -> f64 {
        2.0 * self.lower().diagonal().column_vector().iter().map(|pivot| pivot.ln()).sum::<f64>()
    }
}

/// The eigenvalues, ascending, and eigenvectors of a symmetric matrix, read from its lower triangle.
pub fn symmetric_eigen(matrix: MatRef<f64>) -> Result<(Vec<f64>, Mat<f64>)> {
    let eigen = matrix
        .self_adjoint_eigen(Side::Lower)
        .map_err(|_| Error::Numerical("an eigendecomposition did not converge".into()))?;
    Ok((eigen.S().column_vector().iter().copied().collect(), eigen.U().to_owned()))
}

/// The first set of linearly dependent columns among columns of unit length; empty if there is none.
pub fn dependent_columns(matrix: MatRef<f64>) -> Vec<usize> {
    /// A column this close to the span of the others leaves too few digits for its effect.
    const LEAST_DISTANCE: f64 = 1e-7;
    let factors = matrix.qr();
    let upper = factors.thin_R();
    let Some(last) = (0..upper.nrows()).find(|&j| upper[(j, j)].abs() < LEAST_DISTANCE) else { return Vec::new() };
    let mut combination = upper.submatrix(0, last, last, 1).to_owned();
    solve_upper_triangular_in_place(upper.submatrix(0, 0, last, last), combination.as_mut(), Par::Seq);
    (0..last).filter(|&j| combination[(j, 0)].abs() > 10.0 * LEAST_DISTANCE).chain([last]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocked_product_matches_the_plain_one() {
        let a = Mat::from_fn(600, 100, |i, j| (i * j % 7) as f64);
        let b = Mat::from_fn(100, 80, |i, j| (i + j) as f64);
        let mut blocked = Mat::zeros(600, 80);
        par_multiply(blocked.as_mut(), Accum::Replace, 1.0, a.as_ref(), b.as_ref());
        assert_eq!(blocked, product(a.as_ref(), b.as_ref()));
    }

    #[test]
    fn factorisations_agree_on_the_determinant() {
        let matrix = faer::mat![[4.0, 1.0], [1.0, 3.0]];
        let (values, _) = symmetric_eigen(matrix.as_ref()).unwrap();
        assert!((values[0] * values[1] - 11.0).abs() < 1e-12);
        assert!((Cholesky::new(matrix.as_ref()).unwrap().log_determinant() - 11f64.ln()).abs() < 1e-12);
    }
}
