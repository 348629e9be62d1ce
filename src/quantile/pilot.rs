//! A generous first fit of the median, which gives SCAD and MCP the size of the noise and a better start.

use rayon::prelude::*;

use super::budget::Budget;
use super::pivotal::{NullScores, default_null_entries};
use super::reweighting::Shape;
use super::settings::{EVIDENT_SHARE, INTERPOLATED, NOISE_SHARE, PILOT_GENEROSITY, REWEIGHTINGS};
use super::solver::{Solution, Solver};
use super::standardised::Standardised;
use crate::error::Result;
use crate::numeric::simd::dot;
use crate::numeric::special::normal_quantile;
use crate::numeric::stats::{MAD_TO_SD, absolute_deviations, median, robust_scale};
use crate::penalty::Penalty;

#[derive(Clone)]
pub struct Pilot<'a> {
    data: &'a Standardised<'a>,
    penalty: Penalty,
    solver: Solver<'a>,
    /// The null columns that it lets in, and the level that does so.
    entries: f64,
    alpha: f64,
}

impl<'a> Pilot<'a> {
    pub fn new(data: &'a Standardised<'a>, penalty: Penalty) -> Result<Self> {
        let candidates = if penalty == Penalty::Lasso { Vec::new() } else { data.candidates() };
        let entries = PILOT_GENEROSITY * default_null_entries(data);
        let alpha = NullScores::simulate(data, 0.5, entries, &candidates)?.alpha(entries);
        Ok(Self { data, penalty, solver: Solver::new(data, data.target(0.5)), entries, alpha })
    }

    /// The penalty for a main fit that spends `budget`.
    pub fn shape(&mut self, budget: &Budget) -> Result<Shape> {
        let (data, penalty) = (self.data, self.penalty);
        if penalty == Penalty::Lasso || data.penalised() == 0 {
            return Ok(Shape { penalty, unit: 1.0, evident: Vec::new() });
        }
        let (mut shares, mut steps) = (budget.lowered.clone(), 0..REWEIGHTINGS);
        let (solution, noise) = loop {
            let solution = self.solver.solve(self.alpha, &shares)?;
            let scad = Shape { penalty: Penalty::Scad, unit: residual_scale(data, &solution), evident: Vec::new() };
            let next = scad.shares(data, &solution, self.alpha, &budget.lowered);
            if std::mem::replace(&mut shares, next) == shares || steps.next().is_none() {
                break (solution, scad.unit);
            }
        };
        Ok(Shape { penalty, unit: NOISE_SHARE * noise, evident: self.evident(&solution, budget)? })
    }

    fn evident(&mut self, solution: &Solution, budget: &Budget) -> Result<Vec<usize>> {
        let (data, alpha) = (self.data, self.alpha);
        let (z, own_chance) = (|chance: f64| -normal_quantile(0.5 * chance), self.entries / data.penalised() as f64);
        let level_at = |chance: f64| alpha * z((EVIDENT_SHARE * chance).min(own_chance)) / z(own_chance);
        let level = |column: usize| level_at(budget.chance_of(column));
        let mut evident = evident_columns(data, solution, level);
        // The pilot's chance picks prop each other up, so the test is repeated without those that fail it.
        let mut tested = solution.terms.len();
        while (1..tested).contains(&evident.len()) {
            tested = evident.len();
            let free = Vec::from_iter(evident.iter().map(|&column| (column, 0.0)));
            let passed = evident_columns(data, &self.solver.solve(level_at(budget.chance), &free)?, level);
            evident.retain(|column| passed.contains(column));
        }
        Ok(evident)
    }
}

/// The columns of a fit of the median whose sign test, with their own effect taken out, passes their `level`.
fn evident_columns(data: &Standardised, solution: &Solution, level: impl Fn(usize) -> f64 + Sync) -> Vec<usize> {
    let rows = data.response.len();
    let is_evident = |&&(column, effect): &&(usize, f64)| {
        let values = &data.matrix.gather(&[column])[0];
        let mut residuals: Vec<f64> =
            (0..rows).map(|i| data.response[i] - solution.fitted[i] + effect * values[i]).collect();
        let centre = median(&mut residuals.clone());
        for (residual, weight) in residuals.iter_mut().zip(&data.weights) {
            *residual = if (*residual - centre).abs() < INTERPOLATED {
                0.0
            } else {
                0.5 * weight * (*residual - centre).signum()
            };
        }
        dot(values, &residuals).abs() > level(column) * rows as f64 * data.factors[column]
    };
    solution.terms.par_iter().filter(is_evident).map(|(column, _)| *column).collect()
}

/// The spread of the residuals that the fit does not interpolate.
fn residual_scale(data: &Standardised, solution: &Solution) -> f64 {
    let residuals: Vec<f64> = data.response.iter().zip(&solution.fitted).map(|(y, fit)| y - fit).collect();
    let free: Vec<f64> = residuals.iter().copied().filter(|residual| residual.abs() > INTERPOLATED).collect();
    let mad = if free.is_empty() { 0.0 } else { MAD_TO_SD * median(&mut absolute_deviations(&free)) };
    if mad > INTERPOLATED { mad } else { robust_scale(&residuals).max(INTERPOLATED) }
}
