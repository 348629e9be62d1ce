//! The errors of a fit without a penalty, by Powell's kernel sandwich with Hall and Sheather's bandwidth.

use std::f64::consts::FRAC_PI_2;
use std::sync::Arc;

use faer::{Mat, MatRef};

use super::settings::{INTERPOLATED, LEAST_OTHERS, LEAST_ROWS_BEYOND};
use super::shares::shares;
use super::solver::{Solver, Subproblem, Target};
use super::standardised::{Coefficients, Standardised};
use super::ties::{self, Ties};
use crate::error::Result;
use crate::loss::{hall_sheather, kernel_width};
use crate::numeric::limits::Limits;
use crate::numeric::linalg::{Cholesky, product};
use crate::numeric::simd::{axpy, dot, sum, vectorized};
use crate::numeric::special::{FRAC_1_SQRT_TAU, exp, normal_pdf_cdf, normal_quantile};
use crate::numeric::stats;

/// Added to the curvature under limits, for each row, so that effects which the rows leave open can be told.
const RIDGE: f64 = 1e-10;

/// For the intercept and then the columns that vary, in the user's units.
pub struct Errors {
    /// The estimates that the errors belong to: the fit's own, or those with the ties spread.
    pub estimates: Vec<f64>,
    pub ties_spread: bool,
    /// R, such that the covariance is RᵀR. If `by_unit`, each row is how far one cluster or row moves the estimates.
    pub root: Mat<f64>,
    pub by_unit: bool,
    /// Zero where too few rows carry an effect for an error, and NaN where the limits hide the effect itself.
    pub degrees_of_freedom: Vec<f64>,
    /// How many times larger each error is without the rows that the fit passes through, which say nothing of the
    /// density there. In a thin tail they are much of the kernel's sum.
    pub widening: Vec<f64>,
}

impl Errors {
    /// None if the fit is perfect or too far out. `fitted` and `limits` are scaled.
    pub fn new(
        data: &Standardised,
        quantile: f64,
        fit: &Coefficients,
        mut fitted: Vec<f64>,
        limits: Limits,
        ties: Ties,
    ) -> Result<Option<Self>> {
        let within = fitted.iter().zip(&data.weights).map(|(&fit, weight)| weight * f64::from(limits.contain(fit)));
        let (weights, count) = (Vec::from_iter(within), 1 + data.unpenalised.len());
        let rows = weights.iter().filter(|&&weight| weight > 0.0).count();
        let is_perfect = data.response.iter().zip(&fitted).all(|(y, fit)| (y - fit).abs() < INTERPOLATED);
        if is_perfect || rows <= count || !is_enough(rows as f64, quantile) {
            return Ok(None);
        }
        let spread = ties.spread(data, &fitted, quantile, limits);
        let (ties_spread, mut fit) = (spread.is_some(), fit.clone());
        let target = Arc::new(Target { quantile, response: spread.unwrap_or_else(|| data.response.clone()), weights });
        if ties_spread {
            let solution = Solver::new(data, target.clone()).solve(0.0, &[])?;
            (fit, fitted) = (data.in_user_units(&solution), solution.fitted);
        }
        let effect = |column| fit.columns.binary_search(column).map_or(0.0, |at| fit.effects[at]);
        let estimates = [fit.intercept].into_iter().chain(data.unpenalised.iter().map(effect)).collect();

        let mut problem = Subproblem::new(fitted.len(), target.clone());
        for (&column, values) in data.unpenalised.iter().zip(data.values(&data.unpenalised)) {
            problem.add(column, values, 0.0, 0.0);
        }
        let residuals = Vec::from_iter(target.response.iter().zip(&fitted).map(|(y, fit)| y - fit));
        let Some(densities) = densities(&target, &residuals, limits, ties_spread) else { return Ok(None) };
        let is_censored = !data.response.iter().all(|&value| limits.contain(value));
        let ridge = if is_censored { RIDGE * rows as f64 } else { 0.0 };
        let curvature = problem.gram(&densities, data.monitor)? + Mat::<f64>::identity(count, count) * ridge;
        let Ok(curvature) = Cholesky::new(curvature.as_ref()) else { return Ok(None) };
        let to_user = to_user(data, &problem);
        let mut bread = to_user.clone();
        curvature.solve(bread.as_mut());

        let by_unit = is_censored || data.clusters.is_some();
        let (mut root, mut degrees_of_freedom, widening) =
            by_rows(data, &problem, bread.as_ref(), &residuals, &densities, by_unit)?;
        if !by_unit {
            let variance =
                problem.gram(&Vec::from_iter(data.weights.iter().map(|weight| weight * weight)), data.monitor)?;
            let Ok(variance) = Cholesky::new(variance.as_ref()) else { return Ok(None) };
            root = product(variance.lower().transpose(), bread.as_ref()) * (quantile * (1.0 - quantile)).sqrt();
        }
        for (k, degrees) in degrees_of_freedom.iter_mut().enumerate() {
            // The ridge's share in an estimate is about nothing or about all.
            if ridge * bread.col(k).squared_norm_l2() > 0.5 * dot(bread.col_as_slice(k), to_user.col_as_slice(k)) {
                *degrees = f64::NAN;
            }
        }
        Ok(root.is_all_finite().then_some(Self { estimates, ties_spread, root, by_unit, degrees_of_freedom, widening }))
    }
}

/// Whether enough of some `rows` lie beyond a quantile for an error.
pub fn is_enough(rows: f64, quantile: f64) -> bool {
    rows * quantile.min(1.0 - quantile) > LEAST_ROWS_BEYOND - 1e-9
}

/// Each row's weight times its part in the density at the fit.
fn densities(target: &Target, residuals: &[f64], limits: Limits, ties_spread: bool) -> Option<Vec<f64>> {
    let Target { quantile, response, weights } = target;
    let mut within = Vec::from_iter(residuals.iter().zip(weights).filter(|row| *row.1 > 0.0).map(|row| *row.0));
    let width = kernel_width(&within, *quantile);
    if width < 1e-9 {
        return None;
    }
    let mut densities = residuals.to_vec();
    vectorized(
        #[inline(always)]
        || {
            for (cell, weight) in densities.iter_mut().zip(weights) {
                *cell = weight * exp(-(0.5 * (*cell / width).powi(2)).min(200.0)) * FRAC_1_SQRT_TAU / width;
            }
        },
    );
    if !response.iter().all(|&value| limits.contain(value)) {
        for ((density, &value), residual) in densities.iter_mut().zip(response).zip(residuals) {
            *density *= limits.kernel_factor(value, value - residual, width);
        }
    }
    let near = response.iter().zip(residuals).filter(|row| row.1.abs() < 2.0 * width && limits.contain(*row.0));
    if ties_spread || ties::are_heaped(near.map(|row| *row.0).collect(), within.len(), *quantile) {
        // The kernel would take a heap beside the fit for density at it, so the emptier side sets a ceiling.
        let span = hall_sheather(within.len(), *quantile);
        let gap = stats::quantile(&mut within, quantile + span).max(-stats::quantile(&mut within, quantile - span));
        let excess = (sum(&densities) / sum(weights) * gap / span).max(1.0);
        densities.iter_mut().for_each(|density| *density /= excess);
    }
    Some(densities)
}

/// The share of a normal density that the kernel finds. Near the median it finds too little, which widens the errors.
fn flattening(rows: usize, quantile: f64) -> f64 {
    let (span, z) = (hall_sheather(rows, quantile), normal_quantile(quantile));
    let spread = (normal_quantile(quantile + span) - normal_quantile(quantile - span)).hypot(1.0);
    (normal_pdf_cdf(z / spread).0 / spread / normal_pdf_cdf(z).0).min(1.0)
}

/// The map from the coefficients of the problem's columns to the user's, transposed.
fn to_user(data: &Standardised, problem: &Subproblem) -> Mat<f64> {
    let mut map = Mat::zeros(problem.columns.len(), problem.columns.len());
    map[(0, 0)] = data.scale;
    for (k, column) in problem.columns.iter().enumerate().skip(1) {
        let moments = data.matrix.moments()[column.index];
        map[(k, 0)] = -data.scale * (moments.mean / moments.sd + column.values.offset);
        map[(k, k)] = data.scale / moments.sd;
    }
    map
}

/// From each row's share in each estimate: the units' influence, if wanted, the degrees of freedom and the widening.
///
/// An estimate rests on the rows or clusters that carry it, which for a rare category are few however many there are.
fn by_rows(
    data: &Standardised,
    problem: &Subproblem,
    bread: MatRef<f64>,
    residuals: &[f64],
    densities: &[f64],
    by_unit: bool,
) -> Result<(Mat<f64>, Vec<f64>, Vec<f64>)> {
    let (Target { quantile, weights, .. }, count) = (&*problem.target, bread.ncols());
    let rows = weights.iter().filter(|&&weight| weight > 0.0).count() as f64;
    let (shares, flattening) =
        (shares(data, problem, bread, residuals, densities, by_unit)?, flattening(rows as usize, *quantile));
    let (mut influence, mut degrees, mut widening) =
        (Mat::zeros(shares[0].influence.len(), count), Vec::new(), Vec::new());
    for (k, own) in shares.iter().enumerate() {
        // A normal column counts as all its rows.
        let carriers = FRAC_PI_2 * own.size.powi(2) / own.squares;
        // The error is only as good as the density, which comes from those of these rows that are near the fit.
        let others = (1.0 - own.interpolated / own.near) * rows / (rows - count as f64);
        widening.push((flattening / others.max(f64::EPSILON)).max(1.0));
        let mean = own.near / own.even;
        let scatter = (own.near_squares - 2.0 * mean * own.cross + mean * mean * own.even_squares).max(0.0);
        // Satterthwaite: an error with ν degrees of freedom has a relative variance of 1 / 2ν.
        let mut freedom = (0.5 * own.near.powi(2) / scatter).min(rows - count as f64);
        let mut unbiased = rows / (rows - count as f64);
        if data.clusters.is_some() {
            // Carter, Schnepel and Steigerwald, "Asymptotic behavior of a t-test robust to cluster heterogeneity".
            let parts = Vec::from_iter(own.by_cluster[0].iter().map(|part| (part / own.size).powi(2)));
            let spare = sum(&parts).powi(2) / dot(&parts, &parts) - 1.0;
            (freedom, unbiased) = (freedom.min(spare), unbiased * (1.0 + 1.0 / spare.max(1.0)));
        }
        let is_known = is_enough(carriers, *quantile) && freedom >= 1.0 && others > LEAST_OTHERS;
        degrees.push(if is_known { freedom } else { 0.0 });
        axpy(influence.col_as_slice_mut(k), unbiased.sqrt(), &own.influence);
    }
    Ok((influence, degrees, widening))
}
