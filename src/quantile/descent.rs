//! The paper's solver: coordinate descent on the Huber-smoothed check loss, with soft-thresholding.
//!
//! Shrinking the smoothing width γ towards zero would slow the descent in step. Here γ stays moderate, and each
//! row's loss is instead re-centred on its last slope (the method of multipliers), which removes the bias as well.

use super::subproblem::{Subproblem, Target};
use crate::error::Result;
use crate::loss::huber_slope;
use crate::numeric::simd::{axpy, dot, sum, vectorized};
use crate::runtime::Monitor;

/// The descent stops when the duality gap is this share of the objective.
pub const TOLERANCE: f64 = 2e-3;
const MOST_PASSES: usize = 3000;
const PASSES_PER_CHECK: usize = 8;

/// Improves the coefficients, duals and gradients in `problem`, starting from them.
pub fn solve(problem: &mut Subproblem, monitor: &Monitor) -> Result<()> {
    let (rows, target) = (problem.rows, problem.target.clone());
    let Target { quantile, response, weights } = &*target;
    problem.duals.resize(response.len(), 0.0);
    let mut slopes: Vec<f64> =
        problem.duals.iter().zip(weights).map(|(dual, weight)| dual / weight.max(1e-300)).collect();
    let row_weights: Vec<f64> = (0..rows).map(|row| weights[row..].iter().step_by(rows).sum()).collect();
    let curvatures: Vec<f64> = (problem.columns.iter())
        .map(|column| column.values.iter().zip(&row_weights).map(|(value, weight)| weight * value * value).sum())
        .collect();
    let mut fitted = problem.fitted(&problem.coefficients());
    let mut pressure = vec![0.0; rows];
    for _ in 0..MOST_PASSES / PASSES_PER_CHECK {
        let width = smoothing_width(problem, &fitted);
        for pass in 0..PASSES_PER_CHECK {
            monitor.check()?;
            // The loss is majorised once a pass, so each coordinate costs one product and one update.
            pressure.fill(0.0);
            for ((slopes, response), weights) in
                slopes.chunks(rows).zip(response.chunks(rows)).zip(weights.chunks(rows))
            {
                for i in 0..rows {
                    pressure[i] += weights[i] * huber_slope(slopes[i] + (response[i] - fitted[i]) / width, *quantile);
                }
            }
            for (column, &curvature) in problem.columns.iter_mut().zip(&curvatures) {
                if curvature == 0.0 || (column.coefficient == 0.0 && pass % 4 != 0) {
                    continue;
                }
                let free = column.coefficient * curvature / width + dot(&column.values, &pressure);
                let new = free.signum() * (free.abs() - column.charge).max(0.0) * width / curvature;
                let change = new - std::mem::replace(&mut column.coefficient, new);
                if change != 0.0 {
                    axpy(&mut fitted, change, &column.values);
                    relieve(&mut pressure, change / width, &column.values, &row_weights);
                }
            }
            for (slopes, response) in slopes.chunks_mut(rows).zip(response.chunks(rows)) {
                for i in 0..rows {
                    slopes[i] = huber_slope(slopes[i] + (response[i] - fitted[i]) / width, *quantile);
                }
            }
        }
        problem.duals.iter_mut().zip(&slopes).zip(weights).for_each(|((dual, slope), weight)| *dual = slope * weight);
        problem.update_gradients();
        if problem.certify(problem.coefficients()).gap <= TOLERANCE {
            break;
        }
    }
    Ok(())
}

fn relieve(pressure: &mut [f64], factor: f64, values: &[f64], weights: &[f64]) {
    vectorized(
        #[inline(always)]
        move || {
            pressure.iter_mut().zip(values).zip(weights).for_each(|((p, value), weight)| *p -= factor * value * weight)
        },
    )
}

fn smoothing_width(problem: &Subproblem, fitted: &[f64]) -> f64 {
    let sizes: Vec<f64> = problem.target.response.iter().zip(fitted).map(|(y, fit)| (y - fit).abs().min(3.0)).collect();
    (0.5 * sum(&sizes) / sizes.len() as f64).max(0.02)
}
