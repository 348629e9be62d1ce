//! Which rows are near enough to the fit to enter the tableau.

use super::dictionary::{Cost, Outcome, Term};
use super::reshape::{coefficients_among, rows_among};
use super::{Place, Simplex};
use crate::error::Result;
use crate::numeric::simd::{larger, vectorized};
use crate::numeric::stats::quantile;
use crate::quantile::settings::{LEAST_NEAR, MOST_IDLE_ROWS, MOST_NEAR_SHARE, NEAR_PER_CROSSING};
use crate::quantile::solver::subproblem::Subproblem;
use crate::runtime::Monitor;

impl Simplex {
    /// One run of pivots. Returns whether it needed more rows, which the next will have, and the number of pivots.
    pub(super) fn pivot_on_near_rows(&mut self, problem: &Subproblem, monitor: &Monitor) -> Result<(bool, usize)> {
        let (radius, is_sparse) = (self.choose_near_rows(problem), problem.is_sparse());
        let (mut overrun, mut all_pivots, mut is_clear) = (false, 0, false);
        loop {
            let (outcome, pivots) = self.dictionary.descend(problem.rows, radius, is_clear, monitor)?;
            all_pivots += pivots;
            let Outcome::Overrun { edge, length } = outcome else { break };
            // A sparse column moves a few rows far, so the mean distance says little and the rows are looked at.
            let ahead = is_sparse.then(|| self.rows_ahead(problem, edge, length));
            is_clear = length.is_finite() && ahead.as_ref().is_some_and(Vec::is_empty);
            overrun |= !is_clear;
            match ahead {
                _ if is_clear => {}
                Some(rows) if self.keep_near(problem, &rows) => {
                    self.dictionary.edge_costs[edge] = Cost { above: f64::INFINITY, below: f64::INFINITY };
                }
                _ => {
                    self.near *= 2;
                    break;
                }
            }
        }
        self.dictionary.tableau.flush();
        Ok((overrun, all_pivots))
    }

    /// Follows a run in which far rows changed side. If they are few, their `former_sides` show which to keep near.
    pub(super) fn widen(&mut self, problem: &Subproblem, former_sides: Option<Vec<f64>>) {
        let pairs = former_sides.iter().flatten().zip(&self.row_sides).enumerate();
        let crossed = Vec::from_iter(pairs.filter(|(_, (before, after))| before != after).map(|(row, _)| row));
        if !self.keep_near(problem, &crossed) {
            self.near += self.near / 4;
        }
    }

    /// Puts `rows` in every later tableau, unless there are none or too many to be exceptions.
    fn keep_near(&mut self, problem: &Subproblem, rows: &[usize]) -> bool {
        let are_few = (1..self.near / 2).contains(&rows.len());
        rows.iter().filter(|_| are_few).for_each(|row| self.leverages[row % problem.rows] = f64::INFINITY);
        are_few
    }

    /// The far rows that a step of up to `length` along `edge` would meet while it lowers the cost, and the next.
    fn rows_ahead(&self, problem: &Subproblem, edge: usize, length: f64) -> Vec<usize> {
        let dictionary = &self.dictionary;
        let direction = dictionary.duals[edge].signum();
        let (mut column, mut change) = (vec![0.0; dictionary.basics.len()], vec![0.0; problem.columns.len()]);
        dictionary.tableau.read_column(edge, &mut column);
        coefficients_among(&dictionary.basics).for_each(|(basic, slot)| change[slot] = direction * column[basic]);
        if let Term::Coefficient(slot) = dictionary.edges[edge] {
            change[slot] = direction;
        }
        let (speeds, weights) = (problem.fitted(&change), &problem.target.weights);
        let rows = speeds.iter().cycle().zip(&self.row_sides).enumerate();
        let approaching = rows.filter(|&(row, (speed, side))| {
            speed * side > 1e-9 && self.places[row] == Place::Far && weights[row] > 0.0
        });
        let distances = approaching.map(|(row, (speed, _))| (self.residuals[row] / speed, row));
        let mut ahead = Vec::from_iter(distances.filter(|&(distance, _)| distance < length));
        ahead.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let mut descent = direction * (dictionary.duals[edge] - dictionary.edge_costs[edge].slope(direction));
        let met = ahead.iter().take_while(|&&(_, row)| {
            let before = descent;
            descent -= weights[row] * speeds[row % problem.rows].abs();
            before > 0.0
        });
        let count = met.count() + 1;
        ahead.into_iter().take(count).map(|(_, row)| row).collect()
    }

    /// Puts the rows nearest the fit into the dictionary. Returns how far the fit may move before others matter.
    fn choose_near_rows(&mut self, problem: &Subproblem) -> f64 {
        const SAMPLE: usize = 4096;
        let (weights, count) = (&problem.target.weights, self.residuals.len());
        let per_column = 1.0 / problem.columns.len() as f64;
        let squared_distance = |row: usize| {
            let matrix_row = if row < problem.rows { row } else { row % problem.rows };
            self.residuals[row].powi(2) / (per_column * self.leverages[matrix_row].max(1.0))
        };
        let free = |row: &usize| weights[*row] > 0.0 && self.places[*row] != Place::Interpolated;
        let stride = count.div_ceil(SAMPLE);
        let mut sample: Vec<f64> = (0..count).step_by(stride).filter(free).map(squared_distance).collect();
        self.near = self.near.max(LEAST_NEAR + problem.columns.len()).min(count);
        let share = self.near as f64 / (stride * sample.len()) as f64;
        let limit = if share < MOST_NEAR_SHARE { quantile(&mut sample, share) } else { f64::INFINITY };
        // Rows already in stay a little longer, as taking one in costs as much as many pivots of it.
        let wanted = |row: usize| weights[row] > 0.0 && squared_distance(row) <= 1.5 * limit;
        let mut new = self.rows_within(per_column * limit);
        new.retain(|&row| self.places[row] == Place::Far && weights[row] > 0.0);
        let gone: Vec<usize> =
            rows_among(&self.dictionary.basics).map(|(_, row)| row).filter(|&row| !wanted(row)).collect();
        gone.iter().for_each(|&row| self.places[row] = Place::Far);
        new.iter().for_each(|&row| self.places[row] = Place::Near);
        self.dictionary.replace_rows(problem, |row| self.places[row] == Place::Near, &new);
        self.write_basics(problem);
        limit.sqrt()
    }

    /// The rows whose squared residual is at most `limit` times their leverage.
    fn rows_within(&self, limit: f64) -> Vec<usize> {
        let mut rows = Vec::new();
        for (copy, residuals) in self.residuals.chunks(self.leverages.len()).enumerate() {
            for (number, (residuals, leverages)) in residuals.chunks(64).zip(self.leverages.chunks(64)).enumerate() {
                let mut marks = vectorized(
                    #[inline(always)]
                    || {
                        let cells = residuals.iter().zip(leverages).enumerate();
                        cells.fold(0, |marks, (at, (residual, &leverage))| {
                            marks | u64::from(residual * residual / larger(leverage, 1.0) <= limit) << at
                        })
                    },
                );
                while marks != 0 {
                    rows.push(copy * self.leverages.len() + 64 * number + marks.trailing_zeros() as usize);
                    marks &= marks - 1;
                }
            }
        }
        rows
    }

    /// Frees the memory of a long tableau.
    pub fn shed_rows(&mut self, problem: &Subproblem) {
        if self.dictionary.basics.len() > MOST_IDLE_ROWS {
            rows_among(&self.dictionary.basics).for_each(|(_, row)| self.places[row] = Place::Far);
            self.dictionary.replace_rows(problem, |_| false, &[]);
            self.dictionary.tableau.shrink();
        }
    }

    /// Expects the next solve to move the fit about as far as this one, which began with rows on `start_sides`.
    pub(super) fn plan_near_rows(&mut self, start_sides: &[f64]) {
        let crossed = start_sides.iter().zip(&self.row_sides).filter(|(before, after)| before != after).count();
        self.near = (self.near / 2).max(NEAR_PER_CROSSING * crossed);
    }
}
