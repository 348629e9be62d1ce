//! A convex loss under normal priors on all candidates at once, by preconditioned conjugate gradients.

use super::calibration::Calibration;
use super::loss::Evaluation;
use super::newton::{Model, backtrack, moved, penalty};
use super::posterior::Task;
use super::settings::MOST_GRADIENT_STEPS;
use crate::error::Result;
use crate::numeric::{simd, stats};

/// A fit in which every candidate may have an effect.
#[derive(Clone)]
pub struct FullModel {
    pub dense: Vec<f64>,
    pub effects: Vec<f64>,
    pub residuals: Vec<f64>,
}

impl FullModel {
    pub fn from_sparse(task: Task, model: &Model) -> Self {
        let effects = model.all_effects(task.design);
        Self { dense: model.dense.clone(), effects, residuals: model.residuals.clone() }
    }

    /// With each intercept at its cohort's residual quantile, which smoothing misses, plus `shift` residual scales.
    pub fn placed(mut self, task: Task, calibration: &Calibration, shift: f64) -> Self {
        let cohorts = &task.design.cohorts;
        let moves = moved(&cohorts.quantiles(&self.residuals, task.quantile), shift, &calibration.scales);
        self.dense.iter_mut().step_by(cohorts.width()).zip(&moves).for_each(|(intercept, by)| *intercept += by);
        simd::axpy(&mut self.residuals, -1.0, &cohorts.by_row(|index| moves[index]));
        self
    }

    /// Lowers the loss plus the priors until a step gains less than `tolerance`. No step raises them.
    /// A candidate whose prior variance is zero stays where it is.
    pub fn descend(
        &mut self,
        task: Task,
        loss: impl Fn(&[f64]) -> Evaluation,
        variances: &[f64],
        tolerance: f64,
    ) -> Result<()> {
        let (design, cohorts, split) = (task.design, &task.design.cohorts, self.dense.len());
        let mut precisions = cohorts.precisions.clone();
        precisions.extend(variances.iter().map(|&variance| if variance > 0.0 { 1.0 / variance } else { 0.0 }));
        let mut point = [&self.dense[..], &self.effects].concat();
        let mut evaluation = loss(&self.residuals);
        let mut objective = evaluation.total + penalty(&point, &precisions);
        let scales = inverse_diagonal(task, &evaluation.curvatures, variances);

        let (mut direction, mut last_descent, mut last_size) = (vec![0.0; point.len()], vec![0.0; point.len()], 1.0);
        for _ in 0..MOST_GRADIENT_STEPS {
            task.monitor.check()?;
            let mut descent = cohorts.products(&evaluation.slopes);
            descent.extend(design.products(&evaluation.slopes));
            descent.iter_mut().zip(point.iter().zip(&precisions)).for_each(|(slot, (x, d))| *slot -= d * x);
            let scaled: Vec<f64> = descent.iter().zip(&scales).map(|(descent, scale)| descent * scale).collect();
            let size = simd::dot(&descent, &scaled);
            // Polak and Ribière's rule, restarted whenever it points uphill.
            direction = moved(&scaled, ((size - simd::dot(&last_descent, &scaled)) / last_size).max(0.0), &direction);
            if simd::dot(&descent, &direction) <= 0.0 {
                direction = scaled;
            }
            let rate = simd::dot(&descent, &direction);
            let mut change = design.combine(&direction[split..]);
            cohorts.add_fitted(&mut change, 1.0, &direction[..split]);
            let curvature = 2.0 * (penalty(&change, &evaluation.curvatures) + penalty(&direction, &precisions));
            let Some(reached) = backtrack(rate / curvature, rate, objective, |length| {
                let (point, residuals) = (moved(&point, length, &direction), moved(&self.residuals, -length, &change));
                let evaluation = loss(&residuals);
                (evaluation.total + penalty(&point, &precisions), (point, residuals, evaluation))
            }) else {
                break;
            };
            let gain = objective - reached.0;
            (objective, (point, self.residuals, evaluation)) = reached;
            (last_descent, last_size) = (descent, size);
            if gain < tolerance {
                break;
            }
        }
        self.effects = point.split_off(split);
        self.dense = point;
        Ok(())
    }
}

/// The reciprocal of the Hessian's diagonal, with each cohort's rows at their mean curvature.
fn inverse_diagonal(task: Task, curvatures: &[f64], variances: &[f64]) -> Vec<f64> {
    let cohorts = &task.design.cohorts;
    let weights: Vec<f64> = cohorts.list.iter().map(|cohort| stats::mean(&curvatures[cohort.rows.clone()])).collect();
    let dense = cohorts.precisions.iter().enumerate().map(|(coordinate, precision)| {
        let cohort = coordinate / cohorts.width();
        1.0 / (weights[cohort] * cohorts.list[cohort].rows.len() as f64 + precision)
    });
    let squares = task.design.weighted_squares(&weights);
    dense.chain(squares.iter().zip(variances).map(|(square, variance)| variance / (1.0 + square * variance))).collect()
}
