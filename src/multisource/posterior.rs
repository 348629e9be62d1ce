//! The normal approximation to one model's posterior.

use faer::{Accum, Mat};

use super::calibration::Calibration;
use super::candidates::Candidates;
use super::newton::{Model, factor_with_prior, unwhiten};
use crate::error::Result;
use crate::numeric::gram::weighted_gram;
use crate::numeric::linalg::{Cholesky, par_multiply};
use crate::runtime::Monitor;

/// One quantile's task.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub design: &'a Candidates<'a>,
    pub quantile: f64,
    pub monitor: &'a Monitor,
}

#[derive(Clone)]
pub struct Posterior {
    /// At the mode.
    pub model: Model,
    /// c·g in each row.
    pub slopes: Vec<f64>,
    /// J, the expected information on the active effects.
    pub information: Cholesky,
}

impl Posterior {
    pub fn new(task: Task, calibration: &Calibration, mut model: Model) -> Result<Self> {
        let Task { design, monitor, .. } = task;
        let precisions = model.precisions(design, calibration.slab);
        let slopes = model.minimise(&design.cohorts, &calibration.loss, &precisions, monitor)?.slopes;
        let gram = weighted_gram(model.columns(), &calibration.weights, monitor)?;
        Ok(Self { model, slopes, information: factor_with_prior(gram, &precisions)? })
    }

    /// What the priors charge for the active set, in Laplace's approximation.
    pub fn complexity(&self, design: &Candidates, slab: f64) -> f64 {
        let log_prior =
            |(size, usable): (usize, usize)| (0..size).map(|others| prior_odds(others, usable)).sum::<f64>();
        0.5 * (self.information.log_determinant() + self.model.selectable(design).len() as f64 * slab.ln())
            - self.model.sizes(design).into_iter().zip(design.usable).map(log_prior).sum::<f64>()
    }

    /// The active columns times L⁻ᵀ, where J = L·Lᵀ.
    pub fn whitened_columns(&self) -> Mat<f64> {
        let mut columns = Mat::zeros(self.slopes.len(), self.model.active.len());
        par_multiply(columns.as_mut(), Accum::Replace, 1.0, self.model.columns(), self.covariance_root().as_ref());
        columns
    }

    /// L⁻ᵀ, whose product with its transpose is the covariance of the active effects.
    pub fn covariance_root(&self) -> Mat<f64> {
        let mut root = Mat::identity(self.model.active.len(), self.model.active.len());
        unwhiten(&self.information, root.as_mut());
        root
    }

    /// The posterior variance of each active effect.
    pub fn variances(&self) -> Vec<f64> {
        self.covariance_root().row_iter().map(|row| row.squared_norm_l2()).collect()
    }

    /// The posterior variance of each row's fitted value, vᵢ.
    pub fn fitted_variances(&self, design: &Candidates, calibration: &Calibration) -> Vec<f64> {
        let (cohorts, whitened) = (&design.cohorts, self.whitened_columns());
        let mut variances = vec![0.0; cohorts.rows()];
        let add_squares = |sums: &mut [f64], values: &[f64], factor: f64| {
            sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value * value);
        };
        (0..whitened.ncols()).for_each(|slot| add_squares(&mut variances, whitened.col_as_slice(slot), 1.0));
        for (index, cohort) in cohorts.list.iter().enumerate() {
            let rows = &cohort.rows;
            for (direction, variance) in calibration.dense_variances(cohorts, index).into_iter().enumerate() {
                add_squares(
                    &mut variances[rows.clone()],
                    &cohorts.basis.col_as_slice(direction)[rows.clone()],
                    variance,
                );
            }
        }
        variances
    }

    pub fn held_out(&self, design: &Candidates, calibration: &Calibration) -> Vec<f64> {
        calibration.held_out(&self.model.residuals, &self.slopes, &self.fitted_variances(design, calibration))
    }
}

/// The prior log odds of one more effect in a block that has `size` of its `usable` candidates.
///
/// The share of real effects has a uniform prior, but no candidate is presumed likelier than not: the last few of a
/// short list would be selected on no evidence.
pub fn prior_odds(size: usize, usable: usize) -> f64 {
    if size < usable { ((size + 1) as f64 / (usable - size) as f64).ln().min(0.0) } else { f64::NEG_INFINITY }
}
