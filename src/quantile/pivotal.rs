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

pub fn pivotal_alpha(data: &Standardised, quantile: f64, null_entries: f64, seed: u64) -> Result<f64> {
    let (rows, columns) = (data.matrix.rows() as f64, data.penalised());
    if columns == 0 {
        return Ok(0.0);
    }
    let wanted_entries = if columns > MANY_COLUMNS { SIMULATED_ENTRIES_OF_MANY } else { SIMULATED_ENTRIES };
    let draws = (wanted_entries / null_entries).clamp(LEAST_DRAWS, MOST_DRAWS).ceil() as usize;
    let rank = ((null_entries * draws as f64).round() as usize).clamp(1, draws * columns);
    let is_normal = rows * quantile * (1.0 - quantile) > NORMAL_ROWS && columns <= NORMAL_COLUMNS;
    let mut scores = match is_normal {
        true => normal_scores(data, quantile, draws, seed)?,
        false => largest_scores(data, quantile, draws, rank, seed)?,
    };
    Ok(*scores.select_nth_unstable_by(rank - 1, |a, b| b.total_cmp(a)).1 / rows)
}

fn is_penalised(factor: f64) -> bool {
    factor > 0.0 && factor.is_finite()
}

fn normal_scores(data: &Standardised, quantile: f64, draws: usize, seed: u64) -> Result<Vec<f64>> {
    let columns: Vec<usize> = (0..data.factors.len()).filter(|&column| is_penalised(data.factors[column])).collect();
    let weights = &data.weights;
    let variances = data.matrix.summarise(&columns, data.monitor, |values| {
        let mean = dot(values, weights) / values.len() as f64;
        values.iter().zip(weights).map(|(value, weight)| (weight * (value - mean)).powi(2)).sum::<f64>()
    })?;
    let deviation =
        |(&column, variance): (&usize, f64)| (quantile * (1.0 - quantile) * variance).sqrt() / data.factors[column];
    let deviations: Vec<f64> = columns.iter().zip(variances).map(deviation).collect();
    let mut random = generator(seed, 0);
    let scores = deviations.iter().cycle().take(draws * deviations.len());
    Ok(scores.map(|deviation| deviation * random.sample::<f64, _>(StandardNormal).abs()).collect())
}

/// At least the `rank` largest scores of all draws and columns.
fn largest_scores(data: &Standardised, quantile: f64, draws: usize, rank: usize, seed: u64) -> Result<Vec<f64>> {
    let Standardised { matrix, monitor, factors, weights, .. } = data;
    let order = data.canonical_order();
    let slopes = |draw: usize| {
        let (mut random, mut slopes) = (generator(seed, draw as u64), weights.clone());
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
        let scores = matrix.sweep(&slopes(draw), None, monitor, |column, score| {
            let size = score.value.abs() / factors[column];
            (size >= floor && is_penalised(factors[column])).then_some((size, draw, column))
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
        Ok(products.iter().zip(columns).map(|(product, column)| product.abs() / factors[column]).collect::<Vec<_>>())
    });
    Ok(exact.collect::<Result<Vec<_>>>()?.concat())
}
