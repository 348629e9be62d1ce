//! Inference from an unpenalised fit.

use faer::{Mat, MatRef};

use super::settings::{INTERPOLATED, LEAST_ROWS_BEYOND};
use super::solver::{Algorithm, INTERCEPT, Solution, Solver, Subproblem};
use super::standardised::{Input, Standardised};
use crate::error::Result;
use crate::loss::{QuantileFit, kernel_width};
use crate::matrix::Dense;
use crate::numeric::linalg::{Cholesky, product};
use crate::numeric::simd::vectorized;
use crate::numeric::special::{FRAC_1_SQRT_TAU, exp};
use crate::runtime::Monitor;

/// The exact fit of an intercept and `columns`, without a penalty.
pub fn unpenalised(columns: MatRef<f64>, response: &[f64], quantile: f64, monitor: &Monitor) -> Result<QuantileFit> {
    let (matrix, penalty_factors) = (&Dense::new(columns, false, monitor)?, &vec![0.0; columns.ncols()]);
    let input = Input { matrix, response, weights: None, penalty_factors, standardize: true, preferred: &[] };
    let data = Standardised::new(&input, Algorithm::Exact, monitor)?;
    let mut solver = Solver::new(&data, data.target(quantile));
    let solution = solver.solve(0.0, &[])?;
    let (found, mut effects) = (data.in_user_units(&solution), vec![0.0; columns.ncols()]);
    found.columns.iter().zip(found.effects).for_each(|(&column, effect)| effects[column] = effect);
    let residual = |(y, fit): (&f64, &f64)| if (y - fit).abs() < INTERPOLATED { 0.0 } else { (y - fit) * data.scale };
    let residuals = data.response.iter().zip(&solution.fitted).map(residual).collect();
    Ok(QuantileFit { effects, residuals, rank_scores: solver.problem().duals.clone() })
}

/// The covariance, in the user's units, of the coefficients of the problem's columns.
///
/// It is Powell's kernel sandwich, with Hall and Sheather's bandwidth; None if the fit is perfect or too far out.
pub fn covariance(data: &Standardised, problem: &Subproblem, solution: &Solution) -> Result<Option<Mat<f64>>> {
    let (level, weights, count) = (problem.target.quantile, &data.weights, problem.columns.len());
    let residuals: Vec<f64> = data.response.iter().zip(&solution.fitted).map(|(y, fit)| y - fit).collect();
    let width = kernel_width(&residuals, level);
    if width < 1e-9
        || residuals.len() <= count
        || (residuals.len() as f64) * level.min(1.0 - level) < LEAST_ROWS_BEYOND - 1e-9
    {
        return Ok(None);
    }
    let mut densities = residuals;
    vectorized(
        #[inline(always)]
        || {
            for (cell, weight) in densities.iter_mut().zip(weights) {
                *cell = weight * exp(-(0.5 * (*cell / width).powi(2)).min(200.0)) * FRAC_1_SQRT_TAU / width;
            }
        },
    );
    let Ok(curvature) = Cholesky::new(problem.gram(&densities, data.monitor)?.as_ref()) else { return Ok(None) };
    let variance = problem.gram(&Vec::from_iter(weights.iter().map(|weight| weight * weight)), data.monitor)?;
    // The map from the user's coefficients to the standardised ones, transposed.
    let mut to_user = Mat::zeros(count, count);
    for (k, column) in problem.columns.iter().enumerate() {
        let moments = (column.index != INTERCEPT).then(|| data.matrix.moments()[column.index]);
        let (mean, sd) = moments.map_or((0.0, 1.0), |moments| (moments.mean, moments.sd));
        to_user[(k, 0)] = -data.scale * (mean / sd + column.values.offset);
        to_user[(k, k)] = data.scale / sd;
    }
    curvature.solve(to_user.as_mut());
    let sandwich = product(to_user.transpose(), product(variance.as_ref(), to_user.as_ref()).as_ref());
    Ok(Some(sandwich * (level * (1.0 - level))).filter(|covariance| covariance.is_all_finite()))
}
