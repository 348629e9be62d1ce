//! Where responses tie, the exact quantile moves in steps, and the smoothed fit lies somewhere between them.

use super::candidates::Candidates;
use super::newton::Model;
use super::posterior::Task;
use super::search::State;
use super::settings::{MOST_NARROWINGS, NARROWING, ON_FIT, REFIT_BANDWIDTHS};
use crate::error::Result;
use crate::numeric::ties::{Ties, are_heaped, chance_levels};

#[derive(Default)]
pub struct Steps {
    /// On the exact fit.
    pub ties: Ties,
    /// The fits without smoothing that chance leaves possible. None if no responses are heaped near `model`.
    pub fits: Vec<Model>,
}

impl Steps {
    pub fn new(task: Task, state: &State, model: &Model) -> Result<Self> {
        let (Task { design, quantile, monitor }, calibration) = (task, &state.calibration);
        let Candidates { data, cohorts, .. } = design;
        let within = |model: &Model, reaches: &[f64], multiple: f64| -> Vec<f64> {
            let near = (0..cohorts.rows()).filter(|&at| model.residuals[at].abs() <= multiple * reaches[at]);
            near.map(|at| data.response[cohorts.order[at]]).filter(|&value| data.limits.contain(value)).collect()
        };
        if !are_heaped(within(model, &cohorts.by_row(|k| calibration.scales[k]), 1.0), cohorts.rows(), quantile) {
            return Ok(Self::default());
        }
        let precisions = model.precisions(design, calibration.wide_slab());
        let bandwidth = |narrowings: usize| REFIT_BANDWIDTHS[0] / NARROWING.powi(narrowings as i32);
        let exact = |level: f64| -> Result<Model> {
            let mut model = model.clone();
            for narrowings in 0..=MOST_NARROWINGS {
                let mut loss = calibration.loss_at(bandwidth(narrowings));
                loss.quantile = level;
                model.minimise(cohorts, &loss, &precisions, monitor)?;
            }
            Ok(model)
        };
        let mut fits = vec![exact(quantile)?];
        let on_fit = within(&fits[0], &calibration.loss_at(bandwidth(MOST_NARROWINGS)).bandwidths, ON_FIT);
        let ties = Ties::among(on_fit, cohorts.rows(), quantile);
        if ties.share > 0.0 {
            let leverage = cohorts.parameters(model.active.len()) as f64 / cohorts.independent as f64;
            for level in chance_levels(quantile, leverage) {
                fits.push(exact(level)?);
            }
        }
        Ok(Self { ties, fits })
    }
}
