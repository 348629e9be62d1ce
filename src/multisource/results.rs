//! A fit in the user's units and row order.
//!
//! Effects are listed shared ones first, then the specific ones cohort by cohort, whether or not these are selected.

use super::candidates::Candidates;
use super::correction::Errors;
use super::descent::FullModel;
use super::inclusion::{Alternative, Inclusion};
use super::influence::{self, Measures};
use super::newton::{Model, moved};
use super::posterior::Task;
use crate::error::Result;
use crate::numeric::linalg::{column, product};
use crate::numeric::simd;

pub struct Fit {
    /// The sparse fit.
    pub coefficients: Coefficients,
    /// The fit under the ridge, if the data call for one.
    pub predictive: Option<Coefficients>,
    pub effects: Effects,
    /// The selected effects.
    pub active: Vec<usize>,
    pub alternatives: Vec<Alternative>,
    /// Each cohort's residual scale.
    pub scales: Vec<f64>,
    pub cases: Cases,
    /// For all of `active` together, then for each.
    pub prior_influence: Vec<Measures>,
    pub cohort_influence: Vec<Measures>,
    /// After each sweep of the mean-field method, for the standardised response.
    pub elbo: Vec<f64>,
    pub converged: bool,
}

pub struct Coefficients {
    pub intercepts: Vec<f64>,
    pub slopes: Vec<f64>,
}

impl Coefficients {
    pub(super) fn new(task: Task, model: &FullModel) -> Result<Self> {
        let (design, cohorts) = (task.design, &task.design.cohorts);
        let mut slopes = in_given_units(design, &model.effects);
        let moved_in =
            cohorts.coordinates(&design.combine_given(model.effects.iter().copied().enumerate(), task.monitor)?);
        let coordinates: Vec<f64> = moved(&model.dense, -1.0, &moved_in).iter().map(|x| x * cohorts.scale).collect();
        let mut intercepts = Vec::new();
        for (cohort, coordinates) in cohorts.list.iter().zip(coordinates.chunks(cohorts.width())) {
            let dense = product(cohort.to_slopes.as_ref(), column(coordinates));
            intercepts.push(cohort.centre + coordinates[0] - simd::dot(&cohort.means, dense.col_as_slice(0)));
            slopes.extend(dense.col_as_slice(0));
        }
        Ok(Self { intercepts, slopes })
    }
}

/// How sure each effect is.
pub struct Effects {
    /// Whether the rows can show the effect at all.
    pub estimable: Vec<bool>,
    pub probabilities: Vec<f64>,
    /// The estimate that an unselected effect would have in the model; zero for the others.
    pub if_added: Vec<f64>,
    pub errors: Vec<f64>,
}

impl Effects {
    pub(super) fn new(design: &Candidates, model: &Model, inclusion: &Inclusion, sandwich: &Errors) -> Self {
        let (mut if_added, mut errors) = (inclusion.effects.clone(), inclusion.errors.clone());
        for (&active, &error) in model.active.iter().zip(&sandwich.active) {
            (if_added[active], errors[active]) = (0.0, error);
        }
        let mut effects = Self {
            estimable: design.sds.iter().map(|&sd| sd > 0.0).collect(),
            probabilities: inclusion.probabilities.clone(),
            if_added: in_given_units(design, &if_added),
            errors: in_given_units(design, &errors),
        };
        for row in design.cohorts.list.iter().flat_map(|cohort| cohort.to_slopes.row_iter()) {
            let varies = row.norm_max() > 0.0;
            effects.estimable.push(varies);
            effects.probabilities.push(f64::from(varies));
            effects.if_added.push(0.0);
        }
        effects.errors.extend(sandwich.dense.iter().map(|error| error * design.cohorts.scale));
        effects
    }
}

/// Results for each row.
pub struct Cases {
    pub residuals: Vec<f64>,
    /// The posterior standard deviation of the fitted quantile.
    pub sds: Vec<f64>,
    pub influence: Vec<Measures>,
}

impl Cases {
    pub(super) fn new(task: Task, model: &FullModel, variances: &[f64]) -> Self {
        let (design, cohorts, rows) = (task.design, &task.design.cohorts, task.design.cohorts.rows());
        let measures = influence::of_cases(cohorts, task.quantile, &model.residuals, variances);
        let mut cases = Self { residuals: vec![0.0; rows], sds: vec![0.0; rows], influence: vec![[0.0; 5]; rows] };
        for cohort in &cohorts.list {
            for (at, &row) in cohort.rows.clone().zip(&cohorts.order[cohort.rows.clone()]) {
                let fitted = (cohorts.response[at] - model.residuals[at]) * cohorts.scale;
                cases.residuals[row] = design.data.response[row] - cohort.centre - fitted;
                cases.sds[row] = variances[at].sqrt() * cohorts.scale;
                cases.influence[row] = measures[at];
            }
        }
        cases
    }
}

fn in_given_units(design: &Candidates, effects: &[f64]) -> Vec<f64> {
    let convert = |(effect, &sd): (&f64, &f64)| if sd > 0.0 { effect * design.cohorts.scale / sd } else { 0.0 };
    effects.iter().zip(&design.sds).map(convert).collect()
}
