//! Each cohort's own estimate of the shared effects, and whether the cohorts agree.

use faer::Mat;

use super::candidates::Candidates;
use super::correction;
use super::data::Data;
use super::descent::FullModel;
use super::errors::{Errors, critical_value};
use super::posterior::Task;
use super::results::Coefficients;
use super::search::State;
use super::settings::COMPARED_LEVEL;
use super::units;
use crate::error::Result;
use crate::numeric::special::{chi_square_tail, normal_quantile};

/// For the shared effects in the model, ascending. NaN marks what the rows cannot show.
pub struct Heterogeneity {
    /// Cohorts × effects, in the user's units.
    pub estimates: Mat<f64>,
    pub errors: Mat<f64>,
    pub degrees_of_freedom: Mat<f64>,
    /// That all cohorts have the same effect.
    pub p_values: Vec<f64>,
    /// What other units seem to multiply each cohort's each effect by; mostly one.
    pub units: Mat<f64>,
}

impl Heterogeneity {
    /// Refits the `active` effects with every one free in every cohort that has the rows for it, and so the `confounders`.
    pub fn new(task: Task, active: &[usize], confounders: &[usize]) -> Result<Self> {
        let (Task { design, monitor, .. }, cohorts) = (task, &task.design.cohorts);
        let (mut free, shared) = design.columns_of(active);
        let others: Vec<usize> =
            confounders.iter().map(|&at| design.data.shared[at]).filter(|column| !free.contains(column)).collect();
        free.extend(others);
        let unknown = Mat::full(cohorts.list.len(), shared, f64::NAN);
        let (estimates, errors, p_values) = (unknown.clone(), unknown.clone(), vec![f64::NAN; shared]);
        let units = Mat::full(cohorts.list.len(), shared, 1.0);
        let mut result = Self { estimates, errors, degrees_of_freedom: unknown, p_values, units };
        let can_show =
            |&index: &usize| cohorts.list[index].rows.len() > free.len() + 1 && !cohorts.list[index].is_constant;
        let able: Vec<usize> = (0..cohorts.list.len()).filter(can_show).collect();
        if shared == 0 || able.is_empty() {
            return Ok(result);
        }
        let rows: Vec<usize> =
            able.iter().flat_map(|&index| &cohorts.order[cohorts.list[index].rows.clone()]).copied().collect();
        let data = Data { rows: &rows, shared: &[], unpenalized: 0, specific: &free, ..design.data };
        let task = Task { design: &Candidates::new(data, false, monitor)?, ..task };
        let state = State::empty(task)?;
        let (model, bandwidth) = correction::refit(task, &state)?;
        let slopes = Coefficients::new(task, &FullModel::from_sparse(task, &model))?.slopes;
        let errors = Errors::new(task, &state, &model, bandwidth)?.dense;
        let mut known = vec![Vec::new(); shared];
        for (effect, known) in known.iter_mut().enumerate() {
            for (place, &cohort) in able.iter().enumerate() {
                let at = place * free.len() + effect;
                let (error, degrees) = (errors[at].error * task.design.cohorts.scale, errors[at].degrees_of_freedom);
                if error.is_finite() {
                    (result.estimates[(cohort, effect)], result.errors[(cohort, effect)]) = (slopes[at], error);
                    result.degrees_of_freedom[(cohort, effect)] = degrees;
                    known.extend(as_normal(error, degrees).map(|error| (place, slopes[at], error)));
                }
            }
            if known.len() > 1 {
                result.p_values[effect] = cochran(known);
            }
        }
        let ratios = units::ratios(&task.design.cohorts, &known);
        able.iter().enumerate().for_each(|(place, &cohort)| result.units.row_mut(cohort).copy_from(ratios.row(place)));
        Ok(result)
    }
}

/// The normal error that gives the same interval as Student's law does, or none without a degree of freedom.
///
/// Cochran's test weighs most the cohort whose error is smallest, and so the one that has underestimated it most.
fn as_normal(error: f64, degrees_of_freedom: f64) -> Option<f64> {
    Some(error * critical_value(degrees_of_freedom, COMPARED_LEVEL)? / normal_quantile(0.5 + 0.5 * COMPARED_LEVEL))
}

/// The p-value that some cohorts' independent estimates, with these errors, have one mean.
fn cochran(estimates: &[(usize, f64, f64)]) -> f64 {
    let least = estimates.iter().map(|it| it.2).fold(f64::INFINITY, f64::min);
    let weighted =
        |value: fn(f64) -> f64| estimates.iter().map(|&(_, x, error)| value(x) * (least / error).powi(2)).sum::<f64>();
    let mean = weighted(|x| x) / weighted(|_| 1.0);
    chi_square_tail(
        estimates.iter().map(|(_, x, error)| ((x - mean) / error).powi(2)).sum(),
        (estimates.len() - 1) as f64,
    )
}
