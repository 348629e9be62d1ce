//! A sparse mixture of regressions and a few outliers, fitted by expectation-maximisation (EM).

use super::noise::Tails;
use super::sample::{Sample, position_of_largest};
use super::settings::{COMPONENT_COST, POOLED_ROWS, SCREEN_EVERY, START_REACH};
use super::stepwise::Stepwise;
use crate::error::Result;
use crate::numeric::simd::{axpy, sum, sum_over, vectorized};
use crate::numeric::special;
use crate::runtime::Monitor;

/// Smaller logarithms stand for zero: products of their exponentials would be subnormal, which is slow.
pub const LEAST_LOG: f64 = -200.0;

/// One regression of the mixture.
#[derive(Clone, Debug, Default)]
pub struct Component {
    /// Columns and their coefficients: every rough one, the intercept, then the sparse ones in use.
    pub terms: Vec<(usize, f64)>,
    /// Components of one group share their rough coefficients. Groups are numbered without gaps.
    pub group: usize,
    /// Its share of all rows.
    pub share: f64,
    /// The terms of its share's logit, the intercept first, and each row's share. Both are empty if that is constant.
    pub gate: Vec<(usize, f64)>,
    pub shares: Vec<f64>,
    /// The squared scale of the errors.
    pub variance: f64,
    /// Each row's probability of belonging here (R).
    pub posterior: Vec<f64>,
    pub residuals: Vec<f64>,
    /// Each row's weight in the next least-squares step (R·U).
    pub weights: Vec<f64>,
}

#[derive(Clone, Debug)]
pub struct Mixture {
    pub components: Vec<Component>,
    pub tails: Tails,
    pub separate_variances: bool,
    /// −2 log likelihood plus the costs of the slopes in use.
    pub objective: f64,
}

/// What every fit to one sample shares.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub sample: &'a Sample,
    /// What using each column in one component adds to the objective; zero for rough columns and the intercept.
    /// A column of infinite cost is not looked at.
    pub costs: &'a [f64],
    pub monitor: &'a Monitor,
}

/// How long EM runs.
#[derive(Clone, Copy)]
pub struct Effort {
    pub iterations: usize,
    /// The change of the objective at which it stops early.
    pub tolerance: f64,
}

impl Component {
    pub fn slopes(&self, sample: &Sample) -> &[(usize, f64)] {
        &self.terms[sample.rough + 1..]
    }

    /// The expected number of members.
    pub fn size(&self) -> f64 {
        sum(&self.posterior)
    }

    /// The precision of a normal prior on its gate's slopes: the information in one row, as BIC has it.
    pub fn gate_ridge(&self) -> f64 {
        self.share * (1.0 - self.share)
    }

    pub fn share_of(&self, row: usize) -> f64 {
        self.shares.get(row).copied().unwrap_or(self.share)
    }

    /// The inverse of [`Self::dense_coefficients`].
    pub fn set_coefficients(&mut self, coefficients: &[f64], sample: &Sample) {
        self.terms =
            coefficients.iter().copied().enumerate().filter(|&(j, value)| j <= sample.rough || value != 0.0).collect();
        self.update_residuals(sample);
    }

    /// Sets the rows' probabilities for a start. No fit can tell outliers yet, so far responses get little weight.
    pub fn start_from(&mut self, posterior: Vec<f64>, sample: &Sample) {
        let weight = |(posterior, value): (&f64, &f64)| posterior * (START_REACH / value).powi(2).min(1.0);
        self.weights = posterior.iter().zip(&sample.response).map(weight).collect();
        (self.posterior, self.gate, self.shares) = (posterior, Vec::new(), Vec::new());
    }

    pub fn dense_coefficients(&self, width: usize) -> Vec<f64> {
        let mut coefficients = vec![0.0; width];
        self.terms.iter().for_each(|&(j, coefficient)| coefficients[j] = coefficient);
        coefficients
    }

    fn update_residuals(&mut self, sample: &Sample) {
        self.residuals.clone_from(&sample.response);
        for &(j, coefficient) in &self.terms {
            axpy(&mut self.residuals, -coefficient, sample.column(j));
        }
    }

    fn residual_squares(&self) -> f64 {
        let (residuals, weights) = (&self.residuals[..], &self.weights[..self.residuals.len()]);
        vectorized(
            #[inline(always)]
            || sum_over(residuals.len(), |i| weights[i] * residuals[i] * residuals[i]),
        )
    }
}

impl Mixture {
    /// One component without effects, on the scale of the standardised response.
    pub fn empty(sample: &Sample, tails: Tails) -> Self {
        let terms = (0..=sample.rough).map(|j| (j, 0.0)).collect();
        let residuals = sample.response.clone();
        let mut component = Component { terms, share: 1.0, variance: 1.0, residuals, ..Component::default() };
        component.start_from(vec![1.0; sample.rows()], sample);
        Self { components: vec![component], tails, separate_variances: false, objective: f64::INFINITY }
    }

    /// The same parameters with the per-row values of other rows.
    pub fn applied_to(mut self, sample: &Sample) -> Self {
        for component in &mut self.components {
            component.update_residuals(sample);
            component.posterior.resize(sample.rows(), 0.0);
            component.weights.resize(sample.rows(), 0.0);
        }
        self.update_shares(sample);
        self.expect(sample, &mut vec![0.0; sample.rows()]);
        self
    }

    pub fn groups(&self) -> usize {
        self.components.iter().map(|component| component.group + 1).max().unwrap_or(0)
    }

    /// Each row's most probable component.
    pub fn labels(&self) -> Vec<usize> {
        let label = |row: usize| position_of_largest(self.components.iter().map(|c| c.posterior[row]));
        (0..self.components[0].posterior.len()).map(label).collect()
    }

    /// Whether every component is the most probable one for this many rows.
    pub fn is_populated(&self, least: usize) -> bool {
        let labels = self.labels();
        (0..self.components.len()).all(|k| labels.iter().filter(|&&label| label == k).count() >= least)
    }

    /// Each row's probability of not being an outlier.
    pub fn inliers(&self) -> Vec<f64> {
        let mut inliers = self.components[0].posterior.clone();
        self.components[1..].iter().for_each(|own| axpy(&mut inliers, 1.0, &own.posterior));
        inliers
    }

    pub fn log_densities(&self, sample: &Sample) -> Vec<f64> {
        let mut reciprocals = vec![0.0; sample.rows()];
        self.clone().expect(sample, &mut reciprocals);
        reciprocals.into_iter().map(|reciprocal| -reciprocal.ln()).collect()
    }

    /// The criterion that mixtures compete on; lower is better.
    pub fn score(&self, sample: &Sample) -> f64 {
        let rows = sample.rows() as f64;
        let per_component = (COMPONENT_COST + f64::from(self.separate_variances)) * rows.ln();
        let per_gate_column = (self.components.len() - 1) as f64 * rows.ln() + (sample.width() as f64).ln();
        let extra_rough = ((self.groups() - 1) * sample.rough) as f64;
        self.objective
            + (self.components.len() - 1) as f64 * per_component
            + extra_rough * rows.ln()
            + self.gate_columns().count() as f64 * per_gate_column
            + self.tails.cost()
    }

    /// The factor on the slopes' costs. A chance effect explains more as the coefficients use up the rows.
    pub fn crowding(&self, sample: &Sample) -> f64 {
        let slopes: usize = self.components.iter().map(|component| component.slopes(sample).len()).sum();
        let rows = sample.rows() as f64;
        rows / (rows - slopes as f64).max(1.0)
    }

    /// Runs EM from the current weights.
    pub fn refined(mut self, context: Context, effort: Effort) -> Result<Self> {
        let Context { sample, costs, monitor } = context;
        let mut stepwise = Stepwise::new(context, self.components.len());
        let mut totals = vec![0.0; sample.rows()];
        let (mut previous, mut settled) = (f64::INFINITY, false);
        for iteration in 0..effort.iterations {
            monitor.check()?;
            let saw_all_columns = stepwise.propose(&self.components, settled || iteration % SCREEN_EVERY == 0);
            let crowding = self.crowding(sample);
            stepwise.refit(&mut self.components, crowding);
            self.components.iter_mut().for_each(|component| component.update_residuals(sample));
            self.update_noise(sample);
            self.update_gate(sample)?;
            let slopes = self.components.iter().flat_map(|component| component.slopes(sample));
            self.objective =
                self.crowding(sample) * slopes.map(|&(j, _)| costs[j]).sum::<f64>() + self.expect(sample, &mut totals);
            settled = (previous - self.objective).abs() < effort.tolerance;
            if settled && saw_all_columns {
                break;
            }
            previous = self.objective;
        }
        Ok(self)
    }

    /// Estimates the shares and variances.
    pub fn update_noise(&mut self, sample: &Sample) {
        let rows = self.components.iter().map(Component::size).sum::<f64>().max(f64::MIN_POSITIVE);
        let count = self.components.len() as f64;
        let rough = (self.groups() * sample.rough) as f64;
        let own_terms = |component: &Component| (component.terms.len() - sample.rough) as f64;
        let squares: Vec<f64> = self.components.iter().map(Component::residual_squares).collect();
        let degrees = rows - rough - self.components.iter().map(own_terms).sum::<f64>();
        let pooled = squares.iter().sum::<f64>() / degrees.max(1.0);
        for (component, squares) in self.components.iter_mut().zip(squares) {
            let size = component.size();
            let degrees = (size - own_terms(component) - rough * size / rows).max(0.0);
            let own = (squares + POOLED_ROWS * pooled) / (degrees + POOLED_ROWS);
            component.variance = if self.separate_variances { own } else { pooled }.max(sample.least_variance);
            component.share = (size + 1.0) / (rows + count);
        }
    }

    /// The E-step: sets posteriors and weights, and returns −2 log likelihood.
    ///
    /// `totals` ends as the reciprocals of the rows' densities, which the outliers' part keeps finite.
    pub fn expect(&mut self, sample: &Sample, totals: &mut [f64]) -> f64 {
        let (tails, components, rows) = (self.tails, &mut self.components, totals.len());
        let peak = sample.inlier_share() * (-0.5 * tails.deviance_at_zero()).exp();
        totals.copy_from_slice(&sample.outlier_densities);
        vectorized(
            #[inline(always)]
            || {
                for Component { posterior, residuals, weights, share, shares, variance, .. } in components.iter_mut() {
                    let height = peak * if shares.is_empty() { *share } else { 1.0 } / variance.sqrt();
                    let (precision, rows) = (variance.recip(), posterior.iter_mut().zip(weights).zip(&*residuals));
                    match tails {
                        Tails::Normal => {
                            for ((density, weight), residual) in rows {
                                let log = -0.5 * precision * residual * residual;
                                let bell = height * special::exp(if log > LEAST_LOG { log } else { LEAST_LOG });
                                (*density, *weight) = (if log > LEAST_LOG { bell } else { 0.0 }, 1.0);
                            }
                        }
                        Tails::Heavy => {
                            let height = height / Tails::Heavy.weight(0.0).powi(2);
                            for ((density, weight), residual) in rows {
                                *weight = Tails::Heavy.weight(precision * residual * residual);
                                *density = height * *weight * *weight;
                            }
                        }
                    }
                    posterior.iter_mut().zip(&*shares).for_each(|(density, share)| *density *= share);
                    totals.iter_mut().zip(&*posterior).for_each(|(total, density)| *total += density);
                }
                let log_likelihood = sum_over(rows, |i| special::ln(totals[i]));
                totals.iter_mut().for_each(|total| *total = total.recip());
                for Component { posterior, weights, .. } in components.iter_mut() {
                    for ((posterior, weight), scale) in posterior.iter_mut().zip(weights).zip(&*totals) {
                        *posterior *= scale;
                        *weight *= *posterior;
                    }
                }
                -2.0 * log_likelihood
            },
        )
    }
}
