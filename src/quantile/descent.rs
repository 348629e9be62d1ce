//! The paper's solver: coordinate descent on the Huber-smoothed check loss, with soft-thresholding.
//!
//! Shrinking the smoothing width γ towards zero would slow the descent in step. Here γ stays moderate, and each
//! row's loss is instead re-centred on its last slope (the method of multipliers), which removes the bias as well.

use rayon::prelude::*;

use super::subproblem::{Subproblem, Target};
use crate::error::Result;
use crate::loss::huber_slope;
use crate::numeric::simd::vectorized;
use crate::runtime::Monitor;

const MOST_PASSES: usize = 4000;
const PASSES_PER_CHECK: usize = 12;
/// Columns at zero seldom move, so only one pass in this many visits them.
const IDLE_INTERVAL: usize = 4;

/// The duality gap to stop at. Noise alone moves the objective by about size/rows, so a small part of that is enough;
/// and the gap is mostly the duals' error, some twenty times the true distance from the optimum.
fn tolerance(problem: &Subproblem) -> f64 {
    let size = problem.columns.iter().filter(|column| column.coefficient != 0.0).count();
    let share = size as f64 / problem.rows as f64;
    (0.3 * share.powf(1.3)).clamp(2e-5, 0.1)
}

/// Improves the coefficients, duals and gradients in `problem`, starting from them.
pub fn solve(problem: &mut Subproblem, monitor: &Monitor) -> Result<()> {
    let (rows, target) = (problem.rows, problem.target.clone());
    let Target { quantile, response, weights } = &*target;
    let mut slopes: Vec<f64> = problem.duals.iter().zip(weights).map(|(dual, w)| dual / w.max(1e-300)).collect();
    let row_weights: Vec<f64> = (0..rows).map(|row| weights[row..].iter().step_by(rows).sum()).collect();
    let roots: Vec<f64> = row_weights.iter().map(|weight| weight.sqrt()).collect();
    let mut columns: Vec<Narrow> = Vec::new();
    let (mut pressure, mut remaining) = (vec![0.0; rows], vec![0f32; rows]);
    for _ in 0..MOST_PASSES / PASSES_PER_CHECK {
        let state = problem.certify(problem.coefficients());
        if state.gap <= tolerance(problem) {
            break;
        }
        if columns.is_empty() {
            columns = problem.columns.par_iter().map(|column| Narrow::new(&column.values, &roots)).collect();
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
            let scaled = |(pressure, root): (&f64, &f64)| (pressure / (root + f64::MIN_POSITIVE)) as f32;
            remaining.iter_mut().zip(pressure.iter().zip(&roots)).for_each(|(left, row)| *left = scaled(row));
            for (column, Narrow { values, curvature }) in problem.columns.iter_mut().zip(&columns) {
                if *curvature > 0.0 && (column.coefficient != 0.0 || pass % IDLE_INTERVAL == 0) {
                    let free = column.coefficient * curvature / width + f64::from(dot_single(values, &remaining));
                    let new = free.signum() * (free.abs() - column.charge).max(0.0) * width / curvature;
                    let change = ((new - std::mem::replace(&mut column.coefficient, new)) / width) as f32;
                    if change != 0.0 {
                        let cells = remaining.iter_mut().zip(values);
                        vectorized(
                            #[inline(always)]
                            move || cells.for_each(|(left, value)| *left -= change * value),
                        );
                    }
                }
            }
            // What the pass took from each row's pressure is how far it moved that row's fit.
            for (((moved, left), root), fit) in pressure.iter_mut().zip(&remaining).zip(&roots).zip(&mut fitted) {
                *moved = f64::from(scaled((moved, root)) - left) / (root + f64::MIN_POSITIVE);
                *fit += width * *moved;
            }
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

/// A column times the square roots of the rows' weights. Passes run at the speed of memory, hence single precision.
struct Narrow {
    values: Vec<f32>,
    curvature: f64,
}

impl Narrow {
    fn new(values: &[f64], roots: &[f64]) -> Self {
        let values: Vec<f32> = values.iter().zip(roots).map(|(value, root)| (value * root) as f32).collect();
        Self { curvature: f64::from(dot_single(&values, &values)), values }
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
    const OUTLIER: f64 = 3.0;
    const FLOOR: f64 = 0.1;
    let sizes =
        response.iter().zip(fitted.iter().cycle()).zip(weights).map(|((y, fit), w)| w * (y - fit).abs().min(OUTLIER));
    (sizes.sum::<f64>() / weights.iter().sum::<f64>()).max(FLOOR)
}
