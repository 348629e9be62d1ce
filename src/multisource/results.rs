//! A fit in the user's units and row order.
//!
//! Effects are listed shared ones first, then the specific ones cohort by cohort, whether or not these are selected.

use faer::Mat;

use super::candidates::Candidates;
use super::data::Data;
use super::descent::FullModel;
use super::effects::{Alternative, Inclusion};
use super::errors::Errors;
use super::heterogeneity::Heterogeneity;
use super::influence::{self, Measures};
use super::newton::{Model, moved};
use super::posterior::Task;
use crate::error::Result;
use crate::numeric::linalg::{column, product};
use crate::numeric::ties::Ties;
use crate::numeric::{simd, stats};
use crate::runtime::Monitor;

pub struct Fit {
    /// The sparse fit.
    pub coefficients: Coefficients,
    /// The fit under the ridge, if the data call for one.
    pub predictive: Option<Coefficients>,
    /// What predicts in a cohort that the fit has not seen: an intercept, and the slopes of the specific columns.
    pub unseen: (f64, Vec<f64>),
    pub effects: Effects,
    pub heterogeneity: Heterogeneity,
    /// The shared columns' standard deviations within cohorts.
    pub sds: Vec<f64>,
    /// How far each row, or each cluster, moves each unpenalised effect.
    pub influence: Mat<f64>,
    /// The selected effects.
    pub active: Vec<usize>,
    /// The unselected candidates that the unpenalised effects are adjusted for.
    pub confounders: Vec<usize>,
    pub alternatives: Vec<Alternative>,
    /// Each cohort's residual scale.
    pub scales: Vec<f64>,
    /// The share of its weight that each cohort keeps.
    pub says: Vec<f64>,
    /// Whether the effects clearly make its fit worse.
    pub unsuited: Vec<bool>,
    pub ties: Ties,
    /// Whether the quantile lies beyond a detection limit in every row, so that this fit is only of the limit.
    pub beyond_limit: bool,
    pub cases: Cases,
    /// For all of `active` together, then for each.
    pub prior_influence: Vec<Measures>,
    pub cohort_influence: Vec<Measures>,
    /// After each sweep of the mean-field method, for the standardised response.
    pub elbo: Vec<f64>,
    pub converged: bool,
}

#[derive(Clone)]
pub struct Coefficients {
    pub intercepts: Vec<f64>,
    pub slopes: Vec<f64>,
}

impl Coefficients {
    pub(super) fn new(task: Task, model: &FullModel) -> Result<Self> {
        let (design, cohorts) = (task.design, &task.design.cohorts);
        let mut slopes = in_given_units(design, &model.effects);
        let moved_in = design.moved_to_dense(&model.effects, task.monitor)?;
        let coordinates: Vec<f64> = moved(&model.dense, -1.0, &moved_in).iter().map(|x| x * cohorts.scale).collect();
        let mut intercepts = Vec::new();
        for (cohort, coordinates) in cohorts.list.iter().zip(coordinates.chunks(cohorts.width())) {
            let dense = product(cohort.to_slopes.as_ref(), column(coordinates));
            intercepts.push(cohort.centre + coordinates[0] - simd::dot(&cohort.means, dense.col_as_slice(0)));
            slopes.extend(dense.col_as_slice(0));
        }
        Ok(Self { intercepts, slopes })
    }

    /// In every row of the matrix.
    pub(super) fn fitted(&self, data: Data, monitor: &Monitor) -> Result<Vec<f64>> {
        let mut fitted = data.combine(&self.slopes, monitor)?;
        fitted.iter_mut().zip(data.cohort).for_each(|(value, &cohort)| *value += self.intercepts[cohort]);
        Ok(fitted)
    }

    /// The rows' mean specific slopes, and the intercept that then leaves the right share of all rows below the fit.
    /// So the differences between cohorts widen the quantiles, as they should for one that is yet to be seen.
    pub(super) fn for_unseen_cohort(&self, task: Task, shift: f64) -> Result<(f64, Vec<f64>)> {
        let (data, cohorts) = (task.design.data, &task.design.cohorts);
        let (shared, own) = self.slopes.split_at(data.shared.len());
        let mean_slope = |position: usize| {
            let known = cohorts.list.iter().enumerate().filter(|(_, it)| it.determined.get(position) != Some(&false));
            let weighted = known
                .map(|(k, it)| (own[k * data.specific.len() + position], simd::sum(&cohorts.weights[it.rows.clone()])));
            let (sum, total) =
                weighted.fold((0.0, 0.0), |sums, (slope, weight)| (sums.0 + slope * weight, sums.1 + weight));
            if total > 0.0 { sum / total } else { 0.0 }
        };
        let means: Vec<f64> = (0..data.specific.len()).map(mean_slope).collect();
        let fitted = data.combine(&[shared, &means.repeat(cohorts.list.len())].concat(), task.monitor)?;
        let residuals: Vec<f64> = cohorts.order.iter().map(|&row| data.response[row] - fitted[row]).collect();
        Ok((stats::weighted_quantile(&residuals, &cohorts.weights, task.quantile) + shift, means))
    }
}

/// How sure each effect is.
pub struct Effects {
    /// Whether the rows can show the effect at all.
    pub estimable: Vec<bool>,
    pub probabilities: Vec<f64>,
    /// The estimate that an unselected effect would have in the model, and what confounders add to an unpenalised one.
    pub if_added: Vec<f64>,
    pub errors: Vec<f64>,
    /// Infinite for an unselected effect, whose error is a posterior's.
    pub degrees_of_freedom: Vec<f64>,
}

impl Effects {
    pub(super) fn new(
        design: &Candidates,
        model: &Model,
        inclusion: &Inclusion,
        sandwich: &Errors,
        shifts: &[f64],
    ) -> Self {
        let (mut if_added, mut variances): (Vec<f64>, Vec<f64>) = inclusion.if_real.iter().copied().unzip();
        let mut degrees_of_freedom = vec![f64::INFINITY; variances.len()];
        for (&active, own) in model.active.iter().zip(&sandwich.active) {
            (if_added[active], variances[active]) = (0.0, own.error.powi(2) + inclusion.selection_variances[active]);
            degrees_of_freedom[active] = own.degrees_of_freedom;
        }
        model.active.iter().zip(shifts).for_each(|(&active, &shift)| if_added[active] = shift);
        let mut effects = Self {
            estimable: design.sds.iter().map(|&sd| sd > 0.0).collect(),
            probabilities: inclusion.probabilities.clone(),
            if_added: in_given_units(design, &if_added),
            errors: in_given_units(design, &variances.into_iter().map(f64::sqrt).collect::<Vec<_>>()),
            degrees_of_freedom,
        };
        for own in &sandwich.dense {
            effects.estimable.push(own.error.is_finite());
            effects.degrees_of_freedom.push(own.degrees_of_freedom);
            effects.probabilities.push(1.0);
            effects.if_added.push(0.0);
            effects.errors.push(own.error * design.cohorts.scale);
        }
        effects
    }
}

/// Results for each row of the matrix.
pub struct Cases {
    /// Of the sparse fit, whatever the limits.
    pub fitted: Vec<f64>,
    /// The posterior standard deviation of the fitted quantile; NaN in a row that the fit did not use.
    pub sds: Vec<f64>,
    pub influence: Vec<Measures>,
}

impl Cases {
    pub(super) fn new(task: Task, model: &FullModel, fitted: Vec<f64>, variances: &[f64]) -> Self {
        let (cohorts, rows) = (&task.design.cohorts, fitted.len());
        let measures = influence::of_cases(cohorts, task.quantile, &model.residuals, variances);
        let mut cases = Self { fitted, sds: vec![f64::NAN; rows], influence: vec![influence::NO_INFLUENCE; rows] };
        for (at, &row) in cohorts.order.iter().enumerate() {
            (cases.sds[row], cases.influence[row]) = (variances[at].sqrt() * cohorts.scale, measures[at]);
        }
        cases
    }
}

pub(super) fn influence(design: &Candidates, model: &Model, errors: &Errors) -> Mat<f64> {
    let (Candidates { data, cohorts, sds, .. }, given) = (design, &errors.influence);
    let by_row = data.cluster.is_none();
    let mut influence = Mat::zeros(if by_row { data.response.len() } else { given.nrows() }, data.unpenalized);
    for (slot, &candidate) in model.active[..model.selectable(design).start].iter().enumerate() {
        for (unit, value) in given.col_as_slice(slot).iter().enumerate() {
            influence[(if by_row { cohorts.order[unit] } else { unit }, candidate)] =
                value * cohorts.scale / sds[candidate];
        }
    }
    influence
}

fn in_given_units(design: &Candidates, effects: &[f64]) -> Vec<f64> {
    design.slopes(effects).into_iter().map(|slope| slope * design.cohorts.scale).collect()
}
