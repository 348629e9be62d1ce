//! The paper's mean-field algorithm (its Algorithm 1), with the misprints corrected.
//!
//! A sweep updates the covariances once, which is the costly part, and then takes the means, the latent ξ and σ to
//! their joint optimum. Every update raises the ELBO, and the fixed points are those of the paper's sweep.

use std::ops::Range;

use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::triangular_inverse::invert_lower_triangular;
use faer::{Accum, Mat, Par};
use statrs::function::beta::ln_beta;
use statrs::function::gamma::{digamma, ln_gamma};

use super::descent::FullModel;
use super::loss::{Evaluation, SmoothedLoss};
use super::newton::Model;
use super::newton::factor_shifted;
use super::posterior::Task;
use super::search::State;
use super::settings::{DENSE_PRIOR_SD, MOST_SWEEPS, SPIKE_TOTAL, SWEEP_TOLERANCE};
use crate::error::Result;
use crate::numeric::gram::Tiled;
use crate::numeric::simd;
use crate::numeric::special::sigmoid;
use crate::runtime::Monitor;

/// Each round of ξ and σ, or of γ and π, cuts the distance to their joint optimum to about a third.
const INNER_ROUNDS: usize = 4;

/// The priors. Variances and the rate are in the user's units; `None` takes a default in standardised ones.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hyperparameters {
    /// τ₀².
    pub spike_variance: Option<f64>,
    /// τ₁².
    pub slab_variance: Option<f64>,
    /// The diagonal of Σ₀.
    pub specific_variance: Option<f64>,
    /// r₀ and s₀, in σ ~ IG(r₀/2, s₀/2).
    pub scale_shape: Option<f64>,
    pub scale_rate: Option<f64>,
    /// a₀ and b₀, in π ~ Beta(a₀, b₀).
    pub prior_included: Option<f64>,
    pub prior_excluded: Option<f64>,
}

/// E ξ and E 1/ξ under the density ∝ ξ^(−½)·exp(−(χ/ξ + ψξ)/2). At order ½ the Bessel functions cancel.
fn gig_moments(chi: f64, psi: f64) -> (f64, f64) {
    let ratio = (chi / psi).sqrt();
    (ratio + 1.0 / psi, 1.0 / ratio)
}

/// What the mean-field method found.
pub struct Variational {
    /// The candidates with γ above ½.
    pub model: Model,
    /// E γ for each candidate.
    pub inclusion: Vec<f64>,
    pub elbo: Vec<f64>,
    pub converged: bool,
}

pub fn fit(task: Task, start: &State, given: &Hyperparameters, correction: bool) -> Result<Variational> {
    let own_design =
        given.specific_variance.map(|variance| task.design.with_dense_prior(variance, task.monitor)).transpose()?;
    let own = Task { design: own_design.as_ref().unwrap_or(task.design), ..task };
    let fitted_variances = start.posterior.fitted_variances(task.design, &start.calibration);
    let field = MeanField::fit(own, &start.posterior.model.in_design(own.design), fitted_variances, given)?;
    let mut model = field.selected(own);
    if correction {
        field.correct(own, &mut model)?;
    }
    let MeanField { inclusion, elbo, converged, .. } = field;
    Ok(Variational { model: model.in_design(task.design), inclusion, elbo, converged })
}

/// The variational distribution.
struct MeanField {
    means: FullModel,
    inclusion: Vec<f64>,
    elbo: Vec<f64>,
    converged: bool,
    /// The variance of each row's fitted value.
    fitted_variances: Vec<f64>,
    /// c = E 1/σ.
    precision: f64,
    /// Each candidate's spike and slab variances, both zero if it can have no effect.
    priors: Vec<[f64; 2]>,
}

/// What the ELBO and the other updates need of the normal factors' covariances.
struct Covariances {
    candidates: Vec<f64>,
    dense: Vec<f64>,
    rows: Vec<f64>,
    /// Of the covariances relative to the priors that they were computed under.
    log_determinant: f64,
}

impl MeanField {
    /// Runs from the search's model: from a cold start the mean field loses most effects once p passes N.
    fn fit(task: Task, model: &Model, fitted_variances: Vec<f64>, given: &Hyperparameters) -> Result<Self> {
        let design = task.design;
        let usable = design.usable.iter().sum::<usize>().max(1) as f64;
        let prior = |&sd: &f64| {
            let standardised = |variance: f64| variance * (sd / design.cohorts.scale).powi(2);
            let spike = given.spike_variance.map_or(SPIKE_TOTAL / usable, standardised);
            if sd > 0.0 { [spike, given.slab_variance.map_or(1.0, standardised)] } else { [0.0; 2] }
        };
        let mut field = Self {
            means: FullModel::from_sparse(task, model),
            inclusion: vec![0.0; design.candidates()],
            elbo: Vec::new(),
            converged: false,
            fitted_variances,
            precision: 1.0,
            priors: design.sds.iter().map(prior).collect(),
        };
        model.active.iter().for_each(|&active| field.inclusion[active] = 1.0);
        design.unpenalized().for_each(|candidate| field.priors[candidate] = [DENSE_PRIOR_SD.powi(2); 2]);
        field.precision = design.cohorts.rows() as f64 / field.loss(task.quantile, &model.residuals).total;
        field.update_scale(task, given);
        while !field.converged && field.elbo.len() < MOST_SWEEPS {
            let elbo = field.sweep(task, given)?;
            field.converged = field.elbo.last().is_some_and(|last| elbo - last < SWEEP_TOLERANCE);
            field.elbo.push(elbo);
        }
        Ok(field)
    }

    /// The reciprocal of D: each candidate's prior variance at the current γ.
    fn prior_variances(&self) -> Vec<f64> {
        let variance = |(&[spike, slab], gamma): (&[f64; 2], &f64)| match spike > 0.0 {
            true => 1.0 / (gamma / slab + (1.0 - gamma) / spike),
            false => 0.0,
        };
        self.priors.iter().zip(&self.inclusion).map(variance).collect()
    }

    /// The negative ELBO as a function of the mean residuals, with ξ at its optimum: c·Σ(m/2 + (τ − ½)·r).
    fn loss(&self, quantile: f64, residuals: &[f64]) -> Evaluation {
        let precision = self.precision;
        Evaluation::of(
            residuals,
            [&self.fitted_variances; 2],
            #[inline(always)]
            move |residual, variance, _| {
                let root = (residual * residual + variance).sqrt();
                let (tilt, weight) = (precision * (quantile - 0.5), 0.5 * precision / root);
                (weight * root * root + tilt * residual, weight * residual + tilt, weight * variance / (root * root))
            },
        )
    }

    /// One update of every factor. Returns the ELBO.
    fn sweep(&mut self, task: Task, given: &Hyperparameters) -> Result<f64> {
        let variances = self.prior_variances();
        let covariances = self.covariances(task, &variances)?;
        self.fitted_variances = covariances.rows;
        let mut means = self.means.clone();
        means.descend(task, |residuals| self.loss(task.quantile, residuals), &variances, 0.01 * SWEEP_TOLERANCE)?;
        self.means = means;

        let mut elbo = 0.5 * covariances.log_determinant;
        let dense = self.means.dense.iter().zip(&covariances.dense).zip(&task.design.cohorts.precisions);
        elbo +=
            dense.map(|((mean, variance), precision)| 0.5 * (1.0 - precision * (mean * mean + variance))).sum::<f64>();
        let square = |j: usize| self.means.effects[j].powi(2) + covariances.candidates[j];
        elbo += task.design.unpenalized().map(|j| 0.5 * (1.0 - square(j) / variances[j])).sum::<f64>();
        for block in task.design.blocks() {
            let members: Vec<usize> =
                block.filter(|&j| variances[j] > 0.0 && j >= task.design.data.unpenalized).collect();
            elbo += members.iter().map(|&j| 0.5 * (1.0 + variances[j].ln())).sum::<f64>();
            elbo += self.update_inclusion(&members, &covariances.candidates, given);
        }
        Ok(elbo + self.update_scale(task, given))
    }

    /// Equations 9 and 12: Σ = (XᵀWX + D)⁻¹ for the shared block and for each cohort's.
    fn covariances(&self, task: Task, variances: &[f64]) -> Result<Covariances> {
        let (design, cohorts) = (task.design, &task.design.cohorts);
        let moments = self.means.residuals.iter().zip(&self.fitted_variances).map(|(r, v)| (r * r + v).sqrt());
        let roots: Vec<f64> = moments.map(|root| (0.5 * self.precision / root).sqrt()).collect();
        let tile = |rows: Range<usize>, columns: Range<usize>| {
            let mut tile = design.tile(&rows, columns.clone(), |cell, root| f64::from(cell) * root, &roots);
            for (j, variance) in variances[columns].iter().enumerate() {
                let sd = variance.sqrt();
                tile.col_as_slice_mut(j).iter_mut().for_each(|cell| *cell *= sd);
            }
            tile
        };
        let (mut candidates, mut dense, mut leverages) = (Vec::new(), Vec::new(), vec![0.0; cohorts.rows()]);
        let shared = Tiled { rows: 0..cohorts.rows(), columns: design.blocks()[0].clone(), tile: &tile };
        let mut log_determinant = normal_block(&shared, &mut candidates, &mut leverages, task.monitor)?;
        for (index, cohort) in cohorts.list.iter().enumerate() {
            let specific = Tiled { rows: cohort.rows.clone(), columns: design.candidates_of(index), tile: &tile };
            log_determinant += normal_block(&specific, &mut candidates, &mut leverages, task.monitor)?;
            let precisions = cohorts.precisions_of(index);
            let tile = |rows: Range<usize>, columns: Range<usize>| {
                let cell = |row: usize, j: usize| roots[row] * cohorts.basis[(row, j)] / precisions[j].sqrt();
                Mat::from_fn(rows.len(), columns.len(), |i, j| cell(rows.start + i, columns.start + j))
            };
            let own = Tiled { rows: cohort.rows.clone(), columns: 0..cohorts.width(), tile };
            log_determinant += normal_block(&own, &mut dense, &mut leverages, task.monitor)?;
        }
        candidates.iter_mut().zip(variances).for_each(|(share, variance)| *share *= variance);
        dense.iter_mut().zip(&cohorts.precisions).for_each(|(share, precision)| *share /= precision);
        let rows = leverages.iter().zip(&roots).map(|(leverage, root)| leverage / (root * root)).collect();
        Ok(Covariances { candidates, dense, rows, log_determinant })
    }

    /// Equations 8 and 13 for one block. Returns the ELBO's terms in γ and π, the effects' log prior among them.
    fn update_inclusion(&mut self, members: &[usize], variances: &[f64], given: &Hyperparameters) -> f64 {
        let prior = [given.prior_included, given.prior_excluded].map(|count| count.unwrap_or(1.0));
        let log_density = |&j: &usize| {
            let square = self.means.effects[j].powi(2) + variances[j];
            self.priors[j].map(|variance| -0.5 * (variance.ln() + square / variance))
        };
        let densities: Vec<[f64; 2]> = members.iter().map(log_density).collect();
        let beta = |inclusion: &[f64]| {
            let included: f64 = members.iter().map(|&j| inclusion[j]).sum();
            (prior[0] + included, prior[1] + (members.len() as f64 - included).max(0.0))
        };
        for _ in 0..INNER_ROUNDS {
            let (a, b) = beta(&self.inclusion);
            let odds = digamma(a) - digamma(b);
            members
                .iter()
                .zip(&densities)
                .for_each(|(&j, [spike, slab])| self.inclusion[j] = sigmoid(odds + slab - spike));
        }
        let expected = |share: f64, density: f64| if share > 0.0 { share * (density - share.ln()) } else { 0.0 };
        let terms = members
            .iter()
            .zip(&densities)
            .map(|(&j, &[spike, slab])| expected(self.inclusion[j], slab) + expected(1.0 - self.inclusion[j], spike));
        let (a, b) = beta(&self.inclusion);
        terms.sum::<f64>() + ln_beta(a, b) - ln_beta(prior[0], prior[1])
    }

    /// Equations 10 and 11. Returns the ELBO's terms in ξ and σ, the expected log-likelihood among them.
    fn update_scale(&mut self, task: Task, given: &Hyperparameters) -> f64 {
        let (cohorts, spread) = (&task.design.cohorts, task.quantile * (1.0 - task.quantile));
        let (skew, stretch) = ((1.0 - 2.0 * task.quantile) / spread, 2.0 / spread); // κ₁ and κ₂²
        let prior_shape = 0.5 * given.scale_shape.unwrap_or(4.0);
        let prior_rate = 0.5 * given.scale_rate.map_or(1.0, |rate| rate / cohorts.scale);
        let (rows, mut elbo) = (cohorts.rows() as f64, 0.0);
        for _ in 0..INNER_ROUNDS {
            let psi = self.precision / (2.0 * spread);
            let terms = self.means.residuals.iter().zip(&self.fitted_variances).map(|(residual, variance)| {
                let square = residual * residual + variance;
                let (mean, reciprocal) = gig_moments(self.precision * square / stretch, psi);
                (skew * skew * mean - 2.0 * skew * residual + square * reciprocal) / stretch + 2.0 * mean
            });
            let (shape, rate) = (prior_shape + 1.5 * rows, prior_rate + 0.5 * terms.sum::<f64>());
            self.precision = shape / rate;
            elbo = 0.5 * rows * (1.0 - (stretch * psi).ln()) + ln_gamma(shape) - shape * rate.ln();
        }
        elbo + prior_shape * prior_rate.ln() - ln_gamma(prior_shape)
    }

    /// The candidates with γ above ½, at γ·μ.
    fn selected(&self, task: Task) -> Model {
        let chosen = (0..self.inclusion.len()).filter(|&j| self.inclusion[j] > 0.5);
        Model::new(
            task.design,
            self.means.dense.clone(),
            chosen.map(|j| (j, self.inclusion[j] * self.means.effects[j])),
        )
    }

    /// The low-rank correction (equation 15) with the unselected effects at zero: minimises the expected check loss
    /// and the prior over the rest.
    fn correct(&self, task: Task, model: &mut Model) -> Result<()> {
        let bandwidths: Vec<f64> = self.fitted_variances.iter().map(|variance| variance.sqrt()).collect();
        let multipliers = vec![self.precision; bandwidths.len()];
        let loss = SmoothedLoss { quantile: task.quantile, multipliers, bandwidths };
        let variances = self.prior_variances();
        let precisions: Vec<f64> = model.active.iter().map(|&active| 1.0 / variances[active]).collect();
        model.minimise(&task.design.cohorts, &loss, &precisions, task.monitor).map(drop)
    }
}

/// For B = W^½·X·D^−½: appends the diagonal of (I + BᵀB)⁻¹ to `shares`, adds that of B(I + BᵀB)⁻¹Bᵀ to `leverages`,
/// and returns the inverse's log determinant. A wide B goes through Woodbury's identity.
fn normal_block(
    matrix: &Tiled<impl Fn(Range<usize>, Range<usize>) -> Mat<f64> + Sync>,
    shares: &mut Vec<f64>,
    leverages: &mut [f64],
    monitor: &Monitor,
) -> Result<f64> {
    if matrix.columns.is_empty() {
        return Ok(0.0);
    }
    let factor = factor_shifted(matrix.gram(monitor)?, 1.0)?;
    monitor.check()?;
    let mut inverse = Mat::zeros(factor.lower().nrows(), factor.lower().nrows());
    invert_lower_triangular(inverse.as_mut(), factor.lower(), Par::Seq);
    let column_squares = |matrix: &Mat<f64>| -> Vec<f64> {
        (0..matrix.ncols()).map(|j| matrix.col_as_slice(j)).map(|cells| simd::dot(cells, cells)).collect()
    };
    let long = matrix.map_panels(monitor, |panel| {
        let (lower, full) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
        let mut whitened = Mat::zeros(panel.nrows(), panel.ncols());
        triangular::matmul(&mut whitened, full, Accum::Replace, &inverse, lower, panel, full, 1.0, Par::Seq);
        column_squares(&whitened)
    })?;
    let (mut of_columns, mut of_rows) = (column_squares(&inverse), long.concat());
    if matrix.is_wide() {
        std::mem::swap(&mut of_columns, &mut of_rows);
        of_columns.iter_mut().chain(&mut of_rows).for_each(|value| *value = (1.0 - *value).max(f64::EPSILON));
    }
    shares.extend(of_columns);
    leverages[matrix.rows.clone()].iter_mut().zip(of_rows).for_each(|(sum, leverage)| *sum += leverage);
    Ok(-factor.log_determinant())
}
