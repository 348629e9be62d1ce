//! The paper's solver: coordinate descent on the Huber-smoothed check loss, with soft-thresholding.
//!
//! Shrinking the smoothing width γ towards zero would slow the descent in step. Here γ stays moderate, and each
//! row's loss is instead re-centred on its last slope (the method of multipliers), which removes the bias as well.

use rayon::prelude::*;

use super::Algorithm;
use super::subproblem::{Subproblem, Target};
use super::values::Values;
use crate::error::Result;
use crate::loss::huber_slope;
use crate::numeric::simd::vectorized;
use crate::quantile::settings::{
    IDLE_INTERVAL, MOST_PASSES, PASSES_PER_CHECK, ROUGH_GAP, SMOOTHING_RANGE, descent_gap,
};
use crate::runtime::Monitor;

/// Improves the coefficients, duals and gradients in `problem`, starting from them.
pub fn solve(problem: &mut Subproblem, algorithm: Algorithm, monitor: &Monitor) -> Result<()> {
    let (rows, target) = (problem.rows, problem.target.clone());
    let Target { quantile, response, weights } = &*target;
    let mut slopes: Vec<f64> = problem.duals.iter().zip(weights).map(|(dual, w)| dual / w.max(1e-300)).collect();
    let row_weights = Vec::from_iter((0..rows).map(|row| weights[row..].iter().step_by(rows).sum::<f64>() as f32));
    let mut curvatures = Vec::new();
    let (mut pressure, mut remaining) = (vec![0.0; rows], vec![0f32; rows]);
    let slack = if algorithm == Algorithm::Descent { 1.0 } else { ROUGH_GAP };
    let least_passes = if algorithm == Algorithm::Exact { passes_worth_making(problem) } else { 0 };
    for passes in (0..MOST_PASSES).step_by(PASSES_PER_CHECK) {
        let state = problem.certify(problem.coefficients());
        if state.gap
            <= slack * descent_gap(if passes < least_passes { 0.0 } else { problem.size() as f64 / rows as f64 })
        {
            break;
        }
        if curvatures.is_empty() {
            curvatures = problem.columns.par_iter().map(|column| curvature(&column.values, &row_weights)).collect();
        }
        let mut fitted = state.fitted;
        let width = smoothing_width(&target, &fitted);
        for pass in 0..PASSES_PER_CHECK {
            monitor.check()?;
            // The loss is majorised once a pass, so each coordinate costs one product and one update.
            pressure.fill(0.0);
            for ((slopes, response), weights) in
                slopes.chunks_mut(rows).zip(response.chunks(rows)).zip(weights.chunks(rows))
            {
                let cells = slopes.iter_mut().zip(response).zip(weights).zip(&fitted).zip(&mut pressure);
                vectorized(
                    #[inline(always)]
                    move || {
                        for ((((slope, y), weight), fit), pressure) in cells {
                            *slope = huber_slope(*slope + (y - fit) * width.recip(), *quantile);
                            *pressure += weight * *slope;
                        }
                    },
                );
            }
            remaining.iter_mut().zip(&pressure).for_each(|(left, &pressure)| *left = pressure as f32);
            for (column, &curvature) in problem.columns.iter_mut().zip(&curvatures) {
                if curvature > 0.0 && (column.coefficient != 0.0 || pass % IDLE_INTERVAL == 0) {
                    let free = column.coefficient * curvature / width + product(&column.values, &remaining);
                    let new = free.signum() * (free.abs() - column.penalty).max(0.0) * width / curvature;
                    let change = ((new - std::mem::replace(&mut column.coefficient, new)) / width) as f32;
                    if change != 0.0 {
                        subtract(&mut remaining, change, &column.values, &row_weights);
                    }
                }
            }
            // What the pass took from each row's pressure is how far it moved that row's fit.
            let cells = pressure.iter_mut().zip(&remaining).zip(&row_weights).zip(&mut fitted);
            vectorized(
                #[inline(always)]
                move || {
                    for (((moved, left), weight), fit) in cells {
                        *moved = f64::from((*moved as f32 - left) / (weight + f32::MIN_POSITIVE));
                        *fit += width * *moved;
                    }
                },
            );
            for slopes in slopes.chunks_mut(rows) {
                slopes.iter_mut().zip(&pressure).for_each(|(slope, moved)| *slope -= moved);
            }
        }
        for ((dual, slope), weight) in problem.duals.iter_mut().zip(&slopes).zip(weights) {
            *dual = huber_slope(*slope, *quantile) * weight;
        }
        problem.update_gradients();
    }
    Ok(())
}

/// The passes that take a third as long as the simplex needs to take in the columns, and spare it more than that.
fn passes_worth_making(problem: &Subproblem) -> usize {
    // In nanoseconds.
    let cost = |values: &Values| values.stored.len() as f64 * if values.rows.is_some() { 2.0 } else { 0.4 };
    let pass = problem.columns.iter().map(|column| cost(&column.values)).sum::<f64>() + 4.0 * problem.rows as f64;
    (0.04 * (problem.columns.len() as f64).powi(3) / pass) as usize
}

fn curvature(values: &Values, weights: &[f32]) -> f64 {
    match &values.rows {
        None => {
            let mut weighted = vec![0.0; weights.len()];
            subtract(&mut weighted, -1.0, values, weights);
            product(values, &weighted)
        }
        Some(rows) => rows.iter().zip(&values.stored).map(|(&row, x)| f64::from(weights[row]) * x * x).sum(),
    }
}

fn product(values: &Values, vector: &[f32]) -> f64 {
    f64::from(match &values.rows {
        None => dot_single(values.single(), vector),
        Some(rows) => rows.iter().zip(values.single()).map(|(&row, value)| value * vector[row]).sum(),
    })
}

/// `target -= factor · weights · values`.
fn subtract(target: &mut [f32], factor: f32, values: &Values, weights: &[f32]) {
    match &values.rows {
        None => {
            let cells = target.iter_mut().zip(values.single()).zip(weights);
            vectorized(
                #[inline(always)]
                move || cells.for_each(|((left, value), weight)| *left -= factor * weight * value),
            );
        }
        Some(rows) => rows.iter().zip(values.single()).for_each(|(&row, x)| target[row] -= factor * weights[row] * x),
    }
}

fn dot_single(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<64>(), b.as_chunks::<64>());
    vectorized(
        #[inline(always)]
        move || {
            let mut lanes = [0.0; 64];
            for (a, b) in a.iter().zip(b) {
                lanes.iter_mut().zip(a).zip(b).for_each(|((lane, a), b)| *lane += a * b);
            }
            let folded: [f32; 16] = std::array::from_fn(|k| lanes[k] + lanes[k + 16] + (lanes[k + 32] + lanes[k + 48]));
            folded.iter().sum::<f32>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
        },
    )
}

/// γ follows the typical residual, on a response of unit spread, down to a floor for fits that interpolate.
fn smoothing_width(Target { response, weights, .. }: &Target, fitted: &[f64]) -> f64 {
    let sizes = response
        .iter()
        .zip(fitted.iter().cycle())
        .zip(weights)
        .map(|((y, fit), w)| w * (y - fit).abs().min(SMOOTHING_RANGE.1));
    (sizes.sum::<f64>() / weights.iter().sum::<f64>()).max(SMOOTHING_RANGE.0)
}
