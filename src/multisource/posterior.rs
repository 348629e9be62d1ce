//! The normal approximation to one model's posterior, and that model's evidence.

use faer::{Accum, Mat};
use statrs::function::beta::ln_beta;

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
    /// The part of `evidence` that the priors charge for the active set.
    pub complexity: f64,
    /// F, the log posterior of the active set, up to a term that depends on the calibration alone.
    pub evidence: f64,
}

impl Posterior {
    pub fn new(task: Task, calibration: &Calibration, mut model: Model) -> Result<Self> {
        let Task { design, monitor, .. } = task;
        let precisions = vec![1.0 / calibration.slab; model.active.len()];
        let (objective, loss) = model.minimise(&design.cohorts, &calibration.loss, &precisions, monitor)?;
        let gram = weighted_gram(model.columns(), &calibration.weights, monitor)?;
        let information = factor_with_prior(gram, &precisions)?;
        let log_prior = |(size, usable): (usize, usize)| ln_beta((1 + size) as f64, (1 + usable - size) as f64);
        let complexity = 0.5 * (information.log_determinant() + model.active.len() as f64 * calibration.slab.ln())
            - model.sizes(design).into_iter().zip(design.usable).map(log_prior).sum::<f64>();
        Ok(Self { model, slopes: loss.slopes, information, complexity, evidence: -objective - complexity })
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

    /// The log odds of the model against the same without each active effect.
    pub fn odds_of_keeping(&self, design: &Candidates, slab: f64) -> Vec<f64> {
        let Model { active, effects, .. } = &self.model;
        let sizes = self.model.sizes(design);
        let odds = |(slot, variance): (usize, f64)| {
            let block = design.block_of(active[slot]);
            0.5 * (effects[slot].powi(2) / variance + (variance / slab).ln())
                + prior_odds(sizes[block] - 1, design.usable[block])
        };
        self.variances().into_iter().enumerate().map(odds).collect()
    }
}

/// The prior log odds of one more effect in a block that has `size` of its `usable` candidates.
pub fn prior_odds(size: usize, usable: usize) -> f64 {
    if size < usable { ((size + 1) as f64 / (usable - size) as f64).ln() } else { f64::NEG_INFINITY }
}
