//! SCAD and MCP by local linear approximation: a lasso, then lassos reweighted by the last fit.

use std::sync::Arc;

use super::settings::REWEIGHTINGS;
use super::solver::{Algorithm, Solution, Solver, Target};
use super::standardised::Standardised;
use crate::error::Result;
use crate::penalty::Penalty;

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
    /// The same penalty, with the lasso as its only start.
    pub fn plain(&self) -> Self {
        Self { evident: Vec::new(), ..*self }
    }

    /// The columns that bear less than the full penalty after `solution`, with their shares, by ascending column.
    pub fn shares(&self, data: &Standardised, solution: &Solution, alpha: f64, free: &[usize]) -> Vec<(usize, f64)> {
        let share = |&(column, value): &(usize, f64)| {
            let level = alpha * data.factors[column] * self.unit;
            (column, if level > 0.0 { self.penalty.weight(value.abs() / level) } else { 1.0 })
        };
        let mut shares: Vec<_> = free.iter().map(|&column| (column, 0.0)).collect();
        shares.extend(solution.terms.iter().map(share).filter(|(_, share)| *share < 1.0));
        shares.sort_by_key(|(column, _)| *column);
        shares.dedup_by_key(|(column, _)| *column);
        shares
    }
}

/// Fits one target at one penalty level after another, each from the last.
pub struct Fitter<'a> {
    data: &'a Standardised<'a>,
    shape: &'a Shape,
    /// The lasso and the reweighted fits drift apart, so each keeps its own state.
    pub lasso: Solver<'a>,
    reweighted: Option<Solver<'a>>,
}

impl<'a> Fitter<'a> {
    pub fn new(data: &'a Standardised<'a>, shape: &'a Shape, target: Arc<Target>) -> Self {
        Self { data, shape, lasso: Solver::new(data, target), reweighted: None }
    }

    /// Has later fits be exact, or else only near enough to compare, unless the descent was asked for.
    pub fn exact(mut self, is_exact: bool) -> Self {
        if self.data.algorithm == Algorithm::Exact {
            let algorithm = if is_exact { Algorithm::Exact } else { Algorithm::Quickest };
            self.reweighted.iter_mut().chain([&mut self.lasso]).for_each(|solver| solver.algorithm = algorithm);
        }
        self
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
        for step in 0..REWEIGHTINGS {
            let evident = if step == 0 { self.shape.evident.as_slice() } else { &[] };
            let next = self.shape.shares(self.data, &solution, alpha, &[free, evident].concat());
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
