//! SCAD and MCP by local linear approximation: a lasso, then lassos reweighted by the last fit.

use std::collections::BTreeMap;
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
    ///
    /// Those in `lowered` have only that share of `alpha` as their level.
    pub fn shares(
        &self,
        data: &Standardised,
        solution: &Solution,
        alpha: f64,
        lowered: &[(usize, f64)],
    ) -> Vec<(usize, f64)> {
        let mut shares = BTreeMap::from_iter(lowered.iter().copied());
        for &(column, value) in &solution.terms {
            let share = shares.entry(column).or_insert(1.0);
            let level = alpha * *share * data.factors[column] * self.unit;
            *share *= if level > 0.0 { self.penalty.weight(value.abs() / level) } else { 1.0 };
        }
        shares.into_iter().filter(|(_, share)| *share < 1.0).collect()
    }
}

/// Fits one target at one penalty level after another, each from the last.
pub struct Fitter<'a> {
    data: &'a Standardised<'a>,
    shape: &'a Shape,
    /// The lasso and the reweighted fits drift apart, so each keeps its own state.
    pub lasso: Solver<'a>,
    reweighted: Option<Solver<'a>>,
    was_reweighted: bool,
}

impl<'a> Fitter<'a> {
    pub fn new(data: &'a Standardised<'a>, shape: &'a Shape, target: Arc<Target>) -> Self {
        Self { data, shape, lasso: Solver::new(data, target), reweighted: None, was_reweighted: false }
    }

    /// Has later fits be exact, or else only near enough to compare, unless the descent was asked for.
    pub fn exact(mut self, is_exact: bool) -> Self {
        if self.data.algorithm == Algorithm::Exact {
            let algorithm = if is_exact { Algorithm::Exact } else { Algorithm::Quickest };
            self.reweighted.iter_mut().chain([&mut self.lasso]).for_each(|solver| solver.algorithm = algorithm);
        }
        self
    }

    pub fn with_shape(self, shape: &'a Shape) -> Self {
        Self { shape, ..self }
    }

    pub fn retarget(&mut self, target: Arc<Target>) {
        self.reweighted.iter_mut().for_each(|solver| solver.retarget(target.clone()));
        self.lasso.retarget(target);
    }

    /// The slope of each row's loss at the last fit.
    pub fn duals(&self) -> Vec<f64> {
        self.reweighted.as_ref().filter(|_| self.was_reweighted).unwrap_or(&self.lasso).problem().folded_duals()
    }

    /// The fit at `alpha`, of which the `lowered` columns, ascending, have only a share as their level.
    pub fn fit(&mut self, alpha: f64, lowered: &[(usize, f64)]) -> Result<Solution> {
        let mut shares = lowered.to_vec();
        let mut solution = self.lasso.solve(alpha, &shares)?;
        self.was_reweighted = false;
        for step in 0..REWEIGHTINGS {
            let evident = self.shape.evident.iter().filter(|_| step == 0).map(|&column| (column, 0.0));
            let levels = Vec::from_iter(lowered.iter().copied().chain(evident));
            let next = self.shape.shares(self.data, &solution, alpha, &levels);
            let same = |(new, old): (&(usize, f64), &(usize, f64))| new.0 == old.0 && (new.1 - old.1).abs() < 1e-6;
            if next.len() == shares.len() && next.iter().zip(&shares).all(same) {
                break;
            }
            (shares, self.was_reweighted) = (next, true);
            solution = self.reweighted.get_or_insert_with(|| self.lasso.clone()).solve(alpha, &shares)?;
        }
        Ok(solution)
    }
}
