//! Which rows are near enough to the fit to enter the tableau.

use super::reshape::rows_among;
use super::{Place, Simplex};
use crate::numeric::stats::quantile;
use crate::quantile::subproblem::Subproblem;

/// The near rows number at least this, plus one for each column, or so many for each row that crossed last time.
const LEAST_NEAR: usize = 200;
const NEAR_PER_CROSSING: usize = 6;
/// Past this share, keeping all rows is cheaper than checking on the rest.
const MOST_NEAR_SHARE: f64 = 0.7;

impl Simplex {
    /// Puts the rows nearest the fit into the dictionary. Returns how far the fit may move before others matter.
    pub(super) fn choose_near_rows(&mut self, problem: &Subproblem) -> f64 {
        const SAMPLE: usize = 4096;
        let (weights, count) = (&problem.target.weights, self.residuals.len());
        let per_column = 1.0 / problem.columns.len() as f64;
        let squared_distance = |row: usize| {
            let design_row = if row < problem.rows { row } else { row % problem.rows };
            self.residuals[row].powi(2) / (per_column * self.leverages[design_row].max(1.0))
        };
        let free = |row: &usize| weights[*row] > 0.0 && self.places[*row] != Place::Interpolated;
        let stride = count.div_ceil(SAMPLE);
        let mut sample: Vec<f64> = (0..count).step_by(stride).filter(free).map(squared_distance).collect();
        self.near = self.near.max(LEAST_NEAR + problem.columns.len()).min(count);
        let share = self.near as f64 / (stride * sample.len()) as f64;
        let limit = if share < MOST_NEAR_SHARE { quantile(&mut sample, share) } else { f64::INFINITY };
        // Rows already in stay a little longer, as taking one in costs as much as many pivots of it.
        let wanted = |row: usize| weights[row] > 0.0 && squared_distance(row) <= 1.5 * limit;
        let is_new =
            |&row: &usize| self.places[row] == Place::Far && squared_distance(row) <= limit && weights[row] > 0.0;
        let new: Vec<usize> = (0..count).filter(is_new).collect();
        let gone: Vec<usize> =
            rows_among(&self.dictionary.basics).map(|(_, row)| row).filter(|&row| !wanted(row)).collect();
        gone.iter().for_each(|&row| self.places[row] = Place::Far);
        new.iter().for_each(|&row| self.places[row] = Place::Near);
        self.dictionary.replace_rows(problem, |row| self.places[row] == Place::Near, &new);
        self.write_basics(problem);
        limit.sqrt()
    }

    /// Expects the next solve to move the fit about as far as this one, which began with rows on `start_sides`.
    pub(super) fn plan_near_rows(&mut self, start_sides: &[f64]) {
        let crossed = start_sides.iter().zip(&self.row_sides).filter(|(before, after)| before != after).count();
        self.near = (self.near / 2).max(NEAR_PER_CROSSING * crossed);
    }
}
