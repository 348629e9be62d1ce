//! What is regressed out of a field's genes: depth, cell type, the neighbours' types and a spatial trend.

use std::collections::BTreeMap;

use faer::Mat;

use super::basis::{Axes, Point, unit_square};
use super::cells::Surroundings;
use super::field::Class;
use super::settings::{
    CELLS_A_COVARIATE, LEAST_DEGREES_OF_FREEDOM, MOST_TREND_DEGREE, MOST_TREND_KURTOSIS, TREND_PATIENCE,
};
use crate::error::Result;
use crate::numeric::linalg::product;
use crate::numeric::projection::Projection;
use crate::numeric::simd::dot;
use crate::runtime::Monitor;

/// A curve in depth, with an intercept for each type, and its own curve and the neighbours' types where cells allow.
///
/// A rare gene's log count grows as the depth does and a common gene's as its log, so the curve spans both.
pub fn of_cells(around: &Surroundings, members: &[usize], classes: &[Class], monitor: &Monitor) -> Result<Projection> {
    let cells = members.len();
    let mut covariates = Projection::none(cells);
    let mut curves = vec![vec![1.0; cells]];
    if let Some(depths) = &around.depths {
        let relative = || members.iter().map(|&cell| depths[cell].value / depths[members[0]].value);
        curves.extend(
            [|x| x, f64::sqrt, f64::ln, |x| x * x].map(|curve: fn(f64) -> f64| relative().map(curve).collect()),
        );
    }
    curves.iter().for_each(|curve| _ = covariates.add(curve.clone()));
    for class in classes {
        monitor.check()?;
        for curve in curves.iter().take(3.min(1 + class.cells.len() / CELLS_A_COVARIATE)) {
            let mut column = vec![0.0; cells];
            column[class.cells.clone()].copy_from_slice(&curve[class.cells.clone()]);
            covariates.add(column);
        }
    }
    let mut neighbours: BTreeMap<u32, Vec<f64>> = BTreeMap::new();
    for (row, near) in around.neighbour_types.iter().flat_map(|near| members.iter().map(|&cell| near[cell])).enumerate()
    {
        near.into_iter().for_each(|kind| neighbours.entry(kind).or_insert_with(|| vec![0.0; cells])[row] += 1.0);
    }
    for column in neighbours.into_values() {
        let beside = column.iter().filter(|&&count| count > 0.0).count();
        if beside >= CELLS_A_COVARIATE && cells > covariates.rank() + 2 * LEAST_DEGREES_OF_FREEDOM {
            covariates.add(column);
        }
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
