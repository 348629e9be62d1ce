//! XᵀWX, for every method.

mod narrow;
mod tiled;

use std::ops::Range;

use faer::{Mat, MatRef};
pub use narrow::weighted_products;
pub use tiled::Tiled;

use super::linalg::product;
use super::simd::vectorized;
use crate::error::Result;
use crate::runtime::Monitor;

/// Each row of `columns` times its weight.
pub fn weighted(columns: MatRef<f64>, weights: &[f64]) -> Mat<f64> {
    let mut scaled = columns.to_owned();
    vectorized(
        #[inline(always)]
        || {
            for j in 0..scaled.ncols() {
                scaled.col_as_slice_mut(j).iter_mut().zip(weights).for_each(|(cell, weight)| *cell *= weight);
            }
        },
    );
    scaled
}

/// The lower triangle of CᵀWC, for weights that are not negative.
pub fn weighted_gram(columns: MatRef<f64>, weights: &[f64], monitor: &Monitor) -> Result<Mat<f64>> {
    /// Fewer multiplications than this are done before a thread would wake.
    const SMALL: usize = 1 << 20;
    let (rows, size) = columns.shape();
    if let Some(columns) = columns.try_as_col_major().filter(|_| rows * size * size < SMALL) {
        let mut gram = Mat::zeros(size, size);
        let slices: Vec<&[f64]> = (0..size).map(|j| columns.col(j).as_slice()).collect();
        weighted_products(&slices, weights, |a, b, sum| gram[(a, b)] = sum);
        return Ok(gram);
    }
    if size > rows {
        return Ok(product(columns.transpose(), weighted(columns, weights).as_ref()));
    }
    let roots: Vec<f64> = weights.iter().map(|weight| weight.sqrt()).collect();
    let tile = |rows: Range<usize>, _| weighted(columns.subrows(rows.start, rows.len()), &roots[rows]);
    Tiled { rows: 0..rows, columns: 0..size, tile }.gram(monitor)
}
