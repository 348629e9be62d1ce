//! A model with a few active candidates, fitted by damped Newton steps.

use std::ops::Range;

use faer::linalg::triangular_solve::solve_upper_triangular_in_place;
use faer::{Accum, Mat, MatMut, MatRef, Par};

use super::candidates::Candidates;
use super::cohorts::Cohorts;
use super::loss::{Evaluation, SmoothedLoss};
use super::settings::{DENSE_PRIOR_SD, MOST_NEWTON_STEPS, NEWTON_TOLERANCE};
use crate::error::Result;
use crate::numeric::gram::{weighted, weighted_gram};
use crate::numeric::linalg::{Cholesky, column, column_mut, multiply, product};
use crate::numeric::simd;
use crate::runtime::Monitor;

/// A Hessian serves again as long as each step cuts the promise to this share.
const STALE_PROGRESS: f64 = 0.05;
/// The share of the reweighted-least-squares curvature that every row keeps. Without it, a small cohort whose
/// residuals all lie outside the bandwidth has no curvature, and its step would stall the line search for all.
const CURVATURE_FLOOR: f64 = 0.01;
/// The share of a Hessian's diagonal that is added to it, so that duplicate columns survive rounding.
const JITTER: f64 = 1e-12;

#[derive(Clone)]
pub struct Model {
    /// The candidates in the model (A).
    pub active: Vec<usize>,
    /// Their columns, one after another.
    cells: Vec<f64>,
    /// θ_A.
    pub effects: Vec<f64>,
    /// The coordinates in the dense blocks.
    pub dense: Vec<f64>,
    pub residuals: Vec<f64>,
}

impl Model {
    pub fn new(design: &Candidates, dense: Vec<f64>, effects: impl IntoIterator<Item = (usize, f64)>) -> Self {
        let mut residuals = design.cohorts.response.clone();
        design.cohorts.add_fitted(&mut residuals, -1.0, &dense);
        let mut model = Self { active: Vec::new(), cells: Vec::new(), effects: Vec::new(), dense, residuals };
        effects.into_iter().for_each(|(candidate, effect)| model.add(design, candidate, effect));
        model
    }

    /// The same fit in another design of the same data.
    pub fn in_design(&self, design: &Candidates) -> Self {
        let effects = self.active.iter().copied().zip(self.effects.iter().copied());
        let mut model = Self::new(design, vec![0.0; self.dense.len()], effects);
        model.dense = design.cohorts.coordinates(&moved(&model.residuals, -1.0, &self.residuals));
        design.cohorts.add_fitted(&mut model.residuals, -1.0, &model.dense);
        model
    }

    pub fn columns(&self) -> MatRef<'_, f64> {
        MatRef::from_column_major_slice(&self.cells, self.residuals.len(), self.active.len())
    }

    pub fn add(&mut self, design: &Candidates, candidate: usize, effect: f64) {
        let values = design.column(candidate);
        simd::axpy(&mut self.residuals, -effect, &values);
        self.cells.extend(values);
        self.active.push(candidate);
        self.effects.push(effect);
    }

    pub fn without(&self, candidates: &[usize]) -> Self {
        let (mut model, rows) = (self.clone(), self.residuals.len());
        for slot in (0..self.active.len()).rev().filter(|&slot| candidates.contains(&self.active[slot])) {
            simd::axpy(&mut model.residuals, model.effects.remove(slot), &self.cells[slot * rows..][..rows]);
            model.cells.drain(slot * rows..(slot + 1) * rows);
            model.active.remove(slot);
        }
        model
    }

    /// The active candidates after a move, ascending.
    pub fn set_after(&self, drops: &[usize], additions: &[usize]) -> Vec<usize> {
        let mut set: Vec<usize> =
            self.active.iter().filter(|it| !drops.contains(it)).chain(additions).copied().collect();
        set.sort_unstable();
        set
    }

    /// The slots of the selected effects, which follow the unpenalised ones.
    pub fn selectable(&self, design: &Candidates) -> Range<usize> {
        self.active.partition_point(|&candidate| candidate < design.data.unpenalized)..self.active.len()
    }

    /// The number of selected effects in the shared block and in the specific one.
    pub fn sizes(&self, design: &Candidates) -> [usize; 2] {
        let specific = self.active.iter().map(|&candidate| design.block_of(candidate)).sum();
        [self.selectable(design).len() - specific, specific]
    }

    /// Each active effect's prior precision, if a selected one has the variance `slab`.
    pub fn precisions(&self, design: &Candidates, slab: f64) -> Vec<f64> {
        let mut precisions = vec![DENSE_PRIOR_SD.powi(-2); self.selectable(design).start];
        precisions.resize(self.active.len(), 1.0 / slab);
        precisions
    }

    /// The effect of every candidate.
    pub fn all_effects(&self, design: &Candidates) -> Vec<f64> {
        let mut effects = vec![0.0; design.candidates()];
        self.active.iter().zip(&self.effects).for_each(|(&candidate, &effect)| effects[candidate] = effect);
        effects
    }

    /// Minimises Q, the loss plus the normal priors, and returns the loss at the minimum.
    /// `precisions` are those of the active effects.
    pub fn minimise(
        &mut self,
        cohorts: &Cohorts,
        loss: &SmoothedLoss,
        precisions: &[f64],
        monitor: &Monitor,
    ) -> Result<Evaluation> {
        let precisions = [&cohorts.precisions, precisions].concat();
        let (mut point, split) = ([&self.dense[..], &self.effects].concat(), self.dense.len());
        let mut evaluation = loss.at(&self.residuals);
        let mut objective = evaluation.total + penalty(&point, &precisions);
        let (mut hessian, mut last_decrement) = (None, f64::INFINITY);
        for _ in 0..MOST_NEWTON_STEPS {
            monitor.check()?;
            let mut descent = cohorts.products(&evaluation.slopes);
            descent.extend(self.cells.chunks(cohorts.rows()).map(|values| simd::dot(values, &evaluation.slopes)));
            descent.iter_mut().zip(point.iter().zip(&precisions)).for_each(|(slot, (x, d))| *slot -= d * x);
            let solved = |hessian: &Hessian| {
                let mut step = descent.clone();
                hessian.solve(&mut step);
                (simd::dot(&descent, &step), step)
            };
            let (decrement, step) = match hessian.as_ref().map(solved) {
                Some(stale) if stale.0 < STALE_PROGRESS * last_decrement => stale,
                _ => {
                    let weights = floored_curvatures(&evaluation, &self.residuals, &loss.bandwidths);
                    solved(hessian.insert(Hessian::new(
                        cohorts,
                        self.columns(),
                        &weights,
                        &precisions[split..],
                        monitor,
                    )?))
                }
            };
            last_decrement = decrement;
            let mut change = vec![0.0; cohorts.rows()];
            cohorts.add_fitted(&mut change, 1.0, &step[..split]);
            multiply(column_mut(&mut change), Accum::Add, 1.0, self.columns(), column(&step[split..]));
            let Some(reached) = backtrack(1.0, decrement, objective, |length| {
                let (point, residuals) = (moved(&point, length, &step), moved(&self.residuals, -length, &change));
                let evaluation = loss.at(&residuals);
                (evaluation.total + penalty(&point, &precisions), (point, residuals, evaluation))
            }) else {
                break;
            };
            (objective, (point, self.residuals, evaluation)) = reached;
            if decrement < NEWTON_TOLERANCE {
                break;
            }
        }
        self.effects = point.split_off(split);
        self.dense = point;
        Ok(evaluation)
    }
}

pub fn floored_curvatures(evaluation: &Evaluation, residuals: &[f64], bandwidths: &[f64]) -> Vec<f64> {
    let reaches = residuals.iter().zip(bandwidths).map(|(residual, bandwidth)| residual.abs() + bandwidth);
    let floors = evaluation.slopes.iter().zip(reaches).map(|(slope, reach)| CURVATURE_FLOOR * slope.abs() / reach);
    evaluation.curvatures.iter().zip(floors).map(|(curvature, floor)| curvature.max(floor)).collect()
}

/// Σ precision·value²/2.
pub fn penalty(values: &[f64], precisions: &[f64]) -> f64 {
    0.5 * values.iter().zip(precisions).map(|(value, precision)| precision * value * value).sum::<f64>()
}

/// `start + length · direction`.
pub fn moved(start: &[f64], length: f64, direction: &[f64]) -> Vec<f64> {
    let mut end = start.to_vec();
    simd::axpy(&mut end, length, direction);
    end
}

/// The first `trial`, from `length` down by halves, that lowers an `objective` falling at `rate`; none if rounding
/// hides the gain.
pub fn backtrack<T>(mut length: f64, rate: f64, objective: f64, trial: impl Fn(f64) -> (f64, T)) -> Option<(f64, T)> {
    const SUFFICIENT: f64 = 0.1;
    while length.is_finite() && length * rate > 4.0 * f64::EPSILON * objective.abs() {
        let reached = trial(length);
        if reached.0 <= objective - SUFFICIENT * length * rate {
            return Some(reached);
        }
        length /= 2.0;
    }
    None
}

/// Factors `gram` plus a diagonal of `precisions`.
pub fn factor_with_prior(mut gram: Mat<f64>, precisions: &[f64]) -> Result<Cholesky> {
    precisions.iter().enumerate().for_each(|(j, precision)| gram[(j, j)] += JITTER * gram[(j, j)] + precision);
    Cholesky::new(gram.as_ref())
}

/// Factors `gram` + `ridge`·I.
pub fn factor_shifted(mut gram: Mat<f64>, ridge: f64) -> Result<Cholesky> {
    (0..gram.nrows()).for_each(|j| gram[(j, j)] += ridge);
    Cholesky::new(gram.as_ref())
}

/// Replaces `columns` by L⁻ᵀ·columns.
pub fn unwhiten(factor: &Cholesky, columns: MatMut<f64>) {
    solve_upper_triangular_in_place(factor.lower().transpose(), columns, Par::Seq);
}

/// MᵀWM + D, factored cohort by cohort: the dense blocks meet only through the active effects.
pub struct Hessian {
    /// Each cohort's dense block.
    pub dense: Vec<Cholesky>,
    /// The products of the dense blocks with the active columns, whitened by `dense`.
    pub coupling: Mat<f64>,
    /// The Schur complement: the precision of the active effects.
    pub active: Cholesky,
}

impl Hessian {
    pub fn new(
        cohorts: &Cohorts,
        columns: MatRef<f64>,
        weights: &[f64],
        precisions: &[f64],
        monitor: &Monitor,
    ) -> Result<Self> {
        let width = cohorts.width();
        let mut coupling = Mat::zeros(cohorts.precisions.len(), columns.ncols());
        let mut dense = Vec::with_capacity(cohorts.list.len());
        for (index, (cohort, precisions)) in cohorts.list.iter().zip(cohorts.precisions.chunks(width)).enumerate() {
            let (start, count) = (cohort.rows.start, cohort.rows.len());
            let basis = weighted(cohorts.basis_of(cohort), &weights[cohort.rows.clone()]);
            let own = basis.transpose();
            let factor = factor_with_prior(product(own, cohorts.basis_of(cohort)), precisions)?;
            let mut coupling = coupling.as_mut().subrows_mut(index * width, width);
            multiply(coupling.as_mut(), Accum::Replace, 1.0, own, columns.subrows(start, count));
            factor.whiten(coupling);
            dense.push(factor);
        }
        let mut gram = weighted_gram(columns, weights, monitor)?;
        let floors: Vec<f64> = precisions.iter().enumerate().map(|(j, prior)| prior + JITTER * gram[(j, j)]).collect();
        multiply(gram.as_mut(), Accum::Add, -1.0, coupling.transpose(), coupling.as_ref());
        Ok(Self { dense, coupling, active: factor_with_prior(gram, &floors)? })
    }

    /// `columns`, less what the dense blocks explain under the `weights` that this was made with.
    pub fn beyond_dense(&self, cohorts: &Cohorts, columns: MatRef<f64>, weights: &[f64]) -> Mat<f64> {
        let mut left = columns.to_owned();
        for (cohort, factor) in cohorts.list.iter().zip(&self.dense) {
            let (start, count) = (cohort.rows.start, cohort.rows.len());
            let basis = weighted(cohorts.basis_of(cohort), &weights[cohort.rows.clone()]);
            let mut slopes = product(basis.transpose(), columns.subrows(start, count));
            factor.solve(slopes.as_mut());
            multiply(left.subrows_mut(start, count), Accum::Add, -1.0, cohorts.basis_of(cohort), slopes.as_ref());
        }
        left
    }

    /// Multiplies `values`, dense coordinates and then active effects, by the inverse.
    fn solve(&self, values: &mut [f64]) {
        let (dense, active) = values.split_at_mut(self.coupling.nrows());
        let width = dense.len() / self.dense.len();
        self.dense.iter().zip(dense.chunks_mut(width)).for_each(|(factor, part)| factor.whiten(column_mut(part)));
        multiply(column_mut(active), Accum::Add, -1.0, self.coupling.transpose(), column(dense));
        self.active.solve(column_mut(active));
        multiply(column_mut(dense), Accum::Add, -1.0, self.coupling.as_ref(), column(active));
        self.dense.iter().zip(dense.chunks_mut(width)).for_each(|(factor, part)| unwhiten(factor, column_mut(part)));
    }
}
