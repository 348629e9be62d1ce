//! Finding the cells whose type label their expression contradicts.
//!
//! A mislabelled cell keeps its own type's markers after the wrong type's mean is subtracted, and a few such cells
//! make those markers look like a network.

use faer::Mat;
use rayon::prelude::*;

use super::expression::Expression;
use super::settings::{FIRST_LABEL_ERROR, TYPE_PASSES};
use crate::error::{Result, require};
use crate::numeric::simd::axpy;
use crate::numeric::stats::mean;
use crate::runtime::Monitor;

/// Cells are summed in this many shares, whatever the number of threads.
const SHARES: usize = 16;

/// Each cell's most probable type, given its label, its expression and the learned rate of wrong labels.
///
/// With `depths` the values are overdispersed Poisson counts; without, they are normal.
pub fn reassign_types(
    expression: &Expression,
    cells: &[usize],
    labels: &[usize],
    depths: Option<&[f64]>,
    monitor: &Monitor,
) -> Result<Vec<usize>> {
    let rows = expression.cells;
    let aligned = labels.len() == rows && depths.is_none_or(|depths| depths.len() == rows);
    require(aligned && cells.iter().all(|&cell| cell < rows), "the cells' labels do not match the matrix")?;
    let types = cells.iter().map(|&cell| labels[cell] + 1).max().unwrap_or(0);
    let (mut assigned, mut error_rate) = (labels.to_vec(), FIRST_LABEL_ERROR);
    monitor.begin("Checking cell types", TYPE_PASSES);
    for _ in 0..TYPE_PASSES {
        let sums = Sums::over(expression, cells, &assigned, depths, types, monitor)?;
        let classifier = Classifier::new(&sums, depths.is_some());
        let if_wrong: Vec<f64> =
            sums.cells.iter().map(|count| (error_rate * count / cells.len() as f64).ln()).collect();
        let likeliest = |&cell: &usize| {
            monitor.check()?;
            let mut scores = if_wrong.clone();
            scores[labels[cell]] = (1.0 - error_rate).ln();
            axpy(&mut scores, -depths.map_or(1.0, |depths| depths[cell]), &classifier.offsets);
            expression.for_each_nonzero(cell, |gene, value| {
                scores
                    .iter_mut()
                    .zip(classifier.slopes.col_as_slice(gene))
                    .for_each(|(sum, slope)| *sum += value * slope);
            });
            let best =
                (0..types).fold(labels[cell], |best, other| if scores[other] > scores[best] { other } else { best });
            let odds = |score: &f64| (score - scores[best]).exp();
            Ok((best, 1.0 - odds(&scores[labels[cell]]) / scores.iter().map(odds).sum::<f64>()))
        };
        let (chosen, wrong): (Vec<usize>, Vec<f64>) = cells.par_iter().map(likeliest).collect::<Result<_>>()?;
        if cells.iter().zip(&chosen).all(|(&cell, &choice)| assigned[cell] == choice) {
            break;
        }
        cells.iter().zip(chosen).for_each(|(&cell, choice)| assigned[cell] = choice);
        error_rate = mean(&wrong).min(0.5);
        monitor.step()?;
    }
    Ok(assigned)
}

/// Sums by type, for the fit y ≈ depth · rate. Matrices have a row for each type and a column for each gene.
struct Sums {
    cells: Vec<f64>,
    depths: Vec<f64>,
    squared_depths: Vec<f64>,
    values: Mat<f64>,
    values_by_depth: Mat<f64>,
    /// Over all types.
    squared_values: Vec<f64>,
}

impl Sums {
    fn over(
        expression: &Expression,
        cells: &[usize],
        assigned: &[usize],
        depths: Option<&[f64]>,
        types: usize,
        monitor: &Monitor,
    ) -> Result<Self> {
        let zero = || Self {
            cells: vec![0.0; types],
            depths: vec![0.0; types],
            squared_depths: vec![0.0; types],
            values: Mat::zeros(types, expression.genes),
            values_by_depth: Mat::zeros(types, expression.genes),
            squared_values: vec![0.0; expression.genes],
        };
        let of_share = |share: &[usize]| {
            let mut sums = zero();
            for &cell in share {
                monitor.check()?;
                let (kind, depth) = (assigned[cell], depths.map_or(1.0, |depths| depths[cell]));
                sums.cells[kind] += 1.0;
                sums.depths[kind] += depth;
                sums.squared_depths[kind] += depth * depth;
                expression.for_each_nonzero(cell, |gene, value| {
                    sums.values[(kind, gene)] += value;
                    sums.values_by_depth[(kind, gene)] += value * depth;
                    sums.squared_values[gene] += value * value;
                });
            }
            Ok(sums)
        };
        let shares: Vec<Self> =
            cells.par_chunks(cells.len().div_ceil(SHARES).max(1)).map(of_share).collect::<Result<_>>()?;
        Ok(shares.into_iter().fold(zero(), |mut total, share| {
            axpy(&mut total.cells, 1.0, &share.cells);
            axpy(&mut total.depths, 1.0, &share.depths);
            axpy(&mut total.squared_depths, 1.0, &share.squared_depths);
            axpy(&mut total.squared_values, 1.0, &share.squared_values);
            total.values += share.values;
            total.values_by_depth += share.values_by_depth;
            total
        }))
    }
}

/// A type's log likelihood is Σ value · slope − depth · offset, up to a term that all types share.
struct Classifier {
    slopes: Mat<f64>,
    offsets: Vec<f64>,
}

impl Classifier {
    fn new(sums: &Sums, counts: bool) -> Self {
        /// Below this share of the sum of squares, the residual sum is rounding error.
        const LEAST_RESIDUAL: f64 = 1e-12;
        let (types, genes) = sums.values.shape();
        let depth: f64 = sums.depths.iter().sum();
        let (mut slopes, mut offsets) = (Mat::zeros(types, genes), vec![0.0; types]);
        for gene in 0..genes {
            let total: f64 = sums.values.col_as_slice(gene).iter().sum();
            let overall = total / depth;
            // One count, or one cell, at the overall rate keeps a small type's rate away from extremes.
            let padding = if counts { 1.0 / overall } else { 1.0 };
            let rate = |kind: usize| (sums.values[(kind, gene)] + padding * overall) / (sums.depths[kind] + padding);
            let fitted =
                |kind| rate(kind) * (2.0 * sums.values_by_depth[(kind, gene)] - rate(kind) * sums.squared_depths[kind]);
            let residual = sums.squared_values[gene] - (0..types).map(fitted).sum::<f64>();
            if sums.squared_values[gene] == 0.0 || residual <= LEAST_RESIDUAL * sums.squared_values[gene] {
                continue;
            }
            for kind in 0..types {
                let (slope, offset) = if counts {
                    let dispersion = (residual / total).max(1.0);
                    (rate(kind).ln() / dispersion, rate(kind) / dispersion)
                } else {
                    let slope = (rate(kind) - overall) * depth / residual;
                    (slope, slope * (rate(kind) + overall) / 2.0)
                };
                slopes[(kind, gene)] = slope;
                offsets[kind] += offset;
            }
        }
        Self { slopes, offsets }
    }
}
