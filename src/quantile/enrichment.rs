//! Whether a list of columns is richer in signal than a random list.

use std::cmp::Ordering;

use super::solver::Solution;
use super::standardised::Standardised;
use crate::error::Result;
use crate::numeric::gram::weighted_gram;
use crate::numeric::special::chi_square_tail;
use crate::numeric::standardise::mean_and_squares;

/// The chance that a random list of as many candidates ranks as high as `listed`, in a fit made without the prior.
///
/// The selected columns rank first, by their effects, and the others by their products with the fit's `duals`. The
/// ranks are combined as in Fisher's method, with the exact mean and variance of a draw without replacement.
pub fn p_value(data: &Standardised, listed: &[usize], fit: &Solution, duals: &[f64]) -> Result<f64> {
    let candidates = data.candidates();
    if listed.is_empty() || listed.len() == candidates.len() {
        return Ok(1.0);
    }
    let mut evidence =
        data.matrix.sweep(duals, Some(&candidates), data.monitor, |_, score| Some((0.0, score.value.abs())))?;
    let place = |column: &usize| candidates.binary_search(column).ok();
    fit.terms
        .iter()
        .for_each(|(column, effect)| place(column).into_iter().for_each(|at| evidence[at].0 = effect.abs()));
    let own = Vec::from_iter(listed.iter().filter_map(place).map(|at| evidence[at]));
    evidence.sort_unstable_by(|a, b| b.partial_cmp(a).unwrap_or(Ordering::Equal));
    let (all, size) = (candidates.len() as f64, listed.len() as f64);
    let surprise = |rank: f64| -(rank / all).ln();
    let mid_rank = |own| (evidence.partition_point(|e| e > own) + evidence.partition_point(|e| e >= own)) as f64 / 2.0;
    let total: f64 = own.iter().map(mid_rank).map(surprise).sum();
    let (mean, squares) = mean_and_squares(&Vec::from_iter((0..candidates.len()).map(|at| surprise(at as f64 + 0.5))));
    // Linked columns rise and fall together, so a list of them says less than a random one of its length.
    let linkage = mean_squared_correlation(data, listed)? - mean_squared_correlation(data, &candidates)?;
    let variance = size * squares / all * (all - size) / (all - 1.0) * (1.0 + (size - 1.0) * linkage.max(0.0));
    let unit = variance / (2.0 * size * mean);
    Ok(chi_square_tail(total / unit, size * mean / unit))
}

/// Over the pairs of an even sample of `columns`.
fn mean_squared_correlation(data: &Standardised, columns: &[usize]) -> Result<f64> {
    let rows = data.matrix.rows();
    let most = ((1 << 22) / rows).clamp(16, 128);
    let sample = Vec::from_iter(columns.iter().copied().step_by(columns.len().div_ceil(most)));
    let gram = weighted_gram(data.matrix.to_dense(&sample).as_ref(), &vec![1.0 / rows as f64; rows], data.monitor)?;
    let squares: f64 = (0..sample.len()).flat_map(|a| (0..a).map(move |b| (a, b))).map(|at| gram[at].powi(2)).sum();
    Ok(squares / (sample.len() * (sample.len() - 1) / 2).max(1) as f64)
}
