//! SCAD and MCP by local linear approximation: a lasso, then lassos reweighted by the last fit.

use std::sync::Arc;

use rayon::prelude::*;

use super::pivotal::{default_null_entries, pivotal_alpha};
use super::study::{Coefficients, Study};
use super::subproblem::{Subproblem, Target};
use super::working_set::{Solution, Solver};
use crate::error::Result;
use crate::numeric::simd::dot;
use crate::numeric::special::normal_quantile;
use crate::numeric::stats::{MAD_TO_SD, absolute_deviations, median, robust_scale};
use crate::penalty::Penalty;

/// Two steps reach the oracle estimate when the lasso start is good enough; a third costs little.
const STEPS: usize = 3;
/// A residual smaller than this is on the fit.
const INTERPOLATED: f64 = 1e-8;

/// A penalty, and the size of coefficient that it measures against.
#[derive(Clone)]
pub struct Shape {
    pub penalty: Penalty,
    /// σ, in units of the scaled response. Without it, what SCAD selects would depend on the response's units.
    pub unit: f64,
    /// Columns whose effect on the median is beyond doubt. The first reweighted step leaves them free.
    ///
    /// In a tail, a rare variant that moves its carriers inwards has a small score however large its effect, so the
    /// lasso start would never find it.
    pub evident: Vec<usize>,
}

impl Shape {
    /// Takes σ from a generous pilot fit of the median. `null_entries` is that of the main fit.
    pub fn from_pilot(study: &Study, penalty: Penalty, null_entries: f64, seed: u64) -> Result<Self> {
        const PILOT_GENEROSITY: f64 = 5.0;
        /// Chance makes a column evident this much less often than it lets one enter the main fit.
        const EVIDENT_SHARE: f64 = 0.05;
        if penalty == Penalty::Lasso || study.penalised() == 0 {
            return Ok(Self { penalty, unit: 1.0, evident: Vec::new() });
        }
        let alpha = pivotal_alpha(study, 0.5, PILOT_GENEROSITY * null_entries, seed)?;
        study.monitor.begin("Estimating the noise", STEPS + 1);
        let mut solver = Solver::new(study, study.target(0.5));
        let mut shares = Vec::new();
        for step in 0.. {
            let solution = solver.solve(alpha, &shares)?;
            let noise = residual_scale(study, &solution);
            let pilot = Self { penalty: Penalty::Scad, unit: noise, evident: Vec::new() };
            let last_shares = std::mem::replace(&mut shares, pilot.shares(study, &solution, alpha, &[]));
            study.monitor.step()?;
            if step == STEPS || last_shares == shares {
                let z = |entries: f64| -normal_quantile(0.5 * entries / study.penalised() as f64);
                let level = alpha * z(EVIDENT_SHARE * null_entries) / z(PILOT_GENEROSITY * null_entries);
                let mut evident = evident_columns(study, &solution, level);
                // The pilot's chance picks prop each other up, so the test is repeated without those that fail it.
                let mut tested = solution.terms.len();
                while (1..tested).contains(&evident.len()) {
                    tested = evident.len();
                    let refit = solver.solve(level, &Vec::from_iter(evident.iter().map(|&column| (column, 0.0))))?;
                    let passed = evident_columns(study, &refit, level);
                    evident.retain(|column| passed.contains(column));
                }
                return Ok(Self { penalty, unit: 0.5 * noise, evident });
            }
        }
        unreachable!("the loop returns by its last step")
    }

    /// The same penalty, with the lasso as its only start.
    pub fn plain(&self) -> Self {
        Self { evident: Vec::new(), ..*self }
    }

    /// The columns that bear less than the full penalty after `solution`, with their shares, by ascending column.
    fn shares(&self, study: &Study, solution: &Solution, alpha: f64, free: &[usize]) -> Vec<(usize, f64)> {
        let share = |&(column, value): &(usize, f64)| {
            let level = alpha * study.factors[column] * self.unit;
            (column, if level > 0.0 { self.penalty.weight(value.abs() / level) } else { 1.0 })
        };
        let mut shares: Vec<_> = free.iter().map(|&column| (column, 0.0)).collect();
        shares.extend(solution.terms.iter().map(share).filter(|(_, share)| *share < 1.0));
        shares.sort_by_key(|(column, _)| *column);
        shares.dedup_by_key(|(column, _)| *column);
        shares
    }
}

/// The columns of a fit of the median whose sign test, with their own effect taken out, passes `level`.
fn evident_columns(study: &Study, solution: &Solution, level: f64) -> Vec<usize> {
    let rows = study.response.len();
    let is_evident = |&&(column, effect): &&(usize, f64)| {
        let values = &study.design.gather(&[column])[0];
        let mut residuals: Vec<f64> =
            (0..rows).map(|i| study.response[i] - solution.fitted[i] + effect * values[i]).collect();
        let centre = median(&mut residuals.clone());
        for (residual, weight) in residuals.iter_mut().zip(&study.weights) {
            *residual = if (*residual - centre).abs() < INTERPOLATED {
                0.0
            } else {
                0.5 * weight * (*residual - centre).signum()
            };
        }
        dot(values, &residuals).abs() > level * rows as f64 * study.factors[column]
    };
    solution.terms.par_iter().filter(is_evident).map(|(column, _)| *column).collect()
}

/// The spread of the residuals that the fit does not interpolate.
fn residual_scale(study: &Study, solution: &Solution) -> f64 {
    let residuals: Vec<f64> = study.response.iter().zip(&solution.fitted).map(|(y, fit)| y - fit).collect();
    let free: Vec<f64> = residuals.iter().copied().filter(|residual| residual.abs() > INTERPOLATED).collect();
    let mad = if free.is_empty() { 0.0 } else { MAD_TO_SD * median(&mut absolute_deviations(&free)) };
    if mad > INTERPOLATED { mad } else { robust_scale(&residuals).max(INTERPOLATED) }
}

/// Fits one target at one penalty level after another, each from the last.
pub struct Fitter<'a> {
    study: &'a Study<'a>,
    shape: &'a Shape,
    /// The lasso and the reweighted fits drift apart, so each keeps its own state.
    lasso: Solver<'a>,
    reweighted: Option<Solver<'a>>,
}

impl<'a> Fitter<'a> {
    pub fn new(study: &'a Study<'a>, shape: &'a Shape, target: Arc<Target>) -> Self {
        Self { study, shape, lasso: Solver::new(study, target), reweighted: None }
    }

    pub fn problem(&self) -> &Subproblem {
        self.lasso.problem()
    }

    pub fn retarget(&mut self, target: Arc<Target>) {
        self.reweighted.iter_mut().for_each(|solver| solver.retarget(target.clone()));
        self.lasso.retarget(target);
    }

    /// The fit at `alpha`, in which the `free` columns bear no penalty.
    pub fn fit(&mut self, alpha: f64, free: &[usize]) -> Result<Solution> {
        let mut shares: Vec<_> = free.iter().map(|&column| (column, 0.0)).collect();
        shares.sort_by_key(|(column, _)| *column);
        let mut solution = self.lasso.solve(alpha, &shares)?;
        for step in 0..STEPS {
            let evident = if step == 0 { self.shape.evident.as_slice() } else { &[] };
            let next = self.shape.shares(self.study, &solution, alpha, &[free, evident].concat());
            let same = |(new, old): (&(usize, f64), &(usize, f64))| new.0 == old.0 && (new.1 - old.1).abs() < 1e-6;
            if next.len() == shares.len() && next.iter().zip(&shares).all(same) {
                break;
            }
            shares = next;
            solution = self.reweighted.get_or_insert_with(|| self.lasso.clone()).solve(alpha, &shares)?;
        }
        Ok(solution)
    }
}

/// The fits at each of `alphas`, which descend. With `relative`, they are shares of the least that selects nothing.
pub fn path(
    study: &Study,
    quantile: f64,
    penalty: Penalty,
    alphas: &[f64],
    relative: bool,
) -> Result<Vec<(f64, Coefficients)>> {
    let shape = Shape::from_pilot(study, penalty, default_null_entries(study), 0)?.plain();
    let mut fitter = Fitter::new(study, &shape, study.target(quantile));
    let unit = if relative { fitter.lasso.emptying_alpha()? } else { 1.0 };
    study.monitor.begin("Following the path", alphas.len());
    let fit = |alpha: &f64| {
        let solution = fitter.fit(unit * alpha, &[])?;
        study.monitor.step()?;
        Ok((unit * alpha, study.in_user_units(&solution)))
    };
    alphas.iter().map(fit).collect()
}
