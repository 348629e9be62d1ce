//! Sandwich standard errors, in standardised units of the response.

use std::ops::Range;

use faer::{Mat, MatRef};

use super::candidates::Candidates;
use super::cohorts::Cohorts;
use super::newton::{Hessian, Model, unwhiten};
use super::posterior::Task;
use super::search::State;
use crate::error::Result;
use crate::numeric::gram::weighted;
use crate::numeric::linalg::product;
use crate::numeric::simd;
use crate::numeric::stats::effective_count;

/// A standard error, for Student's law.
#[derive(Clone, Copy)]
pub struct Uncertainty {
    pub error: f64,
    /// Below one, the effect rests on too few clusters for an interval.
    pub degrees_of_freedom: f64,
}

pub struct Errors {
    /// Of the active effects.
    pub active: Vec<Uncertainty>,
    /// Of the dense slopes on the columns as given, cohort after cohort; NaN where the rows do not settle one.
    pub dense: Vec<Uncertainty>,
    /// How far each row, or each cluster, moves each active effect.
    pub influence: Mat<f64>,
}

/// The parts of H⁻¹(Σ g·gᵀ)H⁻¹.
struct Sandwich<'a> {
    slopes: Vec<f64>,
    curvatures: Vec<f64>,
    multipliers: &'a [f64],
    hessian: Hessian,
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
        let (slopes, curvatures) = sandwich_weights(task, state, model, bandwidth);
        let precisions = model.precisions(task.design, calibration.wide_slab());
        let hessian = Hessian::new(cohorts, model.columns(), &curvatures, &precisions, task.monitor)?;
        let inverse = hessian.active.inverse();
        let directions =
            product(hessian.beyond_dense(cohorts, model.columns(), &curvatures).as_ref(), inverse.as_ref());
        let sandwich = Sandwich { slopes, curvatures, hessian, multipliers: &calibration.loss.multipliers };
        let Shifts { shifts, units, degrees } = sandwich.shifts(cohorts, 0..cohorts.rows(), directions.as_ref(), size);
        let mut influence = Mat::zeros(cohorts.units, size);
        units.iter().enumerate().for_each(|(at, &unit)| influence.row_mut(unit).copy_from(shifts.row(at)));
        // Where the rows cannot tell two effects apart, the prior's share is all the variance there is.
        let covariance = product(shifts.transpose(), shifts.as_ref())
            + product(inverse.as_ref(), weighted(inverse.as_ref(), &precisions).as_ref());
        let active = degrees.into_iter().enumerate().map(|(slot, degrees_of_freedom)| Uncertainty {
            error: covariance[(slot, slot)].sqrt(),
            degrees_of_freedom,
        });
        let dense = sandwich.of_dense(task, state, model, &influence, &covariance)?;
        Ok(Self { active: active.collect(), dense, influence })
    }
}

impl Sandwich<'_> {
    /// `directions` turn the slopes of some `rows` into shifts of the estimates, in a model of so many `effects`.
    fn shifts(&self, cohorts: &Cohorts, rows: Range<usize>, directions: MatRef<f64>, effects: usize) -> Shifts {
        let shares = weighted(directions, &self.multipliers[rows.clone()]);
        let spare = spare_clusters(cohorts, rows.clone(), shares.as_ref());
        let [slopes, curvatures, multipliers] =
            [&self.slopes[..], &self.curvatures[..], self.multipliers].map(|all| &all[rows.clone()]);
        let (mut shifts, units) = cohorts.by_unit(rows, weighted(directions, slopes));
        let slope_variance = simd::dot(slopes, slopes) / simd::dot(multipliers, multipliers);
        let mut degrees = Vec::with_capacity(spare.len());
        for (j, spare) in spare.into_iter().enumerate() {
            // The few rows of a rare category draw the fit to themselves, so their slopes show too little of the noise.
            let observed = shifts.col(j).squared_norm_l2();
            let expected = slope_variance * shares.col(j).squared_norm_l2();
            let variance = (observed * unbiasing(cohorts, effects, spare)).max(expected);
            if observed > 0.0 {
                shifts.col_as_slice_mut(j).iter_mut().for_each(|shift| *shift *= (variance / observed).sqrt());
            }
            // An error is only as good as the density, which comes from the rows that carry the effect near the fit.
            let near = directions.col(j).iter().zip(curvatures).map(|(x, curvature)| x * x * curvature);
            degrees.push(effective_count(near).min(spare));
        }
        Shifts { shifts, units, degrees }
    }

    /// Given the units' `influence` on the active effects, and the `covariance` of these.
    fn of_dense(
        &self,
        task: Task,
        state: &State,
        model: &Model,
        influence: &Mat<f64>,
        covariance: &Mat<f64>,
    ) -> Result<Vec<Uncertainty>> {
        let (design, cohorts, calibration) = (task.design, &task.design.cohorts, &state.calibration);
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
            let Shifts { shifts: direct, units, degrees } = self.shifts(cohorts, rows, directions.as_ref(), size);
            let own_shifts = Mat::from_fn(units.len(), size, |at, slot| influence[(units[at], slot)]);
            let indirect = product(own_shifts.as_ref(), through.transpose());
            let spread = product(through.as_ref(), covariance.as_ref());
            let pooled = calibration.dense_variances(cohorts, index);
            dense.extend(cohort.determined.iter().enumerate().map(|(j, &is_determined)| {
                let own_units = (direct.col(j) - indirect.col(j)).squared_norm_l2();
                let other_units = spread.row(j) * through.row(j).transpose() - indirect.col(j).squared_norm_l2();
                // A small cohort has too few rows for a sandwich of its own, so the pooled model sets a floor.
                let floor = cohort.to_slopes.row(j).iter().zip(&pooled).map(|(x, variance)| x * x * variance).sum();
                let error = (own_units + other_units.max(0.0)).max(floor).sqrt();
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

/// The factor that undoes the fit's shrinking of the clusters' scores. For single rows, `sandwich_weights` does that.
fn unbiasing(cohorts: &Cohorts, effects: usize, spare: f64) -> f64 {
    if cohorts.clusters.is_some() { cohorts.overfitting(effects).max(1.0 + 1.0 / spare.max(1.0)) } else { 1.0 }
}

/// Each row's slope for the sandwich's filling, and its curvature for the bread.
///
/// A fit draws its own residuals towards zero and leaving a row out pushes them away, so the slope is the geometric
/// mean of the two, as in HC2. The fit also inflates the curvature. At the median, smoothing flattens the density's
/// peak by about as much; in a tail it does not, so there the held-out residuals take over.
fn sandwich_weights(task: Task, state: &State, model: &Model, bandwidth: f64) -> (Vec<f64>, Vec<f64>) {
    let calibration = &state.calibration;
    let (narrow, wide) = (calibration.loss_at(bandwidth), calibration.loss_at(bandwidth.max(1.0)));
    let slopes = narrow.at(&model.residuals).slopes;
    let variances = state.posterior.fitted_variances(task.design, calibration);
    let held_out = calibration.held_out(&model.residuals, &slopes, &variances);
    let pairs = slopes.iter().zip(narrow.at(&held_out).slopes);
    let scores = pairs.map(|(&own, out)| (own * out).abs().sqrt().copysign(own)).collect();
    let tail = (1.0 - 2.0 * task.quantile).abs();
    let curvatures = wide.at(&model.residuals).curvatures.into_iter().zip(wide.at(&held_out).curvatures);
    let mut curvatures: Vec<f64> = curvatures.map(|(own, out)| own + tail * (out - own)).collect();
    // Censored responses lie heaped just beyond their limit, which is no density at the fit.
    let Candidates { data, cohorts, .. } = task.design;
    if data.is_censored() {
        for (at, &row) in cohorts.order.iter().enumerate() {
            let (response, scale) = (data.response[row], cohorts.scale);
            let fitted = response - scale * model.residuals[at];
            curvatures[at] *= data.limits.kernel_factor(response, fitted, scale * wide.bandwidths[at]);
        }
    }
    (scores, curvatures)
}
