//! Inference from an unpenalised fit.

use faer::Mat;
use rayon::prelude::*;

use super::study::Study;
use super::subproblem::{INTERCEPT, Subproblem, TASK_ENTRIES};
use super::working_set::{Solution, Solver};
use crate::error::Result;
use crate::numeric::linalg::{Cholesky, product};
use crate::numeric::simd::{dot, sum, vectorized};
use crate::numeric::special::{FRAC_1_SQRT_TAU, exp, normal_pdf_cdf, normal_quantile};
use crate::numeric::stats::quantile;

/// Each row's regression rank score less 1 − τ, which is the slope of its loss, and whether it lies on the fit.
pub fn rank_scores(study: &Study, quantile: f64) -> Result<(Vec<f64>, Vec<bool>)> {
    let mut solver = Solver::new(study, study.target(quantile));
    let fitted = solver.solve(0.0, &[])?.fitted;
    let on_fit = study.response.iter().zip(fitted).map(|(y, fit)| (y - fit).abs() < 1e-9);
    Ok((solver.problem().duals.clone(), on_fit.collect()))
}

/// The covariance, in the user's units, of the coefficients of the problem's columns.
///
/// It is Powell's kernel sandwich, with Hall and Sheather's bandwidth; None if the fit is perfect or too far out.
pub fn covariance(study: &Study, problem: &Subproblem, solution: &Solution) -> Result<Option<Mat<f64>>> {
    const TILE: usize = 512;
    /// With five rows beyond the quantile, a 5% test rejects 15% of true nulls; with three, 25%.
    const LEAST_ROWS_BEYOND: f64 = 10.0;
    let (level, weights, count) = (problem.target.quantile, &study.weights, problem.columns.len());
    let residuals: Vec<f64> = study.response.iter().zip(&solution.fitted).map(|(y, fit)| y - fit).collect();
    let width = bandwidth(&residuals, level);
    if width < 1e-9
        || residuals.len() <= count
        || (residuals.len() as f64) * level.min(1.0 - level) < LEAST_ROWS_BEYOND - 1e-9
    {
        return Ok(None);
    }
    // Σ w²·xx' over Σ w·density·xx', from a fixed number of stretches so that the rounding is always the same.
    let stretch = problem.rows.div_ceil(8).max(TASK_ENTRIES / count).next_multiple_of(TILE);
    let parts = (0..problem.rows.div_ceil(stretch)).into_par_iter().map(|number| {
        let mut sums = Mat::<f64>::zeros(2 * count, count);
        let (mut plain, mut weighted, mut densities) =
            (Mat::zeros(TILE, count), Mat::zeros(TILE, 2 * count), [0.0; TILE]);
        for start in (number * stretch..problem.rows.min((number + 1) * stretch)).step_by(TILE) {
            study.monitor.check()?;
            let rows = TILE.min(problem.rows - start);
            let (weights, residuals) = (&weights[start..][..rows], &residuals[start..][..rows]);
            vectorized(
                #[inline(always)]
                || {
                    for (density, residual) in densities.iter_mut().zip(residuals) {
                        *density = exp(-(0.5 * (residual / width).powi(2)).min(200.0)) * FRAC_1_SQRT_TAU / width;
                    }
                    for (k, column) in problem.columns.iter().enumerate() {
                        let values = &column.values[start..][..rows];
                        let scaled = plain.col_as_slice_mut(k);
                        scaled.iter_mut().zip(values).zip(weights).for_each(|((out, x), w)| *out = x * w);
                        weighted.col_as_slice_mut(k).copy_from_slice(scaled);
                        let curved = weighted.col_as_slice_mut(count + k);
                        curved.iter_mut().zip(values).zip(&densities).for_each(|((out, x), f)| *out = x * f);
                    }
                },
            );
            sums += product(weighted.subrows(0, rows).transpose(), plain.subrows(0, rows));
        }
        Ok(sums)
    });
    let sums =
        parts.collect::<Result<Vec<_>>>()?.into_iter().fold(Mat::zeros(2 * count, count), |total, part| total + part);
    let Ok(curvature) = Cholesky::new(sums.subrows(count, count)) else { return Ok(None) };
    // The map from the user's coefficients to the standardised ones, transposed.
    let mut to_user = Mat::zeros(count, count);
    for (k, column) in problem.columns.iter().enumerate() {
        let moments = (column.index != INTERCEPT).then(|| study.design.moments()[column.index]);
        let (mean, sd) = moments.map_or((0.0, 1.0), |moments| (moments.mean, moments.sd));
        to_user[(k, 0)] = -study.scale * mean / sd;
        to_user[(k, k)] = study.scale / sd;
    }
    curvature.solve(to_user.as_mut());
    let sandwich = product(to_user.transpose(), product(sums.subrows(0, count), to_user.as_ref()).as_ref());
    Ok(Some(sandwich * (level * (1.0 - level))).filter(|covariance| covariance.is_all_finite()))
}

/// The kernel's width, as quantreg's `summary.rq(se = "ker")` sets it.
fn bandwidth(residuals: &[f64], level: f64) -> f64 {
    let (count, z) = (residuals.len() as f64, normal_quantile(level));
    let shape = 1.5 * normal_pdf_cdf(z).0.powi(2) / (2.0 * z * z + 1.0);
    let mut span = (normal_quantile(0.975).powi(2) * shape / count).cbrt();
    while level - span <= 0.0 || level + span >= 1.0 {
        span /= 2.0;
    }
    let sd = ((dot(residuals, residuals) - sum(residuals).powi(2) / count) / (count - 1.0)).max(0.0).sqrt();
    let quartile = |level: f64| quantile(&mut residuals.to_vec(), level);
    let (lower, upper) = rayon::join(|| quartile(0.25), || quartile(0.75));
    let spread = if upper - lower > 1e-9 { sd.min((upper - lower) / 1.34) } else { sd };
    (normal_quantile(level + span) - normal_quantile(level - span)) * spread
}
