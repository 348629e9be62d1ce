//! The search's final refit.

use super::evidence::Evidence;
use super::newton::{Model, moved};
use super::posterior::Task;
use super::search::{Found, State};
use super::settings::{MOST_NARROWINGS, NARROWING, OVERFITTING, REFIT_BANDWIDTHS};
use crate::error::Result;
use crate::loss::check;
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

/// The search's model without the shrinkage of its slab and the bias of its wide bandwidth, and its bandwidth multiple.
pub fn refit(task: Task, state: &State) -> Result<(Model, f64)> {
    let (cohorts, calibration) = (&task.design.cohorts, &state.calibration);
    let precisions = state.posterior.model.precisions(task.design, calibration.wide_slab());
    let fitted = |mut model: Model, bandwidth: f64| -> Result<(Model, f64)> {
        model.minimise(cohorts, &calibration.loss_at(bandwidth), &precisions, task.monitor)?;
        let intercepts = cohorts.quantiles(&model.residuals, task.quantile);
        let residuals = moved(&model.residuals, -1.0, &cohorts.by_row(|cohort| intercepts[cohort]));
        let losses: Vec<f64> = residuals.into_iter().map(|residual| check(residual, task.quantile)).collect();
        Ok((model, simd::dot(&losses, &calibration.loss.multipliers)))
    };
    let mut bandwidth = best_bandwidth(task, state);
    let (mut model, mut loss) = fitted(state.posterior.model.clone(), bandwidth)?;
    // Where many responses tie, smoothing moves the optimum far. Then a narrower fit gains more check loss than
    // overfitting explains.
    let parameters = cohorts.parameters(model.active.len()) as f64;
    for _ in 0..MOST_NARROWINGS {
        let narrower = fitted(model.clone(), bandwidth / NARROWING)?;
        if loss - narrower.1 <= OVERFITTING.0 + OVERFITTING.1 * parameters {
            break;
        }
        ((model, loss), bandwidth) = (narrower, bandwidth / NARROWING);
    }
    Ok((model, bandwidth))
}

/// The selected effects that only the smoothing of tied responses produced, given their `refitted` estimates.
///
/// Beside an atom of the response, a smoothed quantile follows the share of rows in the atom, although the quantile
/// itself stays put. So each effect's evidence is cut to what its estimate still shows under the narrow bandwidth.
pub fn artefacts(task: Task, found: &mut Found, refitted: &Model) -> Vec<usize> {
    for (Evidence { score, information }, effect) in found.evidence.iter_mut().zip(&refitted.effects) {
        *score = score.abs().min(effect.abs() * *information).copysign(*effect);
    }
    found.state.unsupported(task, &found.evidence).into_iter().map(|slot| refitted.active[slot]).collect()
}
