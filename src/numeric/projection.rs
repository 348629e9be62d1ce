//! Regressing covariates out.

use faer::{Accum, Mat, MatMut, MatRef};

use super::linalg::{column_mut, multiply, product};
use super::simd::{axpy, dot};

/// A column that keeps less than this share of its squares is a combination of the covariates: seven digits cancel.
pub const LEAST_NEW_SHARE: f64 = 1e-14;

/// An orthonormal basis of some covariates, built column by column. Columns that add nothing are passed over.
#[derive(Clone, Debug, serde::Deserialize, serde::Serialize)]
pub struct Projection {
    rows: usize,
    basis: Vec<f64>,
}

impl Projection {
    pub fn none(rows: usize) -> Self {
        Self { rows, basis: Vec::new() }
    }

    /// The intercept, and then `covariates`.
    pub fn with_intercept(covariates: MatRef<f64>) -> Self {
        let mut projection = Self::none(covariates.nrows());
        projection.add(vec![1.0; covariates.nrows()]);
        projection.extend(covariates);
        projection
    }

    pub fn rank(&self) -> usize {
        self.basis.len() / self.rows
    }

    pub fn basis(&self) -> MatRef<'_, f64> {
        MatRef::from_column_major_slice(&self.basis, self.rows, self.rank())
    }

    pub fn columns(&self) -> impl Iterator<Item = &[f64]> {
        self.basis.chunks_exact(self.rows)
    }

    /// Adds the part of `column` that is new, and says whether there was any.
    pub fn add(&mut self, column: Vec<f64>) -> bool {
        let squares = dot(&column, &column);
        self.add_beyond(0, column, squares)
    }

    /// As `add` for each column, at the speed of matrix products.
    pub fn extend(&mut self, columns: MatRef<f64>) {
        const BLOCK: usize = 32;
        for start in (0..columns.ncols()).step_by(BLOCK) {
            let given = columns.subcols(start, BLOCK.min(columns.ncols() - start));
            let (mut block, first) = (given.to_owned(), self.rank());
            self.remove_from(block.as_mut());
            for k in 0..block.ncols() {
                self.add_beyond(first, block.col_as_slice(k).to_vec(), given.col(k).squared_norm_l2());
            }
        }
    }

    /// `column` is already free of the basis before `first`, and had `original` squares.
    fn add_beyond(&mut self, first: usize, mut column: Vec<f64>, original: f64) -> bool {
        let mut squares = original;
        // Gram–Schmidt needs a second pass only when the first removed most of the column.
        for first in [first, 0] {
            for known in self.basis.chunks_exact(self.rows).skip(first) {
                let overlap = dot(known, &column);
                axpy(&mut column, -overlap, known);
            }
            squares = dot(&column, &column);
            if squares > 0.1 * original {
                break;
            }
        }
        let is_new = squares > LEAST_NEW_SHARE * original;
        if is_new {
            let scale = squares.sqrt().recip();
            self.basis.extend(column.iter().map(|value| value * scale));
        }
        is_new
    }

    /// Keeps the first `rank` columns of the basis.
    pub fn truncate(&mut self, rank: usize) {
        self.basis.truncate(rank * self.rows);
    }

    /// Replaces `values` by their residuals, and returns their coordinates in the basis.
    pub fn remove_from(&self, values: MatMut<f64>) -> Mat<f64> {
        self.remove_beyond(0, values)
    }

    /// As `remove_from`, for the basis from column `first` on.
    pub fn remove_beyond(&self, first: usize, values: MatMut<f64>) -> Mat<f64> {
        let basis = self.basis().subcols(first, self.rank() - first);
        let coordinates = product(basis.transpose(), values.as_ref());
        multiply(values, Accum::Add, -1.0, basis, coordinates.as_ref());
        coordinates
    }

    pub fn residuals(&self, values: &[f64]) -> Vec<f64> {
        let mut residuals = values.to_vec();
        self.remove_from(column_mut(&mut residuals));
        residuals
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::random::jitter;

    #[test]
    fn the_basis_is_orthonormal_and_skips_repeats() {
        let covariates = Mat::from_fn(200, 70, |i, j| 1e3 + jitter((i * 50 + j % 50) as u64));
        let projection = Projection::with_intercept(covariates.as_ref());
        let basis = projection.basis();
        assert_eq!(projection.rank(), 51);
        assert!((product(basis.transpose(), basis) - Mat::<f64>::identity(51, 51)).norm_max() < 1e-12);
        assert!(projection.residuals(covariates.col_as_slice(60)).iter().all(|value| value.abs() < 1e-9));
    }
}
