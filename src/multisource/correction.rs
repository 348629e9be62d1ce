//! The search's final refit, and the standard errors of both methods.

use faer::{Accum, Mat};

use super::newton::{Hessian, Model, moved, unwhiten};
use super::posterior::Task;
use super::search::State;
use super::settings::{MOST_NARROWINGS, NARROWING, OVERFITTING, REFIT_BANDWIDTHS};
use crate::error::Result;
use crate::loss::check;
use crate::numeric::gram::weighted;
use crate::numeric::linalg::{multiply, product};
use crate::numeric::simd;

/// The bandwidth multiple that gives the least asymptotic variance. Smoothing biases a tail, so tails get less.
fn best_bandwidth(task: Task, state: &State) -> f64 {
    let widest = (1.5 * (4.0 * task.quantile * (1.0 - task.quantile)).powi(3)).max(REFIT_BANDWIDTHS[0]);
    let held_out = state.posterior.held_out(task.design, &state.calibration);
    let variance = |multiple: f64| {
        let loss = state.calibration.loss_at(multiple).at(&held_out);
        let weights = state.calibration.weights.iter();
        let spread: f64 = loss.slopes.iter().zip(weights.clone()).map(|(slope, weight)| slope * slope / weight).sum();
        spread / loss.curvatures.iter().zip(weights).map(|(curvature, weight)| curvature / weight).sum::<f64>().powi(2)
    };
    let choices = REFIT_BANDWIDTHS.into_iter().filter(|&multiple| multiple < widest).chain([widest]);
    choices
        .map(|multiple| (variance(multiple), multiple))
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .map_or(widest, |best| best.1)
}

/// Whether `refit` found that smoothing is biased, which is what sent it to this bandwidth.
pub fn was_narrowed(bandwidth: f64) -> bool {
    bandwidth < REFIT_BANDWIDTHS[0]
}

/// The precisions of a slab too wide to shrink an effect.
fn weak_prior(state: &State) -> Vec<f64> {
    vec![1.0 / state.calibration.slab.max(1.0); state.posterior.model.active.len()]
}

/// The search's model without the shrinkage of its slab and the bias of its wide bandwidth, and its bandwidth multiple.
pub fn refit(task: Task, state: &State) -> Result<(Model, f64)> {
    let (cohorts, calibration) = (&task.design.cohorts, &state.calibration);
    let fitted = |mut model: Model, bandwidth: f64| -> Result<(Model, f64)> {
        model.minimise(cohorts, &calibration.loss_at(bandwidth), &weak_prior(state), task.monitor)?;
        let intercepts = cohorts.quantiles(&model.residuals, task.quantile);
        let residuals = moved(&model.residuals, -1.0, &cohorts.by_row(|cohort| intercepts[cohort]));
        let losses: Vec<f64> = residuals.into_iter().map(|residual| check(residual, task.quantile)).collect();
        Ok((model, simd::dot(&losses, &calibration.loss.multipliers)))
    };
    let mut bandwidth = best_bandwidth(task, state);
    let (mut model, mut loss) = fitted(state.posterior.model.clone(), bandwidth)?;
    // Where many responses tie, smoothing moves the optimum far. Then a narrower fit gains more check loss than
    // overfitting explains.
    let parameters = (cohorts.rows() - cohorts.residual_df() + model.active.len()) as f64;
    for _ in 0..MOST_NARROWINGS {
        let narrower = fitted(model.clone(), bandwidth / NARROWING)?;
        if loss - narrower.1 <= OVERFITTING.0 + OVERFITTING.1 * parameters {
            break;
        }
        ((model, loss), bandwidth) = (narrower, bandwidth / NARROWING);
    }
    Ok((model, bandwidth))
}

/// Sandwich standard errors, in standardised units of the response.
pub struct Errors {
    /// Of the active effects.
    pub active: Vec<f64>,
    /// Of the dense slopes on the columns as given, cohort after cohort.
    pub dense: Vec<f64>,
}

impl Errors {
    /// H⁻¹(Σ c²g²·MMᵀ)H⁻¹ at `model`, which has the active set of `state`.
    pub fn new(task: Task, state: &State, model: &Model, bandwidth: f64) -> Result<Self> {
        let (design, cohorts, calibration) = (task.design, &task.design.cohorts, &state.calibration);
        let (pulls, curvatures) = sandwich_weights(task, state, model, bandwidth);
        let hessian = Hessian::new(cohorts, model.columns(), &curvatures, &weak_prior(state), task.monitor)?;

        // Each row's pull on its cohort's dense block, whitened, and then on the active effects.
        let (width, size) = (cohorts.width(), model.active.len());
        let (mut own, mut shifts) = (weighted(cohorts.basis.as_ref(), &pulls), weighted(model.columns(), &pulls));
        for (index, cohort) in cohorts.list.iter().enumerate() {
            let (start, count) = (cohort.rows.start, cohort.rows.len());
            hessian.dense[index].whiten(own.as_mut().subrows_mut(start, count).transpose_mut());
            let coupling = hessian.coupling.subrows(index * width, width);
            multiply(shifts.as_mut().subrows_mut(start, count), Accum::Add, -1.0, own.subrows(start, count), coupling);
        }
        hessian.active.solve(shifts.as_mut().transpose_mut());
        let covariance = product(shifts.transpose(), shifts.as_ref());

        // A dense slope also answers for the part of each active column that the design moved into its block.
        let loading = |&active| Ok(cohorts.coordinates(&design.combine_given([(active, 1.0)], task.monitor)?));
        let loadings = model.active.iter().map(loading).collect::<Result<Vec<_>>>()?;
        let mut dense = Vec::new();
        for (index, cohort) in cohorts.list.iter().enumerate() {
            let (start, count) = (cohort.rows.start, cohort.rows.len());
            let mut through = hessian.coupling.subrows(index * width, width).to_owned();
            unwhiten(&hessian.dense[index], through.as_mut());
            through += Mat::from_fn(width, size, |direction, slot| loadings[slot][index * width + direction]);
            let through = product(cohort.to_slopes.as_ref(), through.as_ref());
            unwhiten(&hessian.dense[index], own.as_mut().subrows_mut(start, count).transpose_mut());
            let direct = product(own.subrows(start, count), cohort.to_slopes.transpose());
            let indirect = product(shifts.subrows(start, count), through.transpose());
            let spread = product(through.as_ref(), covariance.as_ref());
            let pooled = calibration.dense_variances(cohorts, index);
            dense.extend(cohort.undetermined.iter().enumerate().map(|(j, undetermined)| {
                let own_rows = (direct.col(j) - indirect.col(j)).squared_norm_l2();
                let other_rows = spread.row(j) * through.row(j).transpose() - indirect.col(j).squared_norm_l2();
                // A small cohort has too few rows for a sandwich of its own, so the pooled model sets a floor.
                let floor = cohort.to_slopes.row(j).iter().zip(&pooled).map(|(x, variance)| x * x * variance).sum();
                ((own_rows + other_rows.max(0.0)).max(floor) + undetermined).sqrt()
            }));
        }
        Ok(Self { active: (0..size).map(|slot| covariance[(slot, slot)].sqrt()).collect(), dense })
    }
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
    let pulls = slopes.iter().zip(narrow.at(&held_out).slopes).map(|(own, out)| (own * out).abs().sqrt()).collect();
    let tail = (1.0 - 2.0 * task.quantile).abs();
    let curvatures = wide.at(&model.residuals).curvatures.into_iter().zip(wide.at(&held_out).curvatures);
    (pulls, curvatures.map(|(own, out)| own + tail * (out - own)).collect())
}
