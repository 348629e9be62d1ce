//! Columns that are the same but for their units and sign.

use rayon::prelude::*;

use super::Matrix;
use crate::error::Result;
use crate::numeric::random::jitter;
use crate::numeric::simd::{dot, sum_over, vectorized};
use crate::runtime::Monitor;

/// The root mean square difference below which standardised columns are the same.
const SAME: f64 = 1e-12;

/// Each set of two or more non-constant columns that are the same once standardised, in ascending order.
pub fn duplicate_sets(matrix: &dyn Matrix, monitor: &Monitor) -> Result<Vec<Vec<usize>>> {
    // Duplicates have the same product with any vector, so only neighbours in that order need comparing.
    let vector: Vec<f64> = (0..matrix.rows() as u64).map(jitter).collect();
    let moments = matrix.moments();
    let mut marks = matrix.sweep(&vector, None, monitor, |column, product| {
        (moments[column].sd > 0.0).then_some((product.value.abs(), column))
    })?;
    marks.par_sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    let close = SAME * matrix.rows() as f64;
    let runs: Vec<_> = marks.chunk_by(|a, b| b.0 - a.0 <= close).filter(|run| run.len() > 1).collect();
    let sets = runs.par_iter().map_init(
        || vec![0.0; matrix.rows()],
        |values, run| {
            let mut sets: Vec<(Vec<f64>, Vec<usize>)> = Vec::new();
            for &(_, column) in *run {
                monitor.check()?;
                matrix.fill(&[column], &mut [values]);
                match sets.iter_mut().find(|(first, _)| same(first, values)) {
                    Some((_, set)) => set.push(column),
                    None => sets.push((values.clone(), vec![column])),
                }
            }
            Ok(sets.into_iter().map(|(_, set)| set).filter(|set| set.len() > 1).collect::<Vec<_>>())
        },
    );
    let mut sets: Vec<_> = sets.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
    sets.iter_mut().for_each(|set| set.sort_unstable());
    Ok(sets)
}

fn same(a: &[f64], b: &[f64]) -> bool {
    let (sign, b) = (dot(a, b).signum(), &b[..a.len()]);
    let squares = vectorized(
        #[inline(always)]
        || sum_over(a.len(), |i| (a[i] - sign * b[i]).powi(2)),
    );
    squares <= SAME * SAME * a.len() as f64
}
