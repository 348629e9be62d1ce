//! Weighted lasso quantile regression on a whole matrix: solve on a few columns, look for others that would
//! lower the objective, and repeat.

mod descent;
mod narrow;
mod simplex;
mod subproblem;
mod trend;
mod values;

use std::collections::HashMap;
use std::sync::Arc;

use simplex::Simplex;
pub use subproblem::{INTERCEPT, Subproblem, Target};
use trend::Trend;
pub use values::{SharedValues, Values, combination};

use super::settings::*;
use super::standardised::Standardised;
use crate::error::{Error, Result};
use crate::matrix::Estimate;
use crate::numeric::simd::sum;
use crate::runtime::Monitor;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Algorithm {
    /// The simplex method, which coordinate descent gives a start if there are many columns.
    Exact,
    /// Huber coordinate descent. If it stalls, as it does on fits that nearly interpolate, the simplex takes over.
    Descent,
    /// The simplex while columns are few, and then the descent. It serves fits that are only compared.
    Quickest,
}

/// A fit to the standardised columns and the scaled response.
#[derive(Clone, Debug)]
pub struct Solution {
    pub alpha: f64,
    pub intercept: f64,
    /// The nonzero coefficients, by ascending column.
    pub terms: Vec<(usize, f64)>,
    pub fitted: Vec<f64>,
    /// The duality gap as a share of the objective.
    pub gap: f64,
}

/// The penalty on each column: a common level times the data's factor, and a share of that for a few columns.
struct Penalties<'a> {
    level: f64,
    factors: &'a [f64],
    shares: HashMap<usize, f64>,
}

impl Penalties<'_> {
    fn of(&self, column: usize) -> f64 {
        match column {
            INTERCEPT => 0.0,
            _ => self.level * self.factors[column] * self.shares.get(&column).unwrap_or(&1.0),
        }
    }
}

/// The fitted values of an intercept and a few `columns`, without a penalty.
pub fn fit_freely(
    target: &Arc<Target>,
    columns: impl Iterator<Item = Arc<Values>>,
    monitor: &Monitor,
) -> Result<Vec<f64>> {
    let (mut problem, mut simplex) = (Subproblem::new(target.response.len(), target.clone()), Simplex::new());
    columns.enumerate().for_each(|(index, values)| problem.add(index, values, 0.0));
    simplex.solve(&mut problem, monitor)?;
    Ok(simplex.finish(&problem).fitted)
}

/// It keeps its state, so each solve starts from the last, and a clone starts from there too.
#[derive(Clone)]
pub struct Solver<'a> {
    data: &'a Standardised<'a>,
    problem: Subproblem,
    pub algorithm: Algorithm,
    /// None while the descent, which has no state of its own, is at work.
    simplex: Option<Simplex>,
    /// Whether the descent has proved slow on these columns.
    descent_stalls: bool,
    trend: Trend,
    /// Of the last solve.
    level: f64,
    /// The pivots for each effect that the last new level took: from the vertex before it, and after a descent.
    warm_pivots: f64,
    restarted_pivots: f64,
    is_working: Vec<bool>,
    /// None if it would be too long to save any time.
    shortlist: Option<Vec<usize>>,
}

impl<'a> Solver<'a> {
    pub fn new(data: &'a Standardised<'a>, target: Arc<Target>) -> Self {
        let simplex = (data.algorithm != Algorithm::Descent).then(Simplex::new);
        let (problem, is_working) = (Subproblem::new(data.matrix.rows(), target), vec![false; data.factors.len()]);
        Self {
            data,
            problem,
            algorithm: data.algorithm,
            simplex,
            descent_stalls: false,
            trend: Trend::default(),
            level: f64::INFINITY,
            warm_pivots: 0.0,
            restarted_pivots: RESTART_PIVOTS,
            is_working,
            shortlist: Some(Vec::new()),
        }
    }

    pub fn problem(&self) -> &Subproblem {
        &self.problem
    }

    /// Turns to a target that has the rows of the last one, and perhaps more.
    pub fn retarget(&mut self, target: Arc<Target>) {
        self.problem.duals.resize(target.weights.len(), 0.0);
        self.problem.target = target;
    }

    /// Minimises the mean loss plus `alpha` times the weighted norm, in which some columns bear only their `shares`.
    pub fn solve(&mut self, alpha: f64, shares: &[(usize, f64)]) -> Result<Solution> {
        let level = alpha * sum(&self.problem.target.weights);
        let penalties = Penalties { level, factors: &self.data.factors, shares: shares.iter().copied().collect() };
        if self.simplex.is_none() && self.algorithm == Algorithm::Quickest {
            self.trend.extend(&mut self.problem, level);
        }
        self.problem.columns.iter_mut().for_each(|column| column.penalty = penalties.of(column.index));
        self.dismiss(&penalties);
        self.admit_required(&penalties, shares);
        let mut candidates = self.candidates(&penalties, false)?;
        // Many columns that have far to go get near by descent. Sparse ones cost it so little that they always do.
        let mut moved_far = self.problem.is_sparse() && self.problem.rows > THINNING * self.problem.columns.len()
            || self.problem.size() == 0;
        let is_new_level = std::mem::replace(&mut self.level, level) != level;
        moved_far |= is_new_level && self.warm_pivots > self.restarted_pivots;
        self.simplex.iter_mut().for_each(|simplex| simplex.pivots = 0);
        let mut finishing = false;
        loop {
            let entering = self.violations(&candidates, &penalties);
            moved_far |= 2 * entering > self.problem.size();
            if self.suits_descent() && !finishing && (moved_far || self.algorithm == Algorithm::Quickest) {
                self.simplex = None;
            }
            moved_far = false;
            self.admit(candidates, &penalties);
            let stalled = match &mut self.simplex {
                Some(simplex) => simplex.solve(&mut self.problem, self.data.monitor).map(|()| false)?,
                None if self.algorithm == Algorithm::Descent => {
                    let stalled = !descent::solve(&mut self.problem, self.data.monitor)?;
                    self.algorithm = if stalled { Algorithm::Exact } else { Algorithm::Descent };
                    stalled
                }
                None => !descent::approach(&mut self.problem, self.data.monitor)?,
            };
            let is_rough = self.simplex.is_none() && self.algorithm != Algorithm::Descent;
            let tolerated = if is_rough { SETTLED_SHARE * self.problem.size() as f64 } else { 0.0 };
            let shortlisted = self.shortlist.is_some();
            candidates = self.candidates(&penalties, false)?;
            if shortlisted && self.violations(&candidates, &penalties) as f64 <= tolerated {
                candidates = self.candidates(&penalties, true)?;
            }
            if self.violations(&candidates, &penalties) as f64 > tolerated && !(is_rough && stalled) {
                continue;
            }
            if is_rough && (stalled || self.algorithm == Algorithm::Exact) {
                self.descent_stalls = stalled && !self.problem.is_sparse();
                descent::polish(&mut self.problem, self.data.monitor)?;
                (self.simplex, finishing) = (Some(Simplex::new()), true);
                candidates = self.candidates(&penalties, false)?;
                self.dismiss(&penalties);
                continue;
            }
            let certified = match &self.simplex {
                Some(simplex) => simplex.finish(&self.problem),
                None if is_rough => self.problem.uncertified(),
                None => self.problem.certify(self.problem.coefficients()),
            };
            if certified.gap > EXACT_GAP && self.simplex.as_mut().is_some_and(Simplex::refine) {
                continue;
            }
            if !certified.gap.is_finite() || !certified.coefficients.iter().all(|value| value.is_finite()) {
                return Err(Error::Numerical("the coefficients overflowed; rescale the data".into()));
            }
            if is_new_level && self.suits_descent() {
                self.note_pivots(finishing);
            }
            if let (Some(simplex), Algorithm::Quickest) = (&mut self.simplex, self.algorithm) {
                simplex.shed_rows(&self.problem);
            }
            let indices = self.problem.columns.iter().map(|column| column.index);
            let terms = indices.zip(certified.coefficients.iter().copied()).skip(1);
            let mut terms: Vec<_> = terms.filter(|(_, coefficient)| *coefficient != 0.0).collect();
            terms.sort_unstable_by_key(|(column, _)| *column);
            let offsets = self.problem.columns.iter().zip(&certified.coefficients);
            return Ok(Solution {
                alpha,
                intercept: certified.coefficients[0] - offsets.map(|(column, b)| b * column.values.offset).sum::<f64>(),
                terms,
                fitted: certified.fitted,
                gap: certified.gap,
            });
        }
    }

    /// After a fit without a penalty: the gradients at the exact optimum that holds some `slots` at zero.
    pub fn gradients_without(mut self, slots: &[usize]) -> Result<Vec<f64>> {
        // No gradient comes near this.
        let prohibitive = (self.problem.rows as f64).sqrt() * sum(&self.problem.target.weights);
        slots.iter().for_each(|&slot| self.problem.columns[slot].penalty = prohibitive);
        self.simplex.get_or_insert_with(Simplex::new).solve(&mut self.problem, self.data.monitor)?;
        Ok(self.problem.columns.iter().map(|column| column.gradient).collect())
    }

    /// The least level at which no penalised column enters.
    pub fn emptying_alpha(&mut self) -> Result<f64> {
        let Standardised { matrix, factors, monitor, .. } = self.data;
        // No gradient of a standardised column exceeds the sum of the weights, times a little if they are unequal.
        let least_factor = factors.iter().copied().filter(|&factor| factor > 0.0).fold(f64::MAX, f64::min);
        self.solve((matrix.rows() as f64).sqrt() / least_factor, &[])?;
        let duals = self.problem.folded_duals();
        let bounds = matrix.sweep(&duals, None, monitor, |column, Estimate { value, error }| {
            let factor = factors[column];
            (factor > 0.0 && factor.is_finite())
                .then(|| (column, (value.abs() - error) / factor, (value.abs() + error) / factor))
        })?;
        let reached = bounds.iter().fold(0f64, |most, bound| most.max(bound.1));
        let contenders: Vec<usize> = bounds.iter().filter(|bound| bound.2 >= reached).map(|bound| bound.0).collect();
        let gradients = matrix.products(&contenders, &duals, monitor)?;
        let most = contenders
            .iter()
            .zip(gradients)
            .fold(0f64, |most, (&column, gradient)| most.max(gradient.abs() / factors[column]));
        Ok(most * (1.0 + 1e-8) / sum(&self.problem.target.weights))
    }

    /// The outside columns that are near their penalty or past it, with their gradients, exact if a gap rests on them.
    fn candidates(&mut self, penalties: &Penalties, all: bool) -> Result<Vec<(usize, f64)>> {
        let Standardised { matrix, factors, monitor, usable, .. } = self.data;
        let admit = self.admission();
        if self.problem.columns.len() > *usable {
            return Ok(Vec::new());
        }
        let duals = self.problem.folded_duals();
        let is_exact = self.simplex.is_some() || self.algorithm == Algorithm::Descent;
        let shortlist = self.shortlist.as_deref().filter(|_| !all);
        let is_outside = |&column: &usize| !self.is_working[column];
        let subset = match shortlist {
            Some(columns) => Some(Vec::from_iter(columns.iter().copied().filter(is_outside))),
            // Among very many columns, leaving out the working ones would cost more than it saves.
            None => (factors.len() < 16 * self.problem.columns.len())
                .then(|| (0..factors.len()).filter(is_outside).collect()),
        };
        let listed = matrix.sweep(&duals, subset.as_deref(), monitor, |column, gradient| {
            let (size, penalty) = (gradient.value.abs(), penalties.level * factors[column]);
            let doubtful = size + if is_exact { gradient.error } else { 0.0 } >= admit * penalty;
            ((doubtful || size >= SHORTLIST * penalty) && factors[column].is_finite() && is_outside(&column))
                .then_some((column, doubtful.then_some(size)))
        })?;
        if shortlist.is_none() {
            let working = self.problem.columns[1..].iter().map(|column| column.index);
            self.shortlist = (3 * listed.len() < factors.len() - working.len())
                .then(|| listed.iter().map(|(column, _)| *column).chain(working).collect());
        }
        let (doubtful, estimates): (Vec<_>, Vec<_>) = listed.iter().filter_map(|&(at, size)| Some((at, size?))).unzip();
        let gradients = if is_exact { matrix.products(&doubtful, &duals, monitor)? } else { estimates };
        let near = |(column, gradient): &(usize, f64)| gradient.abs() > admit * penalties.level * factors[*column];
        Ok(doubtful.into_iter().zip(gradients).filter(near).collect())
    }

    fn note_pivots(&mut self, after_descent: bool) {
        let Some(simplex) = &self.simplex else { return };
        let pivots = simplex.pivots as f64 / self.problem.size().max(1) as f64;
        match after_descent {
            true => self.restarted_pivots = pivots + DESCENT_PIVOTS,
            false => self.warm_pivots = pivots,
        }
    }

    fn admission(&self) -> f64 {
        if self.simplex.is_some() { ADMIT_TO_SIMPLEX } else { ADMIT_TO_DESCENT }
    }

    fn suits_descent(&self) -> bool {
        let effects = self.problem.columns.iter().filter(|column| column.coefficient != 0.0 || column.penalty == 0.0);
        let least = if self.problem.is_sparse() { DESCENT_SPARSE_EFFECTS } else { descent_effects(self.problem.rows) };
        !self.descent_stalls && effects.count() >= least
    }

    fn violations(&self, candidates: &[(usize, f64)], penalties: &Penalties) -> usize {
        let noise = self.problem.gradient_noise();
        candidates.iter().filter(|&&(column, gradient)| gradient.abs() > penalties.of(column) + noise).count()
    }

    /// Takes in the most promising candidates. Too many at once would widen the tableau for nothing.
    fn admit(&mut self, mut candidates: Vec<(usize, f64)>, penalties: &Penalties) {
        // Single precision makes gradients that differ by rounding alone a tie, which the column's number breaks.
        let slack = |&(column, gradient): &(usize, f64)| (penalties.of(column) - gradient.abs()) as f32;
        candidates.sort_by(|a, b| slack(a).total_cmp(&slack(b)));
        let active = self.problem.size();
        if self.algorithm != Algorithm::Descent {
            candidates.truncate(16 + if self.simplex.is_some() { active / 3 } else { active });
        }
        if self.problem.columns.len() > 2 * active + 64 {
            self.dismiss(penalties);
        }
        self.add(&candidates.iter().map(|(column, _)| *column).collect::<Vec<_>>(), penalties)
    }

    /// Takes in the columns with a share of their own, which sweeps would misjudge, and those without a penalty.
    fn admit_required(&mut self, penalties: &Penalties, shares: &[(usize, f64)]) {
        let mut required: Vec<usize> = shares.iter().map(|(column, _)| *column).collect();
        if penalties.level == 0.0 && self.data.usable < self.problem.rows {
            required.extend(0..penalties.factors.len());
        }
        required.extend(&self.data.unpenalised);
        required.retain(|&column| !self.is_working[column] && penalties.factors[column].is_finite());
        required.sort_unstable();
        required.dedup();
        self.add(&required, penalties)
    }

    fn add(&mut self, columns: &[usize], penalties: &Penalties) {
        if columns.is_empty() {
            return;
        }
        let first = self.problem.columns.len();
        for (&column, values) in columns.iter().zip(self.data.values(columns)) {
            self.problem.add(column, values, penalties.of(column));
            self.is_working[column] = true;
        }
        self.problem.update_gradients_from(first);
    }

    /// Lets go of the idle columns that are far from entering.
    fn dismiss(&mut self, penalties: &Penalties) {
        let columns = &self.problem.columns;
        let mut kept = Vec::from_iter(columns.iter().map(|column| column.coefficient != 0.0));
        self.simplex.iter().flat_map(Simplex::active_columns).for_each(|slot| kept[slot] = true);
        for (kept, column) in kept.iter_mut().zip(columns) {
            *kept |= column.gradient.abs() >= (self.admission() - HYSTERESIS) * column.penalty
                || penalties.shares.contains_key(&column.index);
        }
        if kept.contains(&false) {
            if let Some(simplex) = &mut self.simplex {
                simplex.remove_columns(&self.problem, &kept);
            }
            let mut kept = kept.into_iter();
            self.problem.columns.retain(|column| {
                kept.next() == Some(true) || {
                    self.is_working[column.index] = false;
                    false
                }
            });
        }
    }
}
