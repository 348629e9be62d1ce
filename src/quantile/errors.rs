//! The errors of a fit without a penalty, by Powell's kernel sandwich, and the sign scores that give its intervals.

use std::f64::consts::FRAC_PI_2;
use std::sync::Arc;

use faer::{Mat, MatRef};
use rayon::prelude::*;

use super::clusters;
use super::settings::{INTERPOLATED, LEAST_ROWS_BEYOND};
use super::shares::{DISTANCES, Linearised, Shares, shares};
use super::solver::{Solver, Subproblem, Target};
use super::standardised::{Coefficients, Standardised};
use crate::error::Result;
use crate::loss::kernel_width;
use crate::numeric::krylov::side_by_side;
use crate::numeric::limits::Limits;
use crate::numeric::linalg::{Cholesky, product};
use crate::numeric::simd::{dot, sum, vectorized};
use crate::numeric::special::{FRAC_1_SQRT_TAU, exp};
use crate::numeric::ties::{Ties, chance_levels};

/// Added to the curvature under limits, for each row, so that effects which the rows leave open can be told.
const RIDGE: f64 = 1e-10;

/// For the intercept and then the columns that vary, in the user's units.
pub struct Errors {
    /// The estimates that the errors belong to: the fit's own, or those with the ties spread.
    pub estimates: Vec<f64>,
    pub ties_spread: bool,
    /// Where ties lie on the fit, a column for each of the exact fits that chance might have given in its place.
    pub steps: Mat<f64>,
    /// R, such that the covariance is RᵀR. If `by_unit`, each row is how far one cluster or row moves the estimates.
    pub root: Mat<f64>,
    pub by_unit: bool,
    /// Zero where too few rows carry an effect for an error, and NaN where the limits hide the effect itself.
    pub degrees_of_freedom: Vec<f64>,
    pub curves: Vec<ScoreCurve>,
    /// For a text column's levels that have errors, if several do: their rank scores in a fit without them.
    pub level_scores: Vec<f64>,
}

/// An estimate's sign score, in its standard deviations, as the estimate is moved. It needs no density.
pub struct ScoreCurve {
    /// The first of the `DISTANCES`.
    pub nearest: f64,
    /// As the estimate falls, and as it rises.
    pub scores: [[f64; DISTANCES]; 2],
}

impl Errors {
    /// None if the fit is perfect or too far out. `fitted` and `limits` are scaled; `levels` span the text columns.
    pub fn new(
        data: &Standardised,
        quantile: f64,
        fit: &Coefficients,
        mut fitted: Vec<f64>,
        limits: Limits,
        ties: Ties,
        levels: &[(usize, usize)],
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
        let (estimates, steps) = (estimates_of(data, &fit), steps(data, &target, ties_spread && ties.share > 0.0)?);

        let mut problem = Subproblem::new(fitted.len(), target.clone());
        for (&column, values) in data.unpenalised.iter().zip(data.values(&data.unpenalised)) {
            problem.add(column, values, 0.0);
        }
        let residuals = Vec::from_iter(target.response.iter().zip(&fitted).map(|(y, fit)| y - fit));
        let Some(densities) = densities(&target, &residuals, limits) else { return Ok(None) };
        let is_censored = !data.response.iter().all(|&value| limits.contain(value));
        let ridge = if is_censored { RIDGE * rows as f64 } else { 0.0 };
        let curvature = problem.gram(&densities, data.monitor)? + Mat::<f64>::identity(count, count) * ridge;
        let Ok(curvature) = Cholesky::new(curvature.as_ref()) else { return Ok(None) };
        let to_user = to_user(data, &problem);
        let mut bread = to_user.clone();
        curvature.solve(bread.as_mut());

        let by_unit = is_censored || data.clusters.is_some();
        let (mean_density, residuals) = (sum(&densities) / sum(&target.weights), &residuals);
        let (to_user, bread) = (to_user.as_ref(), bread.as_ref());
        let linearised = Linearised { problem: &problem, to_user, bread, residuals, mean_density, limits };
        let shares = shares(data, &linearised, by_unit)?;
        let (mut degrees_of_freedom, corrections): (Vec<_>, Vec<_>) =
            shares.iter().map(|own| freedom(own, rows, count, quantile)).unzip();
        let root = if by_unit {
            Mat::from_fn(shares[0].influence.len(), count, |unit, k| corrections[k].sqrt() * shares[k].influence[unit])
        } else {
            let variance =
                problem.gram(&Vec::from_iter(data.weights.iter().map(|weight| weight * weight)), data.monitor)?;
            let Ok(variance) = Cholesky::new(variance.as_ref()) else { return Ok(None) };
            product(variance.lower().transpose(), bread) * (quantile * (1.0 - quantile)).sqrt()
        };
        for (k, degrees) in degrees_of_freedom.iter_mut().enumerate() {
            // The ridge's share in an estimate is about nothing or about all.
            if ridge * bread.col(k).squared_norm_l2() > 0.5 * (bread.col(k).transpose() * to_user.col(k)) {
                *degrees = f64::NAN;
            }
        }
        let curve = |(k, own)| ScoreCurve::new(own, root.col(k).norm_l2(), quantile);
        let curves = shares.iter().enumerate().map(curve).collect();
        let level_scores = level_scores(data, &target, bread, levels, &degrees_of_freedom)?;
        let errors = Self { estimates, ties_spread, steps, root, by_unit, degrees_of_freedom, curves, level_scores };
        Ok(errors.root.is_all_finite().then_some(errors))
    }
}

impl ScoreCurve {
    fn new(own: &Shares, error: f64, quantile: f64) -> Self {
        let skewness =
            (2.0 * quantile - 1.0) / (quantile * (1.0 - quantile)).sqrt() * own.cubes / own.squares.powf(1.5);
        let side = |passed: &[f64], skewness: f64| {
            let mut score = 0.0;
            std::array::from_fn(|step| {
                score += passed[step] * own.scale / error;
                // Wilson and Hilferty's cube root draws in the long tail that few rows give an outer quantile's score.
                if skewness > 1e-6 { 6.0 / skewness * ((1.0 + 0.5 * skewness * score).cbrt() - 1.0) } else { score }
            })
        };
        Self { nearest: own.nearest, scores: [side(&own.passed[0], skewness), side(&own.passed[1], -skewness)] }
    }
}

fn estimates_of(data: &Standardised, fit: &Coefficients) -> Vec<f64> {
    let effect = |column| fit.columns.binary_search(column).map_or(0.0, |at| fit.effects[at]);
    [fit.intercept].into_iter().chain(data.unpenalised.iter().map(effect)).collect()
}

fn steps(data: &Standardised, target: &Target, has_ties: bool) -> Result<Mat<f64>> {
    let (count, rows) = (1 + data.unpenalised.len(), target.weights.iter().filter(|&&weight| weight > 0.0).count());
    let levels = chance_levels(target.quantile, count as f64 / data.clusters.map_or(rows, clusters::count) as f64);
    let fits = levels.into_par_iter().filter(|_| has_ties).map(|quantile| {
        let target = Target { quantile, response: data.response.clone(), weights: target.weights.clone() };
        Ok(estimates_of(data, &data.in_user_units(&Solver::new(data, Arc::new(target)).solve(0.0, &[])?)))
    });
    Ok(side_by_side(fits.collect::<Result<Vec<_>>>()?, count))
}

/// In the units of the estimates, and NaN for those that are not tested. After Gutenbrunner, Jurečková, Koenker and
/// Portnoy, "Tests of linear hypotheses based on regression rank scores".
fn level_scores(
    data: &Standardised,
    target: &Arc<Target>,
    bread: MatRef<f64>,
    levels: &[(usize, usize)],
    degrees_of_freedom: &[f64],
) -> Result<Vec<f64>> {
    let slot = |column| 1 + data.unpenalised.partition_point(|&other| other < column);
    let known = |&(first, end): &_| Vec::from_iter((slot(first)..slot(end)).filter(|&k| degrees_of_freedom[k] > 0.0));
    let groups = Vec::from_iter(levels.iter().map(known).filter(|slots| slots.len() > 1));
    let mut scores = vec![f64::NAN; degrees_of_freedom.len()];
    if !groups.is_empty() {
        let mut whole = Solver::new(data, target.clone());
        whole.solve(0.0, &[])?;
        let gradients = groups.par_iter().map(|slots| whole.clone().gradients_without(slots));
        for (slots, gradients) in groups.iter().zip(gradients.collect::<Result<Vec<_>>>()?) {
            slots.iter().for_each(|&k| scores[k] = bread.col(k).iter().zip(&gradients).map(|(a, b)| a * b).sum());
        }
    }
    Ok(scores)
}

/// Whether enough of some `rows` lie beyond a quantile for an error.
pub fn is_enough(rows: f64, quantile: f64) -> bool {
    rows * quantile.min(1.0 - quantile) > LEAST_ROWS_BEYOND - 1e-9
}

/// Each row's weight times its part in the density at the fit.
fn densities(target: &Target, residuals: &[f64], limits: Limits) -> Option<Vec<f64>> {
    let Target { quantile, response, weights } = target;
    let within = Vec::from_iter(residuals.iter().zip(weights).filter(|row| *row.1 > 0.0).map(|row| *row.0));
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
    Some(densities)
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

/// An estimate's degrees of freedom, and the factor that makes a sum of squares over units its variance.
///
/// It rests on the rows or clusters that carry it, which for a rare category are few however many there are.
fn freedom(own: &Shares, rows: usize, estimates: usize, quantile: f64) -> (f64, f64) {
    let mut freedom = (rows - estimates) as f64;
    let mut correction = rows as f64 / freedom;
    if !own.by_cluster.is_empty() {
        // Carter, Schnepel and Steigerwald, "Asymptotic behavior of a t-test robust to cluster heterogeneity".
        let parts = Vec::from_iter(own.by_cluster.iter().map(|part| (part / own.size).powi(2)));
        let spare = sum(&parts).powi(2) / dot(&parts, &parts) - 1.0;
        (freedom, correction) = (freedom.min(spare), correction * (1.0 + 1.0 / spare.max(1.0)));
    }
    // A normal column counts as all its rows.
    let carriers = FRAC_PI_2 * own.size.powi(2) / own.squares;
    (if is_enough(carriers, quantile) && freedom >= 1.0 { freedom } else { 0.0 }, correction)
}
