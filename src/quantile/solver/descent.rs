//! The paper's solver: coordinate descent on the Huber-smoothed check loss, with soft-thresholding.
//!
//! Shrinking the smoothing width γ towards zero would slow the descent in step. Here γ stays moderate, and each
//! row's loss is instead re-centred on its last slope (the method of multipliers), which removes the bias as well.

use rand::seq::SliceRandom;

use super::narrow::{Remainder, curvature};
use super::subproblem::{Subproblem, Target};
use super::values::Values;
use crate::error::Result;
use crate::loss::{check, huber_slope};
use crate::numeric::random::generator;
use crate::numeric::simd::{axpy, dot, sum, sum_over, vectorized};
use crate::numeric::stats::quantile;
use crate::quantile::settings::*;
use crate::runtime::Monitor;

/// Improves the coefficients, duals and gradients in `problem` until the duality gap is small. Returns whether it got so.
pub fn solve(problem: &mut Subproblem, monitor: &Monitor) -> Result<bool> {
    let mut descent = Descent::new(problem);
    for _ in (0..MOST_PASSES).step_by(PASSES_PER_CHECK) {
        let state = problem.certify(problem.coefficients());
        if state.gap <= descent_gap(problem.size() as f64 / problem.rows as f64) {
            return Ok(true);
        }
        descent.restart_exactly(problem, state.fitted);
        descent.run(problem, PASSES_PER_CHECK, 1.0, monitor)?;
        descent.write_duals(problem);
        problem.update_gradients();
    }
    Ok(false)
}

/// Takes `problem` so near the optimum that what is left is small beside the fit's own noise. Returns whether it did.
pub fn approach(problem: &mut Subproblem, monitor: &Monitor) -> Result<bool> {
    let (mut descent, mut is_near) = (Descent::new(problem), false);
    // Gradients must be good to a small part of their noise and of the penalty, which correlation makes smaller.
    let mut penalties =
        Vec::from_iter(problem.columns.iter().map(|column| column.penalty).filter(|&penalty| penalty > 0.0));
    let noise = 0.5 * (problem.rows as f64).sqrt();
    let precision = if penalties.is_empty() { 1.0 } else { (quantile(&mut penalties, 0.9) / noise).min(1.0) };
    while !is_near && descent.passes < MOST_ROUGH_PASSES {
        // The last pass of each run visits all columns.
        let passes = usize::from(descent.passes == 0) + IDLE_INTERVAL;
        let movement = descent.run(problem, passes, ROUGH_WIDENING, monitor)?;
        let share = problem.size() as f64 / problem.rows as f64;
        let slack = descent.slack(&problem.target);
        is_near = movement <= ROUGH_MOVEMENT * precision * share.sqrt() && slack <= ROUGH_SLACK * share;
    }
    descent.write_duals(problem);
    Ok(is_near)
}

/// Goes on for as long as that spares the simplex more time than it takes.
pub fn polish(problem: &mut Subproblem, monitor: &Monitor) -> Result<()> {
    // In nanoseconds.
    let cost = |values: &Values| values.stored.len() as f64 * if values.rows.is_some() { 2.0 } else { 0.08 };
    let used = || problem.columns.iter().filter(|column| column.coefficient != 0.0);
    let pass = used().map(|column| cost(&column.values)).sum::<f64>() + 3.0 * problem.rows as f64;
    let passes = (POLISH_NANOSECONDS * (used().count() as f64).powi(3) / pass) as usize;
    let mut descent = Descent::new(problem);
    descent.run(problem, passes.min(MOST_PASSES), 1.0, monitor)?;
    descent.write_duals(problem);
    Ok(())
}

struct Descent {
    /// One for each row of the target.
    slopes: Vec<f64>,
    fitted: Vec<f64>,
    /// How firmly each row's fit is held; None if all are one.
    weights: Option<Vec<f32>>,
    curvatures: Vec<f64>,
    /// What rounding the columns takes from their gradients.
    corrections: Vec<f64>,
    passes: usize,
}

impl Descent {
    fn new(problem: &Subproblem) -> Self {
        let (rows, all) = (problem.rows, &problem.target.weights);
        let mut folded = vec![0.0; rows];
        all.chunks(rows).for_each(|weights| axpy(&mut folded, 1.0, weights));
        // Any firmness leads to the optimum. With one for held-out rows, a fold costs what all rows do.
        let weights = Vec::from_iter(folded.iter().map(|&weight| if weight > 0.0 { weight as f32 } else { 1.0 }));
        let weights = weights.iter().any(|&weight| weight != 1.0).then_some(weights);
        let mut fitted = Remainder::new(&vec![0.0; rows], None);
        for column in problem.columns.iter().filter(|column| column.coefficient != 0.0) {
            fitted.subtract(-column.coefficient, &column.values);
        }
        Self {
            slopes: problem.duals.iter().zip(all).map(|(dual, weight)| dual / weight.max(1e-300)).collect(),
            fitted: fitted.finish()[..rows].iter().map(|&fit| f64::from(fit)).collect(),
            curvatures: problem.columns.iter().map(|column| curvature(&column.values, weights.as_deref())).collect(),
            corrections: vec![0.0; problem.columns.len()],
            weights,
            passes: 0,
        }
    }

    /// Takes up exact fitted values and gradients, so that rounding affects only the changes from here.
    fn restart_exactly(&mut self, problem: &Subproblem, fitted: Vec<f64>) {
        let mut duals = Remainder::new(&problem.folded_duals(), None);
        self.corrections = problem
            .columns
            .iter()
            .map(|column| column.gradient - duals.product(&column.values, &column.values))
            .collect();
        self.fitted = fitted;
    }

    /// Makes `count` passes. Returns how far the last moved the fit, as a share of the typical residual.
    fn run(&mut self, problem: &mut Subproblem, count: usize, widening: f64, monitor: &Monitor) -> Result<f64> {
        let residual = self.typical_residual(&problem.target);
        let (width, mut movement) = (widening * residual.max(SMOOTHING_RANGE.0), 0.0);
        for _ in 0..count {
            monitor.check()?;
            movement = self.pass(problem, width);
        }
        Ok(movement / residual)
    }

    /// Returns the root mean square move of the fit.
    fn pass(&mut self, problem: &mut Subproblem, width: f64) -> f64 {
        let (rows, Target { quantile, response, weights }) = (problem.rows, &*problem.target);
        // The loss is majorised once a pass, so each coordinate costs one product and one update.
        let mut pressure = vec![0.0; rows];
        for ((slopes, response), weights) in
            self.slopes.chunks_mut(rows).zip(response.chunks(rows)).zip(weights.chunks(rows))
        {
            let cells = slopes.iter_mut().zip(response).zip(weights).zip(&self.fitted).zip(&mut pressure);
            vectorized(
                #[inline(always)]
                move || {
                    for ((((slope, y), weight), fit), pressure) in cells {
                        *slope += RELAXATION * (huber_slope(*slope + (y - fit) * width.recip(), *quantile) - *slope);
                        *pressure += weight * *slope;
                    }
                },
            );
        }
        let visits_all = self.passes.is_multiple_of(IDLE_INTERVAL);
        let columns = &problem.columns;
        let is_due = |&slot: &usize| self.curvatures[slot] > 0.0 && (visits_all || columns[slot].coefficient != 0.0);
        let mut order = Vec::from_iter((0..columns.len()).filter(is_due));
        // In a fixed order, columns that share a factor would need passes in proportion to their number.
        order.shuffle(&mut generator(0, self.passes as u64));
        let mut remainder = Remainder::new(&pressure, self.weights.as_deref());
        let updates = order.iter().zip(order.iter().cycle().skip(1)).map(|(&slot, &next)| {
            let (column, stiffness) = (&columns[slot], self.curvatures[slot] / width);
            let product = remainder.product(&column.values, &columns[next].values) + self.corrections[slot];
            let free = column.coefficient * stiffness + product;
            let gradient = free.max(-column.penalty).min(column.penalty);
            let coefficient = (free - gradient) / stiffness;
            if coefficient != column.coefficient {
                remainder.subtract((coefficient - column.coefficient) / width, &column.values);
            }
            (slot, coefficient, gradient)
        });
        let (updates, left) = (Vec::from_iter(updates), remainder.finish());
        for (slot, coefficient, gradient) in updates {
            (problem.columns[slot].coefficient, problem.columns[slot].gradient) = (coefficient, gradient);
        }
        // What the pass took from each row's pressure is how far it moved that row's fit.
        let mut moved = pressure;
        moved.iter_mut().zip(left).for_each(|(moved, left)| *moved = f64::from(*moved as f32 - left));
        if let Some(weights) = &self.weights {
            moved.iter_mut().zip(weights).for_each(|(moved, weight)| *moved /= f64::from(weight + f32::MIN_POSITIVE));
        }
        axpy(&mut self.fitted, width, &moved);
        self.slopes.chunks_mut(rows).for_each(|slopes| axpy(slopes, -1.0, &moved));
        self.passes += 1;
        width * (dot(&moved, &moved) / rows as f64).sqrt()
    }

    fn write_duals(&self, problem: &mut Subproblem) {
        let Target { quantile, weights, .. } = &*problem.target;
        for ((dual, slope), weight) in problem.duals.iter_mut().zip(&self.slopes).zip(weights) {
            *dual = huber_slope(*slope, *quantile) * weight;
        }
    }

    /// The weighted mean of `term` of each row's residual and slope.
    #[inline(always)]
    fn mean(&self, Target { response, weights, .. }: &Target, term: impl Fn(f64, f64) -> f64) -> f64 {
        let rows = self.fitted.len();
        let copies = response.chunks(rows).zip(weights.chunks(rows)).zip(self.slopes.chunks(rows));
        let totals = copies.map(|((response, weights), slopes)| {
            vectorized(
                #[inline(always)]
                || {
                    let (response, weights, slopes) = (&response[..rows], &weights[..rows], &slopes[..rows]);
                    let fitted = &self.fitted[..rows];
                    sum_over(rows, |i| weights[i] * term(response[i] - fitted[i], slopes[i]))
                },
            )
        });
        totals.sum::<f64>() / sum(weights)
    }

    fn typical_residual(&self, target: &Target) -> f64 {
        self.mean(target, |residual, _| residual.abs().min(SMOOTHING_RANGE.1)).max(f64::MIN_POSITIVE)
    }

    /// The rows' part of the duality gap, as a share of their loss.
    fn slack(&self, target: &Target) -> f64 {
        let quantile = target.quantile;
        let cut = |residual: f64| residual.clamp(-SMOOTHING_RANGE.1, SMOOTHING_RANGE.1);
        let loss = self.mean(target, |residual, _| check(cut(residual), quantile));
        1.0 - self.mean(target, |residual, slope| cut(residual) * huber_slope(slope, quantile))
            / loss.max(f64::MIN_POSITIVE)
    }
}
