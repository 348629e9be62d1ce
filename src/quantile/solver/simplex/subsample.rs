//! A start for tall data: the optimal vertex of a random share of the rows, which starts likewise in turn.

use std::sync::Arc;

use rayon::prelude::*;

use super::Simplex;
use crate::error::Result;
use crate::numeric::random::scramble;
use crate::quantile::settings::{SUBSAMPLE_REACH, THINNING};
use crate::quantile::solver::Values;
use crate::quantile::solver::subproblem::{Column, Subproblem, Target};
use crate::runtime::Monitor;

/// How many rows must be near to cover the error of the subsample's fit; None if that saves too little.
pub fn near_rows_after(problem: &Subproblem) -> Option<usize> {
    let rows = problem.target.weights.len();
    let near = (SUBSAMPLE_REACH * ((THINNING * problem.columns.len().max(4) * rows) as f64).sqrt()) as usize;
    (2 * near < rows && !problem.is_sparse()).then_some(near)
}

/// The active columns and interpolated rows of the subsample's optimum.
pub fn optimal_vertex(problem: &Subproblem, monitor: &Monitor) -> Result<(Vec<usize>, Vec<usize>)> {
    let Target { quantile, response, weights } = &*problem.target;
    // A random row of each stretch, so that no pattern in the rows' order is picked up.
    let kept = (0..response.len() / THINNING)
        .map(|k| k * THINNING + scramble((k + response.len()) as u64) as usize % THINNING);
    let kept: Vec<usize> = kept.collect();
    let pick = |values: &[f64]| kept.iter().map(|&row| values[row]).collect::<Vec<_>>();
    let matrix_rows: Vec<usize> = kept.iter().map(|row| row % problem.rows).collect();
    let columns =
        problem.columns.par_iter().map(|column| Column {
            values: Arc::new(Values::dense(column.values.expanded(problem.rows, &mut Vec::new(), |values| {
                matrix_rows.iter().map(|&row| values[row]).collect()
            }))),
            penalty: column.penalty / THINNING as f64,
            coefficient: 0.0,
            ..*column
        });
    let target = Arc::new(Target { quantile: *quantile, response: pick(response), weights: pick(weights) });
    let mut small = Subproblem { rows: kept.len(), target, columns: columns.collect(), duals: Vec::new() };
    let mut simplex = Simplex::new();
    simplex.solve(&mut small, monitor)?;
    let (active, rows) = simplex.vertex();
    Ok((active, rows.into_iter().map(|row| kept[row]).collect()))
}
