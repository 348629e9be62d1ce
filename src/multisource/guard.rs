//! What keeps one cohort from overruling the others.
//!
//! A cohort's weight is the inverse of its variance, so one with a constant response, or in larger units, would take
//! over and pull every effect to its own. So weights are capped until the search has ended. The cap is then lifted
//! from the cohorts that the effects found suit. One that they leave worse off than no effects loses weight instead.

use std::sync::Arc;

use super::cohorts::{Cohort, Cohorts};
use super::posterior::Task;
use super::settings::{CHANCE_ODD, LEAST_SAY, LITTLE_SAY, LOG_SCALE_VARIANCE, MOST_RELATIVE_WEIGHT};
use crate::loss::check;
use crate::numeric::special::{normal_pdf_cdf, normal_quantile};
use crate::numeric::standardise::mean_and_squares;

#[derive(Clone)]
pub struct Guard {
    /// Each row's held-out check loss without any shared effect.
    null_losses: Arc<[f64]>,
    /// Each cohort's mean of those, as its residual scale predicts it. No outlier moves that.
    usual_losses: Vec<f64>,
    /// What the effects add to that mean, as a share of it, and the standard error of this.
    harms: Vec<(f64, f64)>,
    capped: Vec<bool>,
    is_lifted: bool,
}

impl Guard {
    /// From the `held_out` residuals of the dense blocks alone, and their scale in each cohort.
    pub fn new(task: Task, held_out: &[f64], scales: &[f64]) -> Self {
        let (normal_loss, _) = normal_pdf_cdf(normal_quantile(task.quantile));
        Self {
            null_losses: losses(task, held_out).into(),
            usual_losses: scales.iter().map(|scale| normal_loss * scale).collect(),
            harms: vec![(0.0, 0.0); scales.len()],
            capped: vec![task.design.candidates() > 0; scales.len()],
            is_lifted: false,
        }
    }

    /// Judges a model by its `held_out` residuals.
    ///
    /// The check loss decides, and not the scale: in the tail of a skewed response, the right effects spread the residuals.
    pub fn judge(&mut self, task: Task, held_out: &[f64]) {
        if !self.capped.contains(&true) {
            return;
        }
        let mut added = losses(task, held_out);
        added.iter_mut().zip(&*self.null_losses).for_each(|(loss, null)| *loss -= null);
        let harm = |(cohort, usual): (&Cohort, &f64)| match cohort.is_constant {
            true => (f64::INFINITY, 0.0),
            false if cohort.residual_df() < 2 => (0.0, 0.0),
            false => {
                let (mean, squares) = mean_and_squares(&added[cohort.rows.clone()]);
                // A harm that is less than the error of the scale itself says nothing of the units.
                let least = (LOG_SCALE_VARIANCE / cohort.residual_df() as f64).sqrt();
                (mean / usual, (squares.sqrt() / (cohort.rows.len() - 1) as f64 / usual).max(least))
            }
        };
        self.harms = task.design.cohorts.list.iter().zip(&self.usual_losses).map(harm).collect();
    }

    /// The share of its rows' weights that each cohort keeps, given their residual `scales`.
    pub fn says(&self, cohorts: &Cohorts, scales: &[f64]) -> Vec<f64> {
        let typical = cohorts.typical(scales);
        let say = |cohort: usize| {
            let cap = (MOST_RELATIVE_WEIGHT * (scales[cohort] / typical).powi(2)).min(1.0);
            let (harm, error) = self.harms[cohort];
            if self.capped[cohort] { cap * (1.0 + (harm - error).max(0.0)).powi(-2).max(LEAST_SAY) } else { 1.0 }
        };
        (0..scales.len()).map(say).collect()
    }

    /// Lifts the caps that the present model allows, once. Says whether that changes the `says`.
    pub fn lift_caps(&mut self, says: &[f64]) -> bool {
        if std::mem::replace(&mut self.is_lifted, true) {
            return false;
        }
        self.capped = self.harms.iter().map(|(harm, error)| harm > error).collect();
        self.capped.iter().zip(says).any(|(&capped, &say)| !capped && say < 1.0)
    }

    /// Whether the effects leave each cohort so clearly worse off than none that it has lost much of its say.
    pub fn unsuited(&self, says: &[f64]) -> Vec<bool> {
        let critical = normal_quantile(1.0 - CHANCE_ODD / says.len() as f64);
        self.harms.iter().zip(says).map(|(&(harm, error), &say)| say < LITTLE_SAY && harm > critical * error).collect()
    }
}

/// Each row's weighted check loss about its cohort's quantile.
fn losses(task: Task, residuals: &[f64]) -> Vec<f64> {
    let cohorts = &task.design.cohorts;
    let centres = cohorts.quantiles(residuals, task.quantile);
    let rows = residuals.iter().zip(cohorts.by_row(|cohort| centres[cohort])).zip(&cohorts.weights);
    rows.map(|((residual, centre), weight)| weight * check(residual - centre, task.quantile)).collect()
}
