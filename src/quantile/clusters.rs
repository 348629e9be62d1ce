//! Rows that are not independent, such as one patient's visits.
//!
//! Their scores add up, so a column that is the same at each visit scores higher by chance than one that varies. Each
//! column's penalty is raised by its own design effect, as in Belloni, Chernozhukov, Hansen and Kozbur, "Inference in
//! high-dimensional panel models with an application to gun control".

use rayon::prelude::*;

use super::pivotal::{NullScores, default_null_entries};
use super::solver::Solver;
use super::standardised::Standardised;
use super::tuning::{Options, Rule};
use crate::error::Result;
use crate::numeric::simd::dot;

/// Adds up the rows of each cluster.
pub fn sums(clusters: &[usize], count: usize, values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut sums = vec![0.0; count];
    clusters.iter().zip(values).for_each(|(&cluster, value)| sums[cluster] += value);
    sums
}

/// One more than the highest cluster's number.
pub fn count(clusters: &[usize]) -> usize {
    clusters.iter().max().map_or(0, |last| last + 1)
}

/// Raises the penalties to what clustered rows need, unless the level was given.
pub fn load_penalties(data: &mut Standardised, options: &Options) -> Result<()> {
    let is_tuned = !matches!(options.rule, Rule::Fixed(_)) && data.penalised() > 0;
    let Some(clusters) = data.clusters.filter(|_| is_tuned) else { return Ok(()) };
    let (count, candidates, entries) = (count(clusters), data.candidates(), default_null_entries(data));
    let sizes = sums(clusters, count, data.weights.iter().copied());
    let at_most = (dot(&sizes, &sizes) / dot(&data.weights, &data.weights)).sqrt();
    // The quantiles share the penalties, and SCAD's pilot is a fit of the median.
    let levels = || options.quantiles.iter().copied();
    let mut levels = vec![levels().fold(0.5, f64::min), 0.5, levels().fold(0.5, f64::max)];
    levels.dedup();
    // The slopes come from a fit that holds what would stand out even if each cluster were one row repeated.
    let slopes = levels.into_par_iter().map(|level| {
        let alpha = at_most * NullScores::simulate(data, level, entries, &candidates)?.alpha(entries);
        let mut solver = Solver::new(data, data.target(level));
        let free = Vec::from_iter(solver.solve(alpha, &[])?.terms.iter().map(|&(column, _)| (column, 0.0)));
        solver.solve(alpha, &free)?;
        Ok(solver.problem().folded_duals())
    });
    let slopes = slopes.collect::<Result<Vec<_>>>()?;
    let loadings = data.matrix.summarise(&candidates, data.monitor, |values| {
        let design_effect = |slopes: &Vec<f64>| {
            let scores = || values.iter().zip(slopes).map(|(value, slope)| value * slope);
            let totals = sums(clusters, count, scores());
            dot(&totals, &totals) / scores().map(|score| score * score).sum::<f64>()
        };
        slopes.iter().map(design_effect).fold(1.0, f64::max).sqrt()
    })?;
    data.design_effect = dot(&loadings, &loadings) / loadings.len() as f64;
    data.loadings = vec![1.0; data.factors.len()];
    for (column, loading) in candidates.into_iter().zip(loadings) {
        data.factors[column] *= loading;
        data.loadings[column] = loading;
    }
    Ok(())
}
