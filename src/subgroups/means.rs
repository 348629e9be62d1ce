//! From the centre of a component's errors, which the mixture fits, to their mean. They differ if the errors are skewed.

use super::mixture::{Component, Mixture};
use super::noise::Tails;
use super::sample::Sample;
use super::settings::{BRIEF, SEARCH_ROWS};
use super::two_piece::TwoPiece;
use crate::numeric::simd::{dot, sum, sum_of};
use crate::numeric::special;

/// What a component's intercept gains by being the mean's, and what the variance of its estimate gains.
#[derive(Clone, Copy, Default)]
pub struct Offset {
    pub value: f64,
    pub variance: f64,
    /// The logarithm of the factor by which its share grows once long tails are given to their own components.
    log_share: f64,
}

pub fn offsets(mixture: &Mixture, sample: &Sample) -> Vec<Offset> {
    let members = skewed_members(mixture, sample);
    let own_offset = |(k, own): (usize, &Component)| {
        let own_members = members.as_ref().map_or(&own.posterior[..], |all| &all[k * sample.rows()..][..sample.rows()]);
        offset(own, own_members, mixture.tails)
    };
    mixture.components.iter().enumerate().map(own_offset).collect()
}

/// Moves the intercepts to the means, and corrects the shares. Each component needs a gate.
pub fn shift(mixture: &mut Mixture, offsets: &[Offset], sample: &Sample) {
    for (own, offset) in mixture.components.iter_mut().zip(offsets) {
        own.terms[sample.rough].1 += offset.value;
        own.gate[0].1 += offset.log_share;
        own.share *= offset.log_share.exp();
    }
    let total: f64 = mixture.components.iter().map(|own| own.share).sum();
    mixture.components.iter_mut().for_each(|own| own.share /= total);
}

/// The mean of the residuals less their centre, from what each row adds to the two.
fn offset(own: &Component, members: &[f64], tails: Tails) -> Offset {
    let weights: Vec<f64> =
        own.residuals.iter().map(|residual| tails.weight(residual * residual / own.variance)).collect();
    let curvature: f64 = weights.iter().zip(&own.posterior).map(|(&weight, own)| own * tails.curvature(weight)).sum();
    let size = sum(members);
    let (mut value, mut noise, mut variance) = (0.0, 0.0, 0.0);
    for (row, residual) in own.residuals.iter().enumerate() {
        let (to_mean, to_centre) = (residual / size, weights[row] * residual / curvature);
        let difference = members[row] * to_mean - own.posterior[row] * to_centre;
        value += difference;
        noise += difference * difference;
        variance += members[row] * to_mean * to_mean - own.posterior[row] * to_centre * to_centre;
    }
    let variance = variance - (dot(members, &own.residuals) / size).powi(2) / size;
    // Under symmetric heavy tails the centre is by far the better estimate of the mean, so it stands unless the two
    // differ by Akaike's criterion. The interval is the mean's either way.
    let (value, log_share) =
        (if value * value > 2.0 * noise { value } else { 0.0 }, ((size + 1.0) / (own.size() + 1.0)).ln());
    if variance.is_finite() { Offset { value, variance: variance.max(0.0), log_share } } else { Offset::default() }
}

/// The posteriors, component after component, if the errors are a two-piece t, provided that it earns its cost.
///
/// Symmetric errors would give a long tail's rows to the next component, or to the outliers.
fn skewed_members(mixture: &Mixture, sample: &Sample) -> Option<Vec<f64>> {
    let stride = sample.rows().div_ceil(SEARCH_ROWS.1);
    let some = Errors::new(mixture, sample, stride);
    let fit = |mut shape: TwoPiece| {
        let (mut mode, mut members) = (0.0, some.posteriors.clone());
        let mut likelihood = f64::NEG_INFINITY;
        for step in 0..BRIEF.iterations {
            let weights: Vec<f64> = members.iter().zip(&some.values).map(|(m, z)| m * shape.weight(z - mode)).collect();
            mode = dot(&weights, &some.values) / sum(&weights);
            let errors: Vec<f64> = some.values.iter().map(|z| z - mode).collect();
            shape = shape.refitted(&errors, &members, sum(&members), step).0.with_variance();
            (members, likelihood) = some.members(shape, mode);
        }
        (likelihood, shape, mode)
    };
    let symmetric: f64 = mixture.log_densities(sample).iter().step_by(stride).sum();
    let earning = TwoPiece::STARTS.map(fit).into_iter().filter(|fit| fit.0 - TwoPiece::COST > symmetric);
    let (_, shape, mode) = earning.max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(Errors::new(mixture, sample, 1).members(shape, mode).0)
}

/// Some rows' residuals in units of the noise, component after component.
struct Errors {
    values: Vec<f64>,
    posteriors: Vec<f64>,
    /// What turns the density of each into its part of its row's.
    factors: Vec<f64>,
    outlier_densities: Vec<f64>,
}

impl Errors {
    fn new(mixture: &Mixture, sample: &Sample, stride: usize) -> Self {
        let rows = || (0..sample.rows()).step_by(stride);
        let each = |of: &dyn Fn(&Component, usize) -> f64| {
            mixture.components.iter().flat_map(|own| rows().map(move |row| of(own, row))).collect()
        };
        Self {
            values: each(&|own, row| own.residuals[row] / own.variance.sqrt()),
            posteriors: each(&|own, row| own.posterior[row]),
            factors: each(&|own, row| sample.inlier_share() * own.share_of(row) / own.variance.sqrt()),
            outlier_densities: rows().map(|row| sample.outlier_densities[row]).collect(),
        }
    }

    /// The E-step: the posteriors and the log likelihood.
    fn members(&self, shape: TwoPiece, mode: f64) -> (Vec<f64>, f64) {
        let mut members = shape.densities(self.values.iter().map(|z| z - mode).collect());
        let mut totals = self.outlier_densities.clone();
        members.iter_mut().zip(&self.factors).for_each(|(member, factor)| *member *= factor);
        for own in members.chunks(totals.len()) {
            totals.iter_mut().zip(own).for_each(|(total, density)| *total += density);
        }
        for own in members.chunks_mut(totals.len()) {
            own.iter_mut().zip(&totals).for_each(|(member, total)| *member /= total);
        }
        (members, sum_of(&totals, special::ln))
    }
}
