//! What is regressed out of a field's genes: depth, cell type and a spatial trend.

use faer::Mat;

use super::basis::{Axes, Point, unit_square};
use super::settings::{MOST_TREND_DEGREE, MOST_TREND_KURTOSIS, TREND_PATIENCE};
use crate::error::Result;
use crate::numeric::linalg::product;
use crate::numeric::projection::Projection;
use crate::numeric::simd::dot;
use crate::runtime::Monitor;

/// An intercept, log depth and its square, and for each type an intercept and a slope on log depth.
pub fn of_cells(
    cells: usize,
    depths: Option<Vec<f64>>,
    types: Option<Vec<usize>>,
    monitor: &Monitor,
) -> Result<Projection> {
    let mut covariates = Projection::none(cells);
    covariates.add(vec![1.0; cells]);
    let logs: Option<Vec<f64>> = depths.map(|depths| depths.iter().map(|depth| (depth / depths[0]).ln()).collect());
    if let Some(logs) = &logs {
        covariates.add(logs.clone());
        covariates.add(logs.iter().map(|log| log * log).collect());
    }
    let types = types.unwrap_or_default();
    let mut present = types.clone();
    present.sort_unstable();
    present.dedup();
    for kind in present {
        monitor.check()?;
        let indicator: Vec<f64> = types.iter().map(|&other| f64::from(other == kind)).collect();
        let slope = logs.as_ref().map(|logs| logs.iter().zip(&indicator).map(|(log, on)| log * on).collect());
        [Some(indicator), slope].into_iter().flatten().for_each(|column| _ = covariates.add(column));
    }
    Ok(covariates)
}

/// Adds a polynomial trend for `residuals`, which are free of the present columns, and returns its degree.
///
/// A degree is kept if it lowers the genes' mean generalised cross-validation error, or if two genes clearly
/// need it: two are enough to make a false edge, and would be lost in the mean of a large panel.
pub fn add_trend(
    covariates: &mut Projection,
    residuals: &Mat<f64>,
    positions: &[Point],
    monitor: &Monitor,
) -> Result<usize> {
    let columns = || (0..residuals.ncols()).map(|gene| residuals.col_as_slice(gene));
    let mut unexplained: Vec<f64> = columns().map(|gene| dot(gene, gene)).collect();
    let kurtosis =
        |gene: &[f64], sum: f64| gene.len() as f64 * gene.iter().map(|y| y.powi(4)).sum::<f64>() / (sum * sum);
    let well_spread: Vec<bool> =
        columns().zip(&unexplained).map(|(gene, &sum)| kurtosis(gene, sum) < MOST_TREND_KURTOSIS).collect();
    let varying = unexplained.iter().filter(|&&sum| sum > 0.0).count().max(1) as f64;
    let surprise = varying.ln() + 2.0;

    let axes = Axes::legendre(&unit_square(positions), MOST_TREND_DEGREE);
    let most_columns = covariates.rank() + (positions.len() - covariates.rank()) / 4;
    let (mut best_degree, mut best_count, mut error_above_best) = (0, covariates.rank(), 0.0);
    for degree in 1..=MOST_TREND_DEGREE {
        let first = covariates.rank();
        if degree > best_degree + TREND_PATIENCE || first + degree + 1 > most_columns {
            break;
        }
        monitor.check()?;
        axes.products(degree).for_each(|column| _ = covariates.add(column));
        let (added, degrees_of_freedom) = (covariates.rank() - first, (positions.len() - covariates.rank()) as f64);
        let effects = product(covariates.basis().subcols(first, added).transpose(), residuals.as_ref());
        // Laurent and Massart's bound: chance takes a χ² past it less than once in exp(surprise) times.
        let clear = added as f64 + 2.0 * (added as f64 * surprise).sqrt() + 2.0 * surprise;
        let mut in_need = 0;
        error_above_best += 2.0 * (added as f64 / degrees_of_freedom).ln_1p();
        for (gene, sum) in unexplained.iter_mut().enumerate().filter(|(_, sum)| **sum > 0.0) {
            let share = (effects.col(gene).squared_norm_l2() / *sum).min(1.0 - f64::EPSILON);
            *sum *= 1.0 - share;
            error_above_best += (-share).ln_1p() / varying;
            in_need += usize::from(well_spread[gene] && share * degrees_of_freedom > clear);
        }
        if error_above_best < 0.0 || in_need >= 2 {
            (best_degree, best_count, error_above_best) = (degree, covariates.rank(), 0.0);
        }
    }
    covariates.truncate(best_count);
    Ok(best_degree)
}
