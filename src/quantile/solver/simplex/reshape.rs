//! Bringing rows and columns of the subproblem into the dictionary, and taking them out.

use faer::linalg::solvers::Solve;
use faer::reborrow::Reborrow;
use faer::{Accum, Mat};
use rayon::prelude::*;

use super::dictionary::{Cost, Dictionary, Term};
use super::tableau::PROBES;
use crate::numeric::linalg::par_multiply;
use crate::numeric::random::{jitter, scramble};
use crate::numeric::simd::{add_combination, axpy, dot};
use crate::quantile::settings::{COEFFICIENT_SHARE, TASK_ENTRIES};
use crate::quantile::solver::subproblem::Subproblem;

/// A column's entries in the probe rows. Their squares sum to about its mean square, plus a part for the coefficient.
fn probe_entries(index: usize, values: &[f64]) -> [f64; PROBES] {
    /// More rows than this add nothing to an estimate from so few probes.
    const MOST_CHUNKS: usize = 1024;
    let (mut sums, mut count) = ([0.0; PROBES], 0);
    let stride = values.len().div_ceil(PROBES * MOST_CHUNKS);
    for (number, chunk) in values.chunks(PROBES).enumerate().step_by(stride) {
        let signs = scramble(number as u64);
        for (k, (sum, value)) in sums.iter_mut().zip(chunk).enumerate() {
            *sum += f64::from_bits(value.to_bits() ^ (signs >> k << 63));
        }
        count += chunk.len();
    }
    let own = |k: usize| jitter(index.wrapping_mul(PROBES).wrapping_add(k) as u64) * (3.0 / PROBES as f64).sqrt();
    std::array::from_fn(|k| sums[k] / (count as f64).sqrt() + COEFFICIENT_SHARE * own(k))
}

/// The entries of the subproblem's `slots` in the rows of `terms`; zero in the row of a coefficient.
fn entries(problem: &Subproblem, terms: &[Term], slots: &[usize]) -> Mat<f64> {
    let row_of = |term: &Term| if let Term::Row(row) = term { row % problem.rows } else { usize::MAX };
    let rows: Vec<usize> = terms.iter().map(row_of).collect();
    let mut matrix = Mat::zeros(terms.len(), slots.len());
    let mut targets: Vec<_> = matrix.col_iter_mut().filter_map(|column| column.try_as_col_major_mut()).collect();
    let tasks = targets.par_iter_mut().zip(slots).with_min_len(TASK_ENTRIES.div_ceil(4 * terms.len().max(1)));
    tasks.for_each_init(Vec::new, |zeros, (target, &slot)| {
        let (column, target) = (&problem.columns[slot], target.as_mut().as_slice_mut());
        column.values.expanded(problem.rows, zeros, |values| {
            target.iter_mut().zip(&rows).for_each(|(target, &row)| *target = values.get(row).copied().unwrap_or(0.0));
            if terms.first() == Some(&Term::Probe(0)) {
                target[..PROBES].copy_from_slice(&probe_entries(column.index, values));
            }
        });
    });
    matrix
}

/// The places and slots of the coefficients among `terms`.
pub fn coefficients_among(terms: &[Term]) -> impl Iterator<Item = (usize, usize)> {
    terms
        .iter()
        .enumerate()
        .filter_map(|(at, term)| if let Term::Coefficient(slot) = *term { Some((at, slot)) } else { None })
}

/// The places and numbers of the rows among `terms`.
pub fn rows_among(terms: &[Term]) -> impl Iterator<Item = (usize, usize)> {
    terms.iter().enumerate().filter_map(|(at, term)| if let Term::Row(row) = *term { Some((at, row)) } else { None })
}

/// Removes the unwanted terms by moving the last wanted ones into their places, and returns those moves.
fn compact(terms: &mut Vec<Term>, wanted: impl Fn(Term) -> bool) -> Vec<(usize, usize)> {
    let count = terms.iter().filter(|&&term| wanted(term)).count();
    let holes = (0..count).filter(|&at| !wanted(terms[at]));
    let moves: Vec<_> = (count..terms.len()).filter(|&at| wanted(terms[at])).zip(holes).collect();
    moves.iter().for_each(|&(from, to)| terms[to] = terms[from]);
    terms.truncate(count);
    moves
}

/// These leave the values, sides, costs and duals to be set afresh.
impl Dictionary {
    /// The vertex at which the `active` columns interpolate as many `rows`, or None if they cannot.
    pub fn at_vertex(problem: &Subproblem, active: &[usize], rows: &[usize]) -> Option<Self> {
        let mut is_idle = vec![true; problem.columns.len()];
        active.iter().for_each(|&slot| is_idle[slot] = false);
        let idle: Vec<usize> = (0..is_idle.len()).filter(|&slot| is_idle[slot]).collect();
        let mut dictionary = Self::new();
        dictionary
            .basics
            .extend((0..PROBES).map(Term::Probe).chain(active.iter().map(|&slot| Term::Coefficient(slot))));
        dictionary.edges.extend(rows.iter().map(|&row| Term::Row(row)));
        let factors = entries(problem, &dictionary.edges, active).partial_piv_lu();
        let idle_entries = entries(problem, &dictionary.edges, &idle);
        let mut following = Mat::from_fn(rows.len(), is_idle.len(), |i, j| match j.checked_sub(rows.len()) {
            Some(j) => -idle_entries[(i, j)],
            None => -f64::from(i == j),
        });
        factors.solve_in_place(following.as_mut());
        if !following.is_all_finite() {
            return None;
        }
        dictionary.edges.extend(idle.iter().map(|&slot| Term::Coefficient(slot)));
        dictionary.tableau.resize(dictionary.basics.len(), dictionary.edges.len());
        dictionary.tableau.matrix_mut().subrows_mut(PROBES, active.len()).copy_from(following);
        dictionary.fill_rows(problem, 0, PROBES);
        dictionary.match_lengths();
        Some(dictionary)
    }

    /// Adds, as edges, the columns of the subproblem that the dictionary does not yet have.
    pub fn add_new_columns(&mut self, problem: &Subproblem) {
        let known = self.edges.len();
        let slots: Vec<usize> = (known..problem.columns.len()).collect();
        if slots.is_empty() {
            return;
        }
        // Raising a coefficient lowers every residual; the interpolated ones are then raised back to zero.
        let (direct, restoring) = (entries(problem, &self.basics, &slots), entries(problem, &self.edges, &slots));
        self.tableau.resize(self.basics.len(), problem.columns.len());
        let (old, mut new) = self.tableau.matrix_mut().split_at_col_mut(known);
        faer::zip!(&mut new, &direct).for_each(|faer::unzip!(new, direct)| *new = -*direct);
        par_multiply(new, Accum::Add, 1.0, old.rb(), restoring.as_ref());
        self.edges.extend(slots.into_iter().map(Term::Coefficient));
        self.match_lengths();
    }

    /// Drops the edges of the columns that have no new slot, and renumbers the rest.
    pub fn renumber_columns(&mut self, new_slots: &[Option<usize>]) {
        let moves =
            compact(&mut self.edges, |term| !matches!(term, Term::Coefficient(slot) if new_slots[slot].is_none()));
        self.tableau.compact_columns(&moves, self.edges.len());
        for term in self.edges.iter_mut().chain(&mut self.basics) {
            if let Term::Coefficient(slot) = term {
                *slot = new_slots[*slot].unwrap_or(*slot);
            }
        }
        self.match_lengths();
    }

    /// Drops the basic rows that are not `wanted`, and adds the `new` ones.
    pub fn replace_rows(&mut self, problem: &Subproblem, wanted: impl Fn(usize) -> bool, new: &[usize]) {
        let moves = compact(&mut self.basics, |term| !matches!(term, Term::Row(row) if !wanted(row)));
        let kept = self.basics.len();
        self.tableau.compact_rows(&moves, kept);
        if !new.is_empty() {
            self.basics.extend(new.iter().map(|&row| Term::Row(row)));
            self.tableau.resize(self.basics.len(), self.edges.len());
            self.fill_rows(problem, kept, new.len());
        }
        self.match_lengths();
    }

    /// Works out rows of the tableau, which must be zero, from those of the coefficients.
    fn fill_rows(&mut self, problem: &Subproblem, first: usize, count: usize) {
        let terms = &self.basics[first..][..count];
        let (places, active): (Vec<_>, Vec<_>) = coefficients_among(&self.basics).unzip();
        let (edges, idle): (Vec<_>, Vec<_>) = coefficients_among(&self.edges).unzip();
        let mut following = Mat::zeros(self.edges.len(), active.len());
        for (k, &place) in places.iter().enumerate() {
            following.col_as_slice_mut(k).copy_from_slice(self.tableau.stored_row(place));
        }
        let (direct, mut rows) = (entries(problem, terms, &idle), self.tableau.matrix_mut().subrows_mut(first, count));
        for i in 0..count {
            edges.iter().enumerate().for_each(|(k, &edge)| rows[(i, edge)] = -direct[(i, k)]);
        }
        let through = entries(problem, terms, &active);
        if !problem.is_sparse() {
            return par_multiply(rows, Accum::Add, -1.0, through.as_ref(), following.transpose());
        }
        for k in 0..active.len() {
            for (i, &entry) in through.col_as_slice(k).iter().enumerate().filter(|(_, entry)| **entry != 0.0) {
                axpy(self.tableau.row_mut(first + i), -entry, following.col_as_slice(k));
            }
        }
    }

    fn match_lengths(&mut self) {
        let (basics, edges) = (self.basics.len(), self.edges.len());
        self.values.resize(basics, 0.0);
        self.sides.resize(basics, 0.0);
        self.basic_costs.resize(basics, Cost::default());
        self.duals.resize(edges, 0.0);
        self.held.resize(edges, 0.0);
        self.edge_costs.resize(edges, Cost::default());
    }

    /// Changes `coefficients` so that each interpolated row's residual changes by `shift` of it.
    pub fn shift_coefficients(&self, coefficients: &mut [f64], shift: impl Fn(usize) -> f64) {
        let mut shifts = vec![0.0; self.edges.len()];
        rows_among(&self.edges).for_each(|(edge, row)| shifts[edge] = shift(row));
        for (basic, slot) in coefficients_among(&self.basics) {
            coefficients[slot] += dot(self.tableau.stored_row(basic), &shifts);
        }
    }

    /// Adds to the duals what a slope of `imbalance` on each basic coefficient does to them.
    pub fn add_imbalances(&mut self, imbalances: &[(usize, f64)]) {
        let rows = imbalances.iter().map(|&(basic, imbalance)| (-imbalance, self.tableau.stored_row(basic)));
        add_combination(&mut self.duals, rows);
    }
}
