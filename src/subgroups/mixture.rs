//! A sparse mixture of regressions, fitted by expectation-maximisation (EM).

use super::noise::Tails;
use super::sample::{Sample, position_of_largest};
use super::settings::{COMPONENT_COST, POOLED_ROWS, SCREEN_EVERY, SMALL_SAMPLE};
use super::stepwise::Stepwise;
use crate::error::Result;
use crate::numeric::simd::{axpy, sum, sum_over, vectorized};
use crate::numeric::special;
use crate::runtime::Monitor;

/// One regression of the mixture.
#[derive(Clone, Debug, Default)]
pub struct Component {
    /// Columns and their coefficients: every rough one, the intercept, then the sparse ones in use.
    pub terms: Vec<(usize, f64)>,
    /// Components of one group share their rough coefficients. Groups are numbered without gaps.
    pub group: usize,
    pub share: f64,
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
        let (posterior, residuals, weights) = Default::default();
        let component = Component { terms, group: 0, share: 1.0, variance: 1.0, posterior, residuals, weights };
        Self { components: vec![component], tails, separate_variances: false, objective: f64::INFINITY }
            .applied_to(sample)
    }

    /// The same parameters with the per-row values of other rows, or of other tails. EM must follow.
    pub fn applied_to(mut self, sample: &Sample) -> Self {
        for component in &mut self.components {
            component.update_residuals(sample);
            component.posterior.resize(sample.rows(), 0.0);
            component.weights.resize(sample.rows(), 0.0);
        }
        self.expect(&mut vec![0.0; sample.rows()]);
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

    /// The criterion that mixtures compete on; lower is better.
    pub fn score(&self, sample: &Sample) -> f64 {
        let rows = sample.rows() as f64;
        let per_component = (COMPONENT_COST + f64::from(self.separate_variances)) * rows.ln() + SMALL_SAMPLE / rows;
        let extra_rough = ((self.groups() - 1) * sample.rough) as f64;
        self.objective
            + (self.components.len() - 1) as f64 * per_component
            + extra_rough * rows.ln()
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
            let slopes = self.components.iter().flat_map(|component| component.slopes(sample));
            self.objective =
                self.crowding(sample) * slopes.map(|&(j, _)| costs[j]).sum::<f64>() + self.expect(&mut totals);
            settled = (previous - self.objective).abs() < effort.tolerance;
            if settled && saw_all_columns {
                break;
            }
            previous = self.objective;
        }
        Ok(self)
    }

    /// Estimates the shares and variances.
    fn update_noise(&mut self, sample: &Sample) {
        let (rows, count) = (sample.rows() as f64, self.components.len() as f64);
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

    /// The E-step: sets posteriors and weights, and returns −2 log likelihood. `totals` is scratch, one per row.
    fn expect(&mut self, totals: &mut [f64]) -> f64 {
        let (tails, components, rows) = (self.tails, &mut self.components, totals.len());
        vectorized(
            #[inline(always)]
            || {
                let offset = match tails {
                    Tails::Normal => normal_densities(components, totals),
                    Tails::Heavy => heavy_densities(components, rows),
                };
                totals.fill(f64::MIN_POSITIVE);
                for component in components.iter() {
                    totals.iter_mut().zip(&component.posterior).for_each(|(total, density)| *total += density);
                }
                let log_likelihood = offset + sum_over(rows, |i| special::ln(totals[i]));
                totals.iter_mut().for_each(|total| *total = total.recip());
                for Component { posterior, weights, .. } in components.iter_mut() {
                    for ((posterior, weight), scale) in posterior.iter_mut().zip(weights).zip(&*totals) {
                        *posterior *= scale;
                        *weight *= *posterior;
                    }
                }
                rows as f64 * tails.deviance_at_zero() - 2.0 * log_likelihood
            },
        )
    }
}

/// Puts U into the weights and relative densities into the posteriors; returns the log of what was divided out.
#[inline(always)]
fn normal_densities(components: &mut [Component], peaks: &mut [f64]) -> f64 {
    /// Smaller log densities are raised to this: their products would be subnormal, which is slow.
    const FLOOR: f64 = -200.0;
    peaks.fill(f64::NEG_INFINITY);
    for component in components.iter_mut() {
        let (height, decay) = (component.share.ln() - 0.5 * component.variance.ln(), 0.5 / component.variance);
        for ((density, residual), peak) in component.posterior.iter_mut().zip(&component.residuals).zip(&mut *peaks) {
            *density = height - decay * residual * residual;
            *peak = if *density > *peak { *density } else { *peak };
        }
    }
    for component in components {
        component.weights.fill(1.0);
        for (density, peak) in component.posterior.iter_mut().zip(&*peaks) {
            *density = special::exp((*density - peak).max(FLOOR));
        }
    }
    sum_over(peaks.len(), |i| peaks[i])
}

/// As [`normal_densities`], for heavy tails, which need no exponential.
#[inline(always)]
fn heavy_densities(components: &mut [Component], rows: usize) -> f64 {
    for Component { posterior, residuals, weights, share, variance, .. } in components {
        let (height, precision) = (*share / variance.sqrt(), variance.recip());
        for ((density, weight), residual) in posterior.iter_mut().zip(weights).zip(&*residuals) {
            *weight = Tails::Heavy.weight(precision * residual * residual);
            *density = height * *weight * *weight;
        }
    }
    -2.0 * rows as f64 * Tails::Heavy.weight(0.0).ln()
}
