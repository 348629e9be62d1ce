//! Standard errors, in standardised units of the response: a sandwich, stretched to the score test's interval.

use std::ops::Range;

use faer::{Mat, MatRef};
use rayon::prelude::*;

use super::candidates::Candidates;
use super::cohorts::Cohorts;
use super::descent::FullModel;
use super::evidence::TASK_ROWS;
use super::inversion::Inversion;
use super::loss::SmoothedLoss;
use super::newton::{Hessian, Model, penalty, unwhiten};
use super::posterior::Task;
use super::results::Coefficients;
use super::search::State;
use super::settings::{MATCHED_LEVEL, MOST_STRETCH, REFIT_BANDWIDTHS, STEP_MARGIN};
use super::steps::Steps;
use crate::error::Result;
use crate::numeric::gram::weighted;
use crate::numeric::linalg::product;
use crate::numeric::simd;
use crate::numeric::special::normal_quantile;
use crate::numeric::stats::effective_count;
use crate::numeric::ties::Ties;
use statrs::distribution::{ContinuousCDF, StudentsT};

/// A standard error, for Student's law.
#[derive(Clone, Copy)]
pub struct Uncertainty {
    pub error: f64,
    /// Below one, the effect rests on too few rows or clusters for an interval.
    pub degrees_of_freedom: f64,
}

impl Uncertainty {
    /// Widens the interval until it holds a value that lies this `far` from the estimate.
    fn take_in(&mut self, far: f64) {
        if let Some(critical) = critical_value(self.degrees_of_freedom, MATCHED_LEVEL)
            && self.error.is_finite()
        {
            self.error = self.error.max(STEP_MARGIN * far.abs() / critical);
        }
    }
}

/// The errors that an interval reaches to either side under Student's law; none without a degree of freedom.
pub fn critical_value(degrees_of_freedom: f64, level: f64) -> Option<f64> {
    /// From here on the normal law is right to three digits.
    const MANY: f64 = 2000.0;
    if degrees_of_freedom > MANY {
        return Some(normal_quantile(0.5 + 0.5 * level));
    }
    let law = StudentsT::new(0.0, 1.0, degrees_of_freedom).ok().filter(|_| degrees_of_freedom >= 1.0)?;
    Some(law.inverse_cdf(0.5 + 0.5 * level))
}

pub struct Errors {
    /// Of the active effects.
    pub active: Vec<Uncertainty>,
    /// Of the dense slopes on the columns as given, cohort after cohort; NaN where the rows do not settle one.
    pub dense: Vec<Uncertainty>,
    /// How far each row, or each cluster, moves each active effect.
    pub influence: Mat<f64>,
    pub ties: Ties,
}

/// The parts of H⁻¹(Σ g·gᵀ)H⁻¹.
struct Sandwich<'a> {
    slopes: Vec<f64>,
    curvatures: Vec<f64>,
    multipliers: &'a [f64],
    hessian: Hessian,
    inversion: Inversion,
}

/// How far each of some `units` moves some estimates, and the degrees of freedom of their errors.
struct Shifts {
    shifts: Mat<f64>,
    units: Vec<usize>,
    degrees: Vec<f64>,
}

impl Errors {
    /// With a score for each row or cluster, at `model`, which has the active set of `state`.
    pub fn new(task: Task, state: &State, model: &Model, bandwidth: f64) -> Result<Self> {
        let (cohorts, calibration, size) = (&task.design.cohorts, &state.calibration, model.active.len());
        let residuals = half_held_out(task, state, model, bandwidth);
        let loss_at = |least: f64| seen(task.design, model, calibration.loss_at(bandwidth.max(least)));
        let slopes = calibration.loss_at(bandwidth).at(&residuals).slopes;
        let curvatures = loss_at(1.0).at(&residuals).curvatures;
        let inversion = Inversion { loss: loss_at(REFIT_BANDWIDTHS[0]), residuals };
        let precisions = model.precisions(task.design, calibration.wide_slab());
        let hessian = Hessian::new(cohorts, model.columns(), &curvatures, &precisions, task.monitor)?;
        let inverse = hessian.active.inverse();
        let directions =
            product(hessian.beyond_dense(cohorts, model.columns(), &curvatures).as_ref(), inverse.as_ref());
        let sandwich = Sandwich { slopes, curvatures, hessian, inversion, multipliers: &calibration.loss.multipliers };
        let Shifts { shifts, units, degrees } = sandwich.shifts(cohorts, 0..cohorts.rows(), &directions, size);
        let mut influence = Mat::zeros(cohorts.units, size);
        units.iter().enumerate().for_each(|(at, &unit)| influence.row_mut(unit).copy_from(shifts.row(at)));
        // Where the rows cannot tell two effects apart, the prior's share is all the variance there is.
        let covariance = product(shifts.transpose(), shifts.as_ref())
            + product(inverse.as_ref(), weighted(inverse.as_ref(), &precisions).as_ref());
        let active = degrees.into_iter().enumerate().map(|(slot, degrees_of_freedom)| Uncertainty {
            error: covariance[(slot, slot)].sqrt(),
            degrees_of_freedom,
        });
        let dense = sandwich.of_dense(task, model, &influence, &covariance)?;
        let Steps { ties, fits } = Steps::new(task, state, model)?;
        let mut errors = Self { active: active.collect(), dense, influence, ties };
        fits.iter().try_for_each(|exact| errors.take_in(task, model, exact))?;
        Ok(errors)
    }

    /// Widens the intervals around `model` until they hold the effects of another fit.
    fn take_in(&mut self, task: Task, model: &Model, other: &Model) -> Result<()> {
        let gaps = other.effects.iter().zip(&model.effects).map(|(a, b)| a - b);
        self.active.iter_mut().zip(gaps).for_each(|(error, gap)| error.take_in(gap));
        let [own, others] = [model, other].map(|it| Coefficients::new(task, &FullModel::from_sparse(task, it)));
        let gaps = own?.slopes.into_iter().zip(others?.slopes).map(|(a, b)| (a - b) / task.design.cohorts.scale);
        self.dense.iter_mut().zip(gaps.skip(task.design.candidates())).for_each(|(error, gap)| error.take_in(gap));
        Ok(())
    }
}

impl Sandwich<'_> {
    /// `directions` turn the slopes of some `rows` into shifts of the estimates, in a model of so many `effects`.
    fn shifts(&self, cohorts: &Cohorts, rows: Range<usize>, directions: &Mat<f64>, effects: usize) -> Shifts {
        let shares = weighted(directions.as_ref(), &self.multipliers[rows.clone()]);
        let spare = spare_clusters(cohorts, rows.clone(), shares.as_ref());
        let [slopes, curvatures, multipliers] =
            [&self.slopes[..], &self.curvatures[..], self.multipliers].map(|all| &all[rows.clone()]);
        let (mut shifts, units) = cohorts.by_unit(rows.clone(), weighted(directions.as_ref(), slopes));
        let slope_variance = simd::dot(slopes, slopes) / simd::dot(multipliers, multipliers);
        let of_estimate = |(j, &spare): (usize, &f64)| {
            // The few rows of a rare category draw the fit to themselves, so their slopes show too little of the noise.
            let (direction, observed) = (directions.col_as_slice(j), shifts.col(j).norm_l2());
            let expected = slope_variance.sqrt() * shares.col(j).norm_l2();
            let error = (observed * unbiasing(cohorts, effects, spare).sqrt()).max(expected);
            // The tails of the estimate's law grow as the rows that carry it near the fit become few.
            let degrees = effective_count(direction.iter().zip(curvatures).map(|(x, w)| x * x * w)).min(spare);
            let [Some(of_score), Some(of_error)] = [spare, degrees].map(|it| critical_value(it, MATCHED_LEVEL)) else {
                return (1.0, 0.0);
            };
            let critical = normal_quantile(0.5 + 0.5 * MATCHED_LEVEL) * error;
            match self.inversion.stretch(&rows, direction, critical / (2.0 * penalty(direction, curvatures)), critical)
            {
                Some(stretch) if observed > 0.0 => (stretch * of_score / of_error * error / observed, degrees),
                _ => (MOST_STRETCH, 0.0),
            }
        };
        let (factors, degrees): (Vec<f64>, Vec<f64>) =
            spare.par_iter().enumerate().with_min_len(TASK_ROWS.div_ceil(rows.len())).map(of_estimate).unzip();
        for (j, factor) in factors.into_iter().enumerate() {
            shifts.col_as_slice_mut(j).iter_mut().for_each(|shift| *shift *= factor);
        }
        Shifts { shifts, units, degrees }
    }

    /// Given the units' `influence` on the active effects, and the `covariance` of these.
    fn of_dense(
        &self,
        task: Task,
        model: &Model,
        influence: &Mat<f64>,
        covariance: &Mat<f64>,
    ) -> Result<Vec<Uncertainty>> {
        let (design, cohorts) = (task.design, &task.design.cohorts);
        let (width, size, hessian) = (cohorts.width(), model.active.len(), &self.hessian);
        if width == 1 {
            return Ok(Vec::new());
        }
        // A dense slope also answers for the part of each active column that the design moved into its block.
        let loading = |&active: &usize| {
            let mut effects = vec![0.0; design.candidates()];
            effects[active] = 1.0;
            design.moved_to_dense(&effects, task.monitor)
        };
        let loadings = model.active.iter().map(loading).collect::<Result<Vec<_>>>()?;
        let mut dense = Vec::new();
        for (index, cohort) in cohorts.list.iter().enumerate() {
            let rows = cohort.rows.clone();
            let mut through = hessian.coupling.subrows(index * width, width).to_owned();
            unwhiten(&hessian.dense[index], through.as_mut());
            through += Mat::from_fn(width, size, |direction, slot| loadings[slot][index * width + direction]);
            let through = product(cohort.to_slopes.as_ref(), through.as_ref());
            let mut to_slopes = cohort.to_slopes.transpose().to_owned();
            hessian.dense[index].solve(to_slopes.as_mut());
            let directions = product(cohorts.basis_of(cohort), to_slopes.as_ref());
            let Shifts { shifts: direct, units, degrees } = self.shifts(cohorts, rows, &directions, size);
            let own_shifts = Mat::from_fn(units.len(), size, |at, slot| influence[(units[at], slot)]);
            let indirect = product(own_shifts.as_ref(), through.transpose());
            let spread = product(through.as_ref(), covariance.as_ref());
            dense.extend(cohort.determined.iter().enumerate().map(|(j, &is_determined)| {
                let own_units = (direct.col(j) - indirect.col(j)).squared_norm_l2();
                let other_units = spread.row(j) * through.row(j).transpose() - indirect.col(j).squared_norm_l2();
                let error = (own_units + other_units.max(0.0)).sqrt();
                Uncertainty { error: if is_determined { error } else { f64::NAN }, degrees_of_freedom: degrees[j] }
            }));
        }
        Ok(dense)
    }
}

/// One less than the clusters that carry each estimate, given the `shares` in it of some `rows`: Carter, Schnepel and
/// Steigerwald, "Asymptotic behavior of a t-test robust to cluster heterogeneity". Infinite without clusters.
fn spare_clusters(cohorts: &Cohorts, rows: Range<usize>, shares: MatRef<f64>) -> Vec<f64> {
    if cohorts.clusters.is_none() {
        return vec![f64::INFINITY; shares.ncols()];
    }
    let (totals, _) = cohorts.by_unit(rows, Mat::from_fn(shares.nrows(), shares.ncols(), |i, j| shares[(i, j)].abs()));
    totals.col_iter().map(|totals| effective_count(totals.iter().map(|total| total * total)) - 1.0).collect()
}

/// The factor that undoes the fit's shrinking of the clusters' scores. For single rows, `half_held_out` does that.
fn unbiasing(cohorts: &Cohorts, effects: usize, spare: f64) -> f64 {
    if cohorts.clusters.is_some() { cohorts.overfitting(effects).max(1.0 + 1.0 / spare.max(1.0)) } else { 1.0 }
}

/// A fit draws its own residuals towards zero and leaving a row out pushes them away. These lie halfway, as in HC2.
fn half_held_out(task: Task, state: &State, model: &Model, bandwidth: f64) -> Vec<f64> {
    let calibration = &state.calibration;
    let slopes = calibration.loss_at(bandwidth).at(&model.residuals).slopes;
    let variances = state.posterior.fitted_variances(task.design, calibration);
    let held_out = calibration.held_out(&model.residuals, &slopes, &variances);
    model.residuals.iter().zip(held_out).map(|(own, out)| 0.5 * (own + out)).collect()
}

/// `loss` in the uncensored rows alone. The others lie heaped just beyond their limit, which is no density at the fit.
fn seen(design: &Candidates, model: &Model, mut loss: SmoothedLoss) -> SmoothedLoss {
    let Candidates { data, cohorts, .. } = design;
    if data.is_censored() {
        for (at, &row) in cohorts.order.iter().enumerate() {
            let (response, scale) = (data.response[row], cohorts.scale);
            let fitted = response - scale * model.residuals[at];
            loss.multipliers[at] *= data.limits.kernel_factor(response, fitted, scale * loss.bandwidths[at]);
        }
    }
    loss
}
