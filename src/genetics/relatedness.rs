//! Whether relatives or ancestry show in the genotypes themselves.

use crate::error::{Result, require};
use crate::matrix::{Adjusted, Block, Matrix, Precision};
use crate::numeric::projection::Projection;
use crate::runtime::Monitor;

/// The mean χ² between the first `split` variants and the others, none of which are linked to them. Unrelated samples
/// give one. It is the inflation that a wholly heritable trait would have.
pub fn distant_inflation(
    genotypes: &dyn Matrix,
    split: usize,
    covariates: &Projection,
    monitor: &Monitor,
) -> Result<f64> {
    require(split <= genotypes.columns(), "the variants do not fit the genotypes")?;
    let adjusted: &dyn Matrix = &Adjusted::new(genotypes, covariates, monitor)?;
    let varying = (0..adjusted.columns()).filter(|&column| adjusted.moments()[column].sd > 0.0);
    let (first, others): (Vec<usize>, Vec<usize>) = varying.partition(|&column| column < split);
    let products =
        adjusted.transpose_times(&others, &Block::new(adjusted.to_dense(&first).as_ref(), Precision::Half), monitor)?;
    let (rows, pairs) = (adjusted.rows() as f64, (first.len() * others.len()) as f64);
    Ok(products.squared_norm_l2() / (pairs * rows * rows) * (rows - covariates.rank() as f64))
}
