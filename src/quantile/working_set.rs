//! Weighted lasso quantile regression on a whole design: solve on a few columns, look for others that would
//! lower the objective, and repeat.

use std::collections::HashMap;
use std::sync::Arc;

use super::descent;
use super::simplex::Simplex;
use super::study::{Algorithm, Study};
use super::subproblem::{INTERCEPT, Subproblem, Target};
use crate::error::{Error, Result};
use crate::matrix::Estimate;
use crate::numeric::simd::{dot, sum};

/// A column joins the working set when its gradient passes this share of its charge. Idle columns cost the descent
/// little and a further round much; for the simplex it is the other way round.
const ADMIT_TO_SIMPLEX: f64 = 0.93;
const ADMIT_TO_DESCENT: f64 = 0.8;
/// It leaves again this far below that share.
const HYSTERESIS: f64 = 0.08;
/// Columns above this share at the last full sweep are looked at before the next.
const SHORTLIST: f64 = 0.65;
/// A gap above this sends the exact solver to its finer perturbation.
const EXACT_GAP: f64 = 1e-10;

/// A fit to the standardised columns and the scaled response.
#[derive(Clone, Debug)]
pub struct Solution {
    pub intercept: f64,
    /// The nonzero coefficients, by ascending column.
    pub terms: Vec<(usize, f64)>,
    pub fitted: Vec<f64>,
    /// The duality gap as a share of the objective.
    pub gap: f64,
}

/// The penalty on each column: a common level times the study's factor, and a share of that for a few columns.
struct Charges<'a> {
    level: f64,
    factors: &'a [f64],
    shares: HashMap<usize, f64>,
}

impl Charges<'_> {
    fn of(&self, column: usize) -> f64 {
        match column {
            INTERCEPT => 0.0,
            _ => self.level * self.factors[column] * self.shares.get(&column).unwrap_or(&1.0),
        }
    }
}

/// It keeps its state, so each solve starts from the last, and a clone starts from there too.
#[derive(Clone)]
pub struct Solver<'a> {
    study: &'a Study<'a>,
    problem: Subproblem,
    /// None for coordinate descent, which has no state of its own.
    simplex: Option<Simplex>,
    is_working: Vec<bool>,
    /// None if it would be too long to save any time.
    shortlist: Option<Vec<usize>>,
}

impl<'a> Solver<'a> {
    pub fn new(study: &'a Study<'a>, target: Arc<Target>) -> Self {
        let simplex = (study.algorithm == Algorithm::Exact).then(Simplex::new);
        let (problem, is_working) = (Subproblem::new(study.design.rows(), target), vec![false; study.factors.len()]);
        Self { study, problem, simplex, is_working, shortlist: Some(Vec::new()) }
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
        let charges = Charges { level, factors: &self.study.factors, shares: shares.iter().copied().collect() };
        self.problem.columns.iter_mut().for_each(|column| column.charge = charges.of(column.index));
        self.dismiss(&charges);
        self.admit_required(&charges, shares)?;
        let mut candidates = self.candidates(&charges, false)?;
        loop {
            self.admit(candidates, &charges)?;
            match &mut self.simplex {
                Some(simplex) => simplex.solve(&mut self.problem, self.study.monitor)?,
                None => descent::solve(&mut self.problem, self.study.monitor)?,
            }
            let shortlisted = self.shortlist.is_some();
            candidates = self.candidates(&charges, false)?;
            if shortlisted && !self.any_violates(&candidates, &charges) {
                candidates = self.candidates(&charges, true)?;
            }
            if self.any_violates(&candidates, &charges) {
                continue;
            }
            let certified = match &self.simplex {
                Some(simplex) => simplex.finish(&self.problem),
                None => self.problem.certify(self.problem.coefficients()),
            };
            if certified.gap > EXACT_GAP && self.simplex.as_mut().is_some_and(Simplex::refine) {
                continue;
            }
            if !certified.gap.is_finite() || !certified.coefficients.iter().all(|value| value.is_finite()) {
                return Err(Error::Numerical("the coefficients overflowed; rescale the data".into()));
            }
            let indices = self.problem.columns.iter().map(|column| column.index);
            let terms = indices.zip(certified.coefficients.iter().copied()).skip(1);
            let mut terms: Vec<_> = terms.filter(|(_, coefficient)| *coefficient != 0.0).collect();
            terms.sort_unstable_by_key(|(column, _)| *column);
            return Ok(Solution {
                intercept: certified.coefficients[0],
                terms,
                fitted: certified.fitted,
                gap: certified.gap,
            });
        }
    }

    /// The least level at which no penalised column enters.
    pub fn emptying_alpha(&mut self) -> Result<f64> {
        let Study { design, factors, monitor, .. } = self.study;
        // No gradient of a standardised column exceeds the sum of the weights, times a little if they are unequal.
        let least_factor = factors.iter().copied().filter(|&factor| factor > 0.0).fold(f64::MAX, f64::min);
        self.solve((design.rows() as f64).sqrt() / least_factor, &[])?;
        let duals = self.problem.folded_duals();
        let bounds = design.sweep(&duals, None, monitor, |column, Estimate { value, error }| {
            let factor = factors[column];
            (factor > 0.0 && factor.is_finite())
                .then(|| (column, (value.abs() - error) / factor, (value.abs() + error) / factor))
        })?;
        let reached = bounds.iter().fold(0f64, |most, bound| most.max(bound.1));
        let contenders: Vec<usize> = bounds.iter().filter(|bound| bound.2 >= reached).map(|bound| bound.0).collect();
        let gradients = design.products(&contenders, &duals, monitor)?;
        let most = contenders
            .iter()
            .zip(gradients)
            .fold(0f64, |most, (&column, gradient)| most.max(gradient.abs() / factors[column]));
        Ok(most * (1.0 + 1e-8) / sum(&self.problem.target.weights))
    }

    /// The outside columns that are near their charge or past it, with their exact gradients.
    fn candidates(&mut self, charges: &Charges, all: bool) -> Result<Vec<(usize, f64)>> {
        let Study { design, factors, monitor, usable, .. } = self.study;
        let admit = self.admission();
        if self.problem.columns.len() > *usable {
            return Ok(Vec::new());
        }
        let duals = self.problem.folded_duals();
        let subset = self.shortlist.as_deref().filter(|_| !all);
        let listed = design.sweep(&duals, subset, monitor, |column, gradient| {
            let (size, charge) = (gradient.value.abs(), charges.level * factors[column]);
            let doubtful = size + gradient.error >= admit * charge && !self.is_working[column];
            (factors[column].is_finite() && (doubtful || size >= SHORTLIST * charge)).then_some((column, doubtful))
        })?;
        if subset.is_none() {
            self.shortlist =
                (3 * listed.len() < factors.len()).then(|| listed.iter().map(|(column, _)| *column).collect());
        }
        let doubtful: Vec<usize> = listed.iter().filter(|(_, doubtful)| *doubtful).map(|(column, _)| *column).collect();
        let gradients = design.products(&doubtful, &duals, monitor)?;
        let near = |(column, gradient): &(usize, f64)| gradient.abs() > admit * charges.level * factors[*column];
        Ok(doubtful.into_iter().zip(gradients).filter(near).collect())
    }

    fn admission(&self) -> f64 {
        if self.simplex.is_some() { ADMIT_TO_SIMPLEX } else { ADMIT_TO_DESCENT }
    }

    fn any_violates(&self, candidates: &[(usize, f64)], charges: &Charges) -> bool {
        let noise = self.problem.gradient_noise();
        candidates.iter().any(|&(column, gradient)| gradient.abs() > charges.of(column) + noise)
    }

    /// Takes in the most promising candidates. Too many at once would widen the tableau for nothing.
    fn admit(&mut self, mut candidates: Vec<(usize, f64)>, charges: &Charges) -> Result<()> {
        // Single precision makes gradients that differ by rounding alone a tie, which the column's number breaks.
        let slack = |&(column, gradient): &(usize, f64)| (charges.of(column) - gradient.abs()) as f32;
        candidates.sort_by(|a, b| slack(a).total_cmp(&slack(b)));
        let active = self.problem.columns.iter().filter(|column| column.coefficient != 0.0).count();
        if self.simplex.is_some() {
            candidates.truncate(16 + active / 3);
        }
        if self.problem.columns.len() > 2 * active + 64 {
            self.dismiss(charges);
        }
        self.add(&candidates.iter().map(|(column, _)| *column).collect::<Vec<_>>(), charges)
    }

    /// Takes in the columns with a share of their own, which sweeps would misjudge, and those without a charge.
    fn admit_required(&mut self, charges: &Charges, shares: &[(usize, f64)]) -> Result<()> {
        let mut required: Vec<usize> = shares.iter().map(|(column, _)| *column).collect();
        if charges.level == 0.0 && self.study.usable < self.problem.rows {
            required.extend(0..charges.factors.len());
        }
        required.extend(&self.study.unpenalised);
        required.retain(|&column| !self.is_working[column] && charges.factors[column].is_finite());
        required.sort_unstable();
        required.dedup();
        self.add(&required, charges)
    }

    fn add(&mut self, columns: &[usize], charges: &Charges) -> Result<()> {
        if columns.is_empty() {
            return Ok(());
        }
        self.study.require_room(self.problem.columns.len() + columns.len())?;
        let duals = self.problem.folded_duals();
        for (&column, values) in columns.iter().zip(self.study.design.gather(columns)) {
            let gradient = dot(&values, &duals);
            self.problem.add(column, values, charges.of(column), gradient);
            self.is_working[column] = true;
        }
        Ok(())
    }

    /// Lets go of the idle columns that are far from entering.
    fn dismiss(&mut self, charges: &Charges) {
        let columns = &self.problem.columns;
        let mut kept = match &self.simplex {
            Some(simplex) => simplex.active_columns(columns.len()),
            None => columns.iter().map(|column| column.coefficient != 0.0).collect(),
        };
        for (kept, column) in kept.iter_mut().zip(columns) {
            *kept |= column.gradient.abs() >= (self.admission() - HYSTERESIS) * column.charge
                || charges.shares.contains_key(&column.index);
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
