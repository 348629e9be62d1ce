//! The exact solver of a subproblem.
//!
//! Pivots see only the rows near the fit; the others keep their side of it and so add a constant slope (after
//! Portnoy and Koenker, "The Gaussian hare and the Laplacian tortoise"). Between runs of pivots, residuals and
//! gradients are taken from the data again. That one step clears rounding errors, catches far rows that have changed
//! side, and takes up new penalties and weights.
//!
//! It can start from any coefficients: each is held at its value, as an edge with no kink, until a pivot takes it in.

mod dictionary;
mod near;
mod reshape;
mod subsample;
mod tableau;

use std::sync::Arc;

use dictionary::{Cost, Dictionary, Term};
use reshape::{coefficients_among, rows_among};

use super::subproblem::{Certified, Subproblem, Target};
use crate::error::{Error, Result};
use crate::numeric::random::jitter;
use crate::numeric::simd::vectorized;
use crate::quantile::settings::{MOST_RUNS, PERTURBATIONS, RESIDUAL_NOISE, SPARSE_RATIO};
use crate::runtime::Monitor;

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Far,
    Near,
    Interpolated,
}

#[derive(Clone)]
pub struct Simplex {
    dictionary: Dictionary,
    /// The target and perturbation that the residuals belong to.
    loaded: Option<Arc<Target>>,
    perturbation: usize,
    response: Vec<f64>,
    residuals: Vec<f64>,
    /// The side of the fit that each row is on, and the side of zero of each coefficient.
    row_sides: Vec<f64>,
    column_sides: Vec<f64>,
    places: Vec<Place>,
    /// Each matrix row's sum of squares over the columns: rows with more of it move further.
    leverages: Vec<f64>,
    /// How many rows to keep near.
    near: usize,
    /// A count of its pivots, for the caller to read and reset.
    pub pivots: usize,
}

impl Simplex {
    pub fn new() -> Self {
        let (response, residuals, row_sides, column_sides, places, leverages) = Default::default();
        let dictionary = Dictionary::new();
        Self {
            dictionary,
            loaded: None,
            perturbation: 0,
            response,
            residuals,
            row_sides,
            column_sides,
            places,
            leverages,
            near: 0,
            pivots: 0,
        }
    }

    /// The columns that are part of the vertex, and so must stay.
    pub fn active_columns(&self) -> impl Iterator<Item = usize> {
        coefficients_among(&self.dictionary.basics).map(|(_, slot)| slot)
    }

    /// Follows the removal of the columns that are not `kept`. Call it before they leave the problem.
    pub fn remove_columns(&mut self, problem: &Subproblem, kept: &[bool]) {
        let mut slots = 0..;
        let new_slots: Vec<_> = kept.iter().map(|&kept| if kept { slots.next() } else { None }).collect();
        self.dictionary.renumber_columns(&new_slots);
        for (column, _) in problem.columns[..self.column_sides.len()].iter().zip(kept).filter(|(_, kept)| !**kept) {
            column.values.add_to(&mut self.leverages, |value| -value * value);
        }
        let mut kept = kept.iter();
        self.column_sides.retain(|_| kept.next() == Some(&true));
    }

    /// Leaves the optimal coefficients, duals and gradients in `problem`.
    pub fn solve(&mut self, problem: &mut Subproblem, monitor: &Monitor) -> Result<()> {
        let cold = self.loaded.is_none();
        self.take_up_columns(problem, cold)?;
        let mut stale = self.take_up_target(problem);
        let mut subsample_near = subsample::near_rows_after(problem);
        let start_sides = if cold { Vec::new() } else { self.row_sides.clone() };
        let (mut refinements, mut pivoted, mut are_current) = (0, false, !cold);
        for _ in 0..MOST_RUNS {
            monitor.check()?;
            if let Some(near) = subsample_near.take_if(|near| cold || self.near > 2 * *near) {
                let (active, rows) = subsample::optimal_vertex(problem, monitor)?;
                self.move_to(problem, &active, &rows)?;
                coefficients_among(&self.dictionary.edges)
                    .for_each(|(_, slot)| problem.columns[slot].coefficient = 0.0);
                (self.near, stale) = (near, true);
            }
            if std::mem::take(&mut stale) {
                let sides = (pivoted && problem.is_sparse()).then(|| self.row_sides.clone());
                if self.update_residuals(problem)? && pivoted {
                    self.widen(problem, sides);
                }
                self.update_duals(problem, std::mem::replace(&mut are_current, true));
            }
            let imbalance = self.price(problem);
            if !self.dictionary.is_optimal(problem.rows) {
                let (overrun, pivots) = self.pivot_on_near_rows(problem, monitor)?;
                self.read_vertex(problem);
                (stale, pivoted, self.pivots) = (pivots > 0, true, self.pivots + pivots);
                if stale || overrun {
                    continue;
                }
            }
            // The vertex is optimal; what remains is to make the duals balance its active columns.
            refinements += 1;
            match refinements {
                _ if imbalance <= 0.1 * problem.gradient_noise() => break,
                4 => {
                    self.refactor(problem)?;
                    stale = true;
                }
                8.. => break,
                _ => self.update_duals(problem, false),
            }
        }
        if pivoted {
            self.plan_near_rows(&start_sides);
        }
        Ok(())
    }

    /// The last vertex on the true response.
    pub fn finish(&self, problem: &Subproblem) -> Certified {
        let mut coefficients = problem.coefficients();
        let shift = |row: usize| self.response[row] - problem.target.response[row] - self.residuals[row];
        self.dictionary.shift_coefficients(&mut coefficients, shift);
        // Beside a huge coefficient, rounding error can pass the size of real ones; then both are kept.
        let noise = (20.0 * residual_noise(&coefficients)).min(PERTURBATIONS[0]);
        coefficients
            .iter_mut()
            .filter(|coefficient| coefficient.abs() < noise)
            .for_each(|coefficient| *coefficient = 0.0);
        problem.certify(coefficients)
    }

    /// Turns to a finer perturbation, if there is one.
    pub fn refine(&mut self) -> bool {
        let finer = self.perturbation + 1 < PERTURBATIONS.len();
        if finer {
            self.perturbation += 1;
            self.response.clear();
        }
        finer
    }

    fn take_up_columns(&mut self, problem: &mut Subproblem, cold: bool) -> Result<()> {
        self.leverages.resize(problem.rows, 0.0);
        for column in &problem.columns[self.column_sides.len()..] {
            column.values.add_to(&mut self.leverages, |value| value * value);
        }
        self.column_sides.resize(problem.columns.len(), 1.0);
        if cold {
            self.near = 2 * problem.size();
            return self.move_to(problem, &[], &[]);
        }
        self.dictionary.add_new_columns(problem);
        Ok(())
    }

    /// Returns whether the target is new. It must keep the rows of the last one.
    fn take_up_target(&mut self, problem: &mut Subproblem) -> bool {
        let target = &problem.target;
        if !self.response.is_empty() && self.loaded.as_ref().is_some_and(|loaded| Arc::ptr_eq(loaded, target)) {
            return false;
        }
        let size = PERTURBATIONS[self.perturbation];
        // Noise on a huge value must grow with it, or rounding would erase it.
        let perturbed = |(row, value): (usize, &f64)| value + size * (1.0 + 1e-3 * value.abs()) * jitter(row as u64);
        self.response = target.response.iter().enumerate().map(perturbed).collect();
        let count = self.response.len();
        self.residuals.resize(count, 0.0);
        self.row_sides.resize(count, 1.0);
        self.places.resize(count, Place::Far);
        problem.duals.resize(count, 0.0);
        self.loaded = Some(target.clone());
        true
    }

    /// Builds the tableau anew for the vertex at which `active` columns interpolate `rows`.
    fn move_to(&mut self, problem: &mut Subproblem, active: &[usize], rows: &[usize]) -> Result<()> {
        self.dictionary = Dictionary::at_vertex(problem, active, rows)
            .ok_or_else(|| Error::Numerical("the active columns are too nearly collinear; leave some out".into()))?;
        self.places.fill(Place::Far);
        rows.iter().for_each(|&row| self.places[row] = Place::Interpolated);
        Ok(())
    }

    fn vertex(&self) -> (Vec<usize>, Vec<usize>) {
        let active = self.active_columns().collect();
        (active, rows_among(&self.dictionary.edges).map(|(_, row)| row).collect())
    }

    fn refactor(&mut self, problem: &mut Subproblem) -> Result<()> {
        let (active, rows) = self.vertex();
        self.move_to(problem, &active, &rows)
    }

    /// Makes the coefficients interpolate their rows and finds every row's side. Returns whether any changed side.
    fn update_residuals(&mut self, problem: &mut Subproblem) -> Result<bool> {
        let mut coefficients = problem.coefficients();
        for attempt in 0..5 {
            let fitted = problem.fitted(&coefficients);
            for (residuals, response) in self.residuals.chunks_mut(problem.rows).zip(self.response.chunks(problem.rows))
            {
                residuals.iter_mut().zip(response).zip(&fitted).for_each(|((residual, y), fit)| *residual = y - fit);
            }
            let noise = residual_noise(&coefficients);
            let close =
                |(_, row): (usize, usize)| self.residuals[row].abs() <= noise * (1.0 + self.response[row].abs());
            if attempt == 4 || rows_among(&self.dictionary.edges).all(close) {
                break;
            }
            if attempt == 2 {
                self.refactor(problem)?;
            }
            self.dictionary.shift_coefficients(&mut coefficients, |row| -self.residuals[row]);
        }
        let noise = 2.0 * residual_noise(&coefficients);
        problem.columns.iter_mut().zip(&coefficients).for_each(|(column, value)| column.coefficient = *value);
        update_sides(&mut self.column_sides, &coefficients, noise);
        Ok(update_sides(&mut self.row_sides, &self.residuals, noise) > 0)
    }

    /// Gives each row the slope of its cost, or its edge's dual if it is interpolated.
    ///
    /// With `are_current`, the gradients belong to the duals so far, and may follow them if few change.
    fn update_duals(&self, problem: &mut Subproblem, are_current: bool) {
        let (quantile, weights) = (problem.target.quantile, &problem.target.weights);
        let slopes = self.row_sides.iter().zip(weights).map(|(side, weight)| weight * (quantile - 0.5 + 0.5 * side));
        let before = std::mem::replace(&mut problem.duals, slopes.collect());
        rows_among(&self.dictionary.edges).for_each(|(edge, row)| problem.duals[row] = self.dictionary.duals[edge]);
        let mut changes = Vec::new();
        for (number, (new, old)) in problem.duals.chunks(16).zip(before.chunks(16)).enumerate() {
            // Most stretches are as they were, which a loop without branches shows soonest.
            if new.iter().zip(old).fold(false, |differs, (new, old)| differs | (new != old)) {
                let rows = (16 * number..).zip(new.iter().zip(old)).filter(|(_, (new, old))| new != old);
                changes.extend(rows.map(|(row, (new, old))| (row, new - old)));
            }
        }
        match are_current && SPARSE_RATIO * changes.len() < problem.rows && !problem.is_sparse() {
            true => problem.shift_gradients(&changes),
            false => problem.update_gradients(),
        }
    }

    /// Sets the edges' costs and duals from the duals. Returns the most by which an active gradient misses its penalty.
    fn price(&mut self, problem: &Subproblem) -> f64 {
        let dictionary = &mut self.dictionary;
        for (edge, &term) in dictionary.edges.iter().enumerate() {
            let held = if let Term::Coefficient(slot) = term { problem.columns[slot].coefficient } else { 0.0 };
            (dictionary.held[edge], dictionary.edge_costs[edge]) = (held, cost(problem, term).about(held));
            dictionary.duals[edge] = match term {
                Term::Row(row) => problem.duals[row],
                Term::Coefficient(slot) | Term::Probe(slot) => problem.columns[slot].gradient,
            };
        }
        let imbalance =
            |slot: usize| self.column_sides[slot] * problem.columns[slot].penalty - problem.columns[slot].gradient;
        let imbalances: Vec<_> =
            coefficients_among(&dictionary.basics).map(|(at, slot)| (at, imbalance(slot))).collect();
        dictionary.add_imbalances(&imbalances);
        imbalances.iter().fold(0.0, |most, (_, imbalance)| imbalance.abs().max(most))
    }

    fn write_basics(&mut self, problem: &Subproblem) {
        let dictionary = &mut self.dictionary;
        for (basic, &term) in dictionary.basics.iter().enumerate() {
            let (value, side) = match term {
                Term::Row(row) => (self.residuals[row], self.row_sides[row]),
                Term::Coefficient(slot) => (problem.columns[slot].coefficient, self.column_sides[slot]),
                Term::Probe(_) => (0.0, 0.0),
            };
            dictionary.basic_costs[basic] = cost(problem, term);
            (dictionary.values[basic], dictionary.sides[basic]) = (value, dictionary.basic_costs[basic].guarded(side));
        }
    }

    fn read_vertex(&mut self, problem: &mut Subproblem) {
        let Dictionary { basics, values, sides, edges, held, .. } = &self.dictionary;
        let side = |basic: usize| if sides[basic] == 0.0 { values[basic].signum() } else { sides[basic] };
        for (basic, slot) in coefficients_among(basics) {
            (problem.columns[slot].coefficient, self.column_sides[slot]) = (values[basic], side(basic));
        }
        rows_among(basics)
            .for_each(|(basic, row)| (self.places[row], self.row_sides[row]) = (Place::Near, side(basic)));
        coefficients_among(edges).for_each(|(edge, slot)| problem.columns[slot].coefficient = held[edge]);
        rows_among(edges).for_each(|(_, row)| self.places[row] = Place::Interpolated);
    }
}

fn cost(problem: &Subproblem, term: Term) -> Cost {
    let Target { quantile, weights, .. } = &*problem.target;
    match term {
        Term::Row(row) => Cost { above: weights[row] * quantile, below: weights[row] * (1.0 - quantile) },
        Term::Coefficient(slot) => Cost { above: problem.columns[slot].penalty, below: problem.columns[slot].penalty },
        Term::Probe(_) => Cost::default(),
    }
}

fn residual_noise(coefficients: &[f64]) -> f64 {
    RESIDUAL_NOISE * (1.0 + coefficients.iter().map(|coefficient| coefficient.abs()).sum::<f64>())
}

/// Turns the sides that `values` contradict by more than `noise`, and counts them.
fn update_sides(sides: &mut [f64], values: &[f64], noise: f64) -> usize {
    vectorized(
        #[inline(always)]
        || {
            let mut turned = 0;
            for (side, value) in sides.iter_mut().zip(values) {
                let wrong = *side * value < -noise;
                *side = if wrong { -*side } else { *side };
                turned += usize::from(wrong);
            }
            turned
        },
    )
}
