//! The unpenalised effects, adjusted for the candidates that go with their columns.
//!
//! A candidate that goes with the exposure hides its own effect behind the exposure's, so it stays unselected and
//! biases that. Those that predict the exposure must therefore be adjusted for as well: Belloni, Chernozhukov and
//! Hansen, "Inference on treatment effects after selection among high-dimensional controls".

use super::correction;
use super::errors::Errors;
use super::newton::Model;
use super::posterior::Task;
use super::scores::{Scores, best};
use super::search::State;
use super::settings::{CHANCE_CONFOUNDERS, MOST_CONFOUNDERS};
use crate::error::Result;

#[derive(Default)]
pub struct Adjustment {
    /// The unselected candidates that were adjusted for.
    pub confounders: Vec<usize>,
    /// What that adds to each unpenalised effect, slot by slot.
    pub shifts: Vec<f64>,
}

impl Adjustment {
    /// Also replaces the unpenalised effects' `errors` by those of the adjusted fit.
    pub fn new(task: Task, state: &State, model: &Model, errors: &mut Errors) -> Result<Self> {
        let (kept, mut state) = (model.selectable(task.design).start, state.clone());
        if kept == 0 || task.design.usable[0] == 0 {
            return Ok(Self::default());
        }
        let (most, mut confounders) = (MOST_CONFOUNDERS.min(state.room(task) / 2), Vec::new());
        while confounders.len() < most {
            let mut additions = predictors(task, &state)?;
            additions.truncate(most - confounders.len());
            if additions.is_empty() {
                break;
            }
            state.change(task, &[], &additions)?;
            confounders.extend(additions);
        }
        if confounders.is_empty() {
            return Ok(Self::default());
        }
        let (adjusted, bandwidth) = correction::refit(task, &state)?;
        let own = Errors::new(task, &state, &adjusted, bandwidth)?;
        errors.active[..kept].copy_from_slice(&own.active[..kept]);
        errors.influence.subcols_mut(0, kept).copy_from(own.influence.subcols(0, kept));
        Ok(Self { confounders, shifts: (0..kept).map(|slot| adjusted.effects[slot] - model.effects[slot]).collect() })
    }
}

/// For each unpenalised column, the shared candidate that best predicts it beside the model, if chance would not.
fn predictors(task: Task, state: &State) -> Result<Vec<usize>> {
    let (design, scores) = (task.design, Scores::new(task, &state.calibration, &state.posterior)?);
    let (loadings, statistics) = (scores.loadings(&state.posterior), &scores.statistics);
    let least = 2.0 * (design.usable[0] as f64 / CHANCE_CONFOUNDERS).ln();
    let units = design.cohorts.independent as f64 / design.cohorts.overfitting(loadings.ncols());
    let mut chosen = Vec::new();
    for slot in 0..state.posterior.model.selectable(design).start {
        // Twice the log-likelihood ratio of the partial correlation.
        let gain = |j: usize| {
            let ratio = f64::from(loadings[(j, slot)]).powi(2) / statistics.informations[j].max(f64::MIN_POSITIVE);
            if statistics.open[j] { units * ratio.min(f64::MAX).ln_1p() } else { 0.0 }
        };
        let gains: Vec<f64> = (0..design.data.shared.len()).map(gain).collect();
        let predictor = best(&gains).filter(|&j| gains[j] > least && !chosen.contains(&j));
        chosen.extend(predictor);
    }
    Ok(chosen)
}
