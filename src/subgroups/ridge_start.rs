//! The paper's start: ridge fusion, a split at quantiles, and a lasso in each part.

use super::collapsed::{Collapsed, Members};
use super::fusion::{Levels, Partition};
use super::sample::{Sample, quantile_labels};
use super::settings::{PAPER_RIDGE, PAPER_ROUNDS};
use super::sweep::Sweep;
use crate::error::Result;
use crate::numeric::simd::{axpy, dot};
use crate::penalty::Penalty;
use crate::runtime::Monitor;

/// Labels that cut the subjects into `count` parts by the mean of their ridge-fused coefficients.
pub fn ridge_labels(sample: &Sample, count: usize) -> Vec<usize> {
    // The minimiser is γᵢ = t + zᵢrᵢ/(c + ‖zᵢ‖²), where t is a weighted least-squares fit and r its residuals.
    let own = |i: usize| (sample.rough..sample.width()).map(move |j| (j, sample.column(j)[i]));
    let weight = |i: usize| (PAPER_RIDGE * sample.rows() as f64 + own(i).map(|(_, z)| z * z).sum::<f64>()).recip();
    let weights: Vec<f64> = (0..sample.rows()).map(weight).collect();
    let shared = Sweep::default().regress(&sample.columns(0..sample.width()), &sample.response, &weights);
    let mut residuals = sample.response.clone();
    axpy(&mut residuals, -1.0, &sample.combine(shared.iter().copied().enumerate()));
    // The mean of γᵢ differs between subjects only through this. A design without slopes is ranked by its intercept.
    let ranked = if sample.sparse().is_empty() { sample.rough..sample.width() } else { sample.sparse() };
    let totals = sample.combine(ranked.map(|j| (j, 1.0)));
    quantile_labels(&(0..sample.rows()).map(|i| totals[i] * weights[i] * residuals[i]).collect::<Vec<_>>(), count)
}

/// A lasso fit for each label, at a level that follows the noise, and that noise's variance. The labels are sorted.
pub fn lasso_start(sample: &Sample, labels: Vec<usize>, monitor: &Monitor) -> Result<(Partition, f64)> {
    let count = labels[labels.len() - 1] + 1;
    let empty = Partition { labels, coefficients: vec![vec![0.0; sample.width()]; count] };
    let members = Members::of(&empty, 1.0);
    let solver = Collapsed::new(sample, &empty, &members)?;
    let targets = solver.targets(&vec![sample.response.clone(); count]);
    let (mut fit, mut variance) = (empty.clone(), 1.0);
    for _ in 0..PAPER_ROUNDS {
        let sparsity = (variance * count as f64 / sample.rows() as f64).sqrt();
        let levels = Levels { penalty: Penalty::Lasso, sparsity, fusion: 0.0, exempt: &[] };
        fit = solver.solve(&targets, levels, monitor)?.partition;
        let residuals = fit.residuals(sample, &sample.response);
        let degrees = sample.rows().saturating_sub(sample.rough + count + fit.slopes(sample).count()).max(1);
        variance = (dot(&residuals, &residuals) / degrees as f64).max(sample.least_variance);
    }
    Ok((fit, variance))
}
