//! The penalty level at which a chosen number of columns without any effect would enter.
//!
//! At the true coefficients a column's score is x'(τ − 1{U < τ})/n with U uniform, whatever the noise is, so it can
//! be simulated (Belloni and Chernozhukov, "ℓ1-penalized quantile regression in high-dimensional sparse models").

use rand::RngExt;
use rand_distr::StandardNormal;
use rayon::prelude::*;

use super::settings::*;
use super::standardised::Standardised;
use crate::error::Result;
use crate::numeric::random::generator;
use crate::numeric::simd::{axpy, dot, sum};

pub fn default_null_entries(data: &Standardised) -> f64 {
    (NULL_SHARE * data.penalised() as f64).min(NULL_ENTRIES)
}

/// The simulation is a numerical integral, whose error is far below what another sample of rows would change. So it
/// has a seed of its own, and the selection does not depend on the user's.
const SEED: u64 = 0;

/// The largest scores that columns without an effect reach in a number of draws.
pub struct NullScores {
    pub quantile: f64,
    /// Descending, and in the units of alpha.
    scores: Vec<f64>,
    draws: usize,
}

impl NullScores {
    /// Enough scores of the candidates in `columns` for levels that admit about `entries` of them, or fewer.
    pub fn simulate(data: &Standardised, quantile: f64, entries: f64, columns: &[usize]) -> Result<Self> {
        let (rows, count) = (data.matrix.rows() as f64, columns.len());
        if count == 0 {
            return Ok(Self { quantile, scores: vec![0.0], draws: 1 });
        }
        let wanted = if count > MANY_COLUMNS { SIMULATED_ENTRIES_OF_MANY } else { SIMULATED_ENTRIES };
        let draws = (wanted / entries).clamp(LEAST_DRAWS, MOST_DRAWS).ceil() as usize;
        let rank = ((entries * draws as f64).round() as usize).clamp(1, draws * count);
        let mut scores = match rows * quantile * (1.0 - quantile) > NORMAL_ROWS && count <= NORMAL_COLUMNS {
            true => normal_scores(data, quantile, draws, columns)?,
            false => largest_scores(data, quantile, draws, rank, columns)?,
        };
        scores.select_nth_unstable_by(rank - 1, |a, b| b.total_cmp(a));
        scores.truncate(rank);
        scores.sort_unstable_by(|a, b| b.total_cmp(a));
        Ok(Self { quantile, scores: scores.iter().map(|score| score / rows).collect(), draws })
    }

    /// The level at which `entries` columns are expected to enter.
    pub fn alpha(&self, entries: f64) -> f64 {
        self.scores[((entries * self.draws as f64).round() as usize).clamp(1, self.scores.len()) - 1]
    }
}

fn normal_scores(data: &Standardised, quantile: f64, draws: usize, columns: &[usize]) -> Result<Vec<f64>> {
    let weights = &data.weights;
    let variances = data.matrix.summarise(columns, data.monitor, |values| {
        let mean = dot(values, weights) / values.len() as f64;
        values.iter().zip(weights).map(|(value, weight)| (weight * (value - mean)).powi(2)).sum::<f64>()
    })?;
    let deviation = |(&column, variance): (&usize, f64)| {
        (quantile * (1.0 - quantile) * variance).sqrt() / data.unloaded_factor(column)
    };
    let deviations: Vec<f64> = columns.iter().zip(variances).map(deviation).collect();
    let mut random = generator(SEED, 0);
    let scores = deviations.iter().cycle().take(draws * deviations.len());
    Ok(scores.map(|deviation| deviation * random.sample::<f64, _>(StandardNormal).abs()).collect())
}

/// At least the `rank` largest scores of all draws and columns.
fn largest_scores(
    data: &Standardised,
    quantile: f64,
    draws: usize,
    rank: usize,
    columns: &[usize],
) -> Result<Vec<f64>> {
    let Standardised { matrix, monitor, weights, .. } = data;
    let order = data.canonical_order();
    let slopes = |draw: usize| {
        let (mut random, mut slopes) = (generator(SEED, draw as u64), weights.clone());
        order.iter().for_each(|&row| slopes[row] *= quantile - f64::from(random.random::<f64>() < quantile));
        // The intercept takes up their mean.
        let mean = sum(&slopes) / slopes.len() as f64;
        axpy(&mut slopes, -mean, weights);
        slopes
    };
    // Estimates pick out twice as many as are needed, and those are then worked out exactly.
    let keep_largest = |mut scores: Vec<(f64, usize, usize)>| {
        if scores.len() > 2 * rank {
            scores.select_nth_unstable_by(2 * rank, |a, b| b.0.total_cmp(&a.0));
        }
        scores[..scores.len().min(2 * rank)].to_vec()
    };
    monitor.begin("Choosing the penalty", draws);
    let estimates = |draw: usize, floor: f64| {
        let scores = matrix.sweep(&slopes(draw), Some(columns), monitor, |column, score| {
            let size = score.value.abs() / data.unloaded_factor(column);
            (size >= floor).then_some((size, draw, column))
        })?;
        monitor.step()?;
        Ok(keep_largest(scores))
    };
    // What could not make the first draw's list cannot make the list of all draws.
    let first = estimates(0, 0.0)?;
    let floor =
        if first.len() < 2 * rank { 0.0 } else { first.iter().fold(f64::MAX, |least, score| least.min(score.0)) };
    let others = (1..draws).into_par_iter().map(|draw| estimates(draw, floor)).collect::<Result<Vec<_>>>()?;
    let mut largest = keep_largest([first, others.concat()].concat());
    largest.sort_unstable_by_key(|&(_, draw, column)| (draw, column));
    let exact = largest.par_chunk_by(|a, b| a.1 == b.1).map(|scores| {
        let columns: Vec<usize> = scores.iter().map(|score| score.2).collect();
        let products = matrix.products(&columns, &slopes(scores[0].1), monitor)?;
        Ok(products
            .iter()
            .zip(columns)
            .map(|(product, column)| product.abs() / data.unloaded_factor(column))
            .collect::<Vec<_>>())
    });
    Ok(exact.collect::<Result<Vec<_>>>()?.concat())
}
