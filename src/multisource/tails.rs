//! The shift of the intercepts that leaves the right share of new rows below a fitted tail, by cross-fitting.

use super::candidates::Candidates;
use super::cohorts::{Cohort, Cohorts};
use super::data::Data;
use super::descent::FullModel;
use super::posterior::Task;
use super::results::Coefficients;
use super::selection::Selection;
use super::settings::FOLDS;
use crate::error::Result;
use crate::numeric::held_out;

/// For the sparse fit and for the one under the ridge, in units of each cohort's residual scale.
pub fn shifts(task: Task, selection: &Selection, select_specific: bool) -> Result<[f64; 2]> {
    let (Task { design, quantile, monitor }, calibration) = (task, &selection.state.calibration);
    let (data, cohorts, model) = (design.data, &design.cohorts, &selection.model);
    // An effect that is the best of p candidates overfits like log p parameters.
    let chosen =
        model.sizes(design).into_iter().zip(design.usable).map(|(size, usable)| size as f64 * (usable as f64).ln_1p());
    let parameters = cohorts.parameters(model.active.len()) as f64
        + chosen.sum::<f64>()
        + selection.ridge.as_ref().map_or(0.0, |ridge| ridge.1);
    if !held_out::is_needed(parameters, cohorts.independent, quantile) {
        return Ok([0.0; 2]);
    }
    let folds = folds(cohorts);
    let (mut residuals, mut weights) = ([Vec::new(), Vec::new()], Vec::new());
    for fold in 0..FOLDS {
        // A cohort that lies wholly in the fold stays in the fit, and is not tested.
        let splits = cohorts.list.iter().filter(|cohort| cohort.rows.clone().any(|at| folds[at] != fold));
        let tested: Vec<usize> =
            splits.flat_map(|cohort| cohort.rows.clone()).filter(|&at| folds[at] == fold).collect();
        let kept = (0..cohorts.rows()).filter(|at| tested.binary_search(at).is_err());
        let rows: Vec<usize> = kept.map(|at| cohorts.order[at]).collect();
        let task = Task { design: &Candidates::new(Data { rows: &rows, ..data }, select_specific, monitor)?, ..task };
        let own = Selection::new(task, selection.had_signal_left)?;
        let sparse = FullModel::from_sparse(task, &own.model);
        let wide = own.ridge.map_or_else(|| sparse.clone(), |ridge| ridge.0);
        for (model, residuals) in [sparse, wide].into_iter().zip(&mut residuals) {
            let fitted = Coefficients::new(task, &model.placed(task, calibration, 0.0))?.fitted(data, monitor)?;
            let scaled = |row: usize| {
                (data.response[row] - fitted[row]) / (cohorts.scale * calibration.scales[data.cohort[row]])
            };
            residuals.extend(tested.iter().map(|&at| scaled(cohorts.order[at])));
        }
        weights.extend(tested.iter().map(|&at| cohorts.weights[at] * calibration.says[data.cohort[cohorts.order[at]]]));
    }
    Ok(residuals.map(|residuals| held_out::shift(&residuals, &weights, quantile)))
}

/// Each row's fold. Clusters stay whole; single rows are dealt evenly in each cohort, whatever their order.
fn folds(cohorts: &Cohorts) -> Vec<usize> {
    if let Some(clusters) = &cohorts.clusters {
        let dealt = held_out::folds(cohorts.units, FOLDS, 0);
        return clusters.iter().map(|&cluster| dealt[cluster]).collect();
    }
    let mut folds = vec![0; cohorts.rows()];
    for Cohort { rows, .. } in &cohorts.list {
        let mut ranked: Vec<usize> = rows.clone().collect();
        ranked.sort_by(|&a, &b| cohorts.response[a].total_cmp(&cohorts.response[b]));
        for (at, fold) in ranked.into_iter().zip(held_out::folds(rows.len(), FOLDS, rows.start as u64)) {
            folds[at] = (fold + rows.start) % FOLDS;
        }
    }
    folds
}
