//! Standard errors from the mixture's observed information, which allows for the labels being uncertain.

use faer::Mat;

use super::means::Offset;
use super::mixture::Mixture;
use super::sample::{Sample, Units};
use crate::error::Result;
use crate::numeric::gram::weighted_products;
use crate::numeric::linalg::{Cholesky, product};
use crate::runtime::Monitor;

/// The step of the numerical derivatives, in units of the noise.
const STEP: f64 = 1e-6;

#[derive(Clone, Copy)]
enum Role {
    Mean,
    LogVariance,
    Logit,
}

/// One linear predictor of one component.
struct Predictor {
    role: Role,
    component: usize,
    /// Its columns, each with the position of its coefficient among all parameters.
    terms: Vec<(usize, usize)>,
}

impl Predictor {
    /// The derivative of each row's log likelihood by this predictor.
    fn gradient(&self, mixture: &Mixture) -> Vec<f64> {
        let own = &mixture.components[self.component];
        let rows = own.weights.iter().zip(&own.residuals).zip(&own.posterior);
        match self.role {
            Role::Mean => rows.map(|((w, r), _)| w * r / own.variance).collect(),
            Role::LogVariance => rows.map(|((w, r), posterior)| 0.5 * (w * r * r / own.variance - posterior)).collect(),
            Role::Logit => mixture.share_gradient(self.component),
        }
    }

    /// The mixture with this predictor a little larger in every row, and by how much.
    fn nudged(&self, mixture: &Mixture, sample: &Sample) -> (Mixture, f64) {
        let mut mixture = mixture.clone();
        let own = &mut mixture.components[self.component];
        let step = if matches!(self.role, Role::Mean) { STEP * own.variance.sqrt() } else { STEP };
        match self.role {
            Role::Mean => own.residuals.iter_mut().for_each(|residual| *residual -= step),
            Role::LogVariance => own.variance *= step.exp(),
            Role::Logit => {
                own.gate[0].1 += step;
                mixture.update_shares(sample);
            }
        }
        mixture.expect(sample, &mut vec![0.0; sample.rows()]);
        (mixture, step)
    }
}

/// Every predictor, the means first, and the number of parameters.
fn predictors(mixture: &Mixture, sample: &Sample) -> (Vec<Predictor>, usize) {
    let mut next = mixture.groups() * sample.rough;
    let mut fresh = || (next, next += 1).0;
    let (mut predictors, pooled) = (Vec::new(), (!mixture.separate_variances).then(&mut fresh));
    for role in [Role::Mean, Role::LogVariance, Role::Logit] {
        for (component, own) in mixture.components.iter().enumerate() {
            let terms = match role {
                Role::Mean => {
                    let slot = |j| (j, if j < sample.rough { own.group * sample.rough + j } else { fresh() });
                    own.terms.iter().map(|term| term.0).map(slot).collect()
                }
                Role::LogVariance => vec![(sample.rough, pooled.unwrap_or_else(&mut fresh))],
                Role::Logit if component == 0 => continue,
                Role::Logit => own.gate.iter().map(|term| (term.0, fresh())).collect(),
            };
            predictors.push(Predictor { role, component, terms });
        }
    }
    (predictors, next)
}

/// Adds Σ weight · x·xᵀ over the columns of two predictors to both triangles of `target`.
fn add_block(target: &mut Mat<f64>, sample: &Sample, pair: [&Predictor; 2], weights: &[f64]) {
    let mut columns: Vec<usize> = pair.iter().flat_map(|own| &own.terms).map(|term| term.0).collect();
    columns.sort_unstable();
    columns.dedup();
    let mut products = Mat::zeros(columns.len(), columns.len());
    weighted_products(&sample.columns(columns.iter().copied()), weights, |a, b, sum| products[(a, b)] = sum);
    let place = |column: usize| columns.partition_point(|&other| other < column);
    for &(i, first) in &pair[0].terms {
        for &(j, second) in &pair[1].terms {
            let sum = products[(place(i.max(j)), place(i.min(j)))];
            target[(first, second)] += sum;
            target[(second, first)] += if std::ptr::eq(pair[0], pair[1]) { 0.0 } else { sum };
        }
    }
}

/// For each component and column, in the user's units: the larger of the model's standard error and the sandwich one.
///
/// NaN for a term that is not in use, and for all if the likelihood has no peak here. Each component needs a gate.
pub fn standard_errors(
    mixture: &Mixture,
    offsets: &[Offset],
    sample: &Sample,
    units: &Units,
    monitor: &Monitor,
) -> Result<Vec<Vec<f64>>> {
    let (predictors, count) = predictors(mixture, sample);
    let gradients: Vec<_> = predictors.iter().map(|own| own.gradient(mixture)).collect();
    let (mut information, mut scatter) = (Mat::zeros(count, count), Mat::zeros(count, count));
    for (a, first) in predictors.iter().enumerate() {
        let (nudged, step) = first.nudged(mixture, sample);
        for (second, gradient) in predictors[..=a].iter().zip(&gradients) {
            monitor.check()?;
            let curvatures: Vec<f64> =
                gradient.iter().zip(second.gradient(&nudged)).map(|(g, h)| (g - h) / step).collect();
            add_block(&mut information, sample, [first, second], &curvatures);
            let products: Vec<f64> = gradient.iter().zip(&gradients[a]).map(|(g, h)| g * h).collect();
            add_block(&mut scatter, sample, [first, second], &products);
        }
        // The gate's ridge, and a token one for columns that are constant here.
        let own = &mixture.components[first.component];
        let ridge = if matches!(first.role, Role::Logit) { own.gate_ridge() } else { f64::MIN_POSITIVE.sqrt() };
        first.terms.iter().for_each(|&(_, slot)| information[(slot, slot)] += ridge);
    }
    let mut errors = vec![vec![f64::NAN; sample.width()]; mixture.components.len()];
    let Ok(factor) = Cholesky::new(information.as_ref()) else { return Ok(errors) };
    let model = factor.inverse();
    let sandwich = product(product(model.as_ref(), scatter.as_ref()).as_ref(), model.as_ref());
    for ((errors, offset), Predictor { terms, .. }) in errors.iter_mut().zip(offsets).zip(&predictors) {
        for &(column, slot) in terms {
            let contrast: Vec<(usize, f64)> = match column == sample.rough {
                true => terms.iter().map(|&(j, slot)| (slot, units.in_intercept(j))).collect(),
                false => vec![(slot, units.in_slope(column))],
            };
            let pairs = || contrast.iter().flat_map(|a| contrast.iter().map(move |b| (a, b)));
            let variance = |of: &Mat<f64>| pairs().map(|(a, b)| a.1 * of[(a.0, b.0)] * b.1).sum::<f64>();
            let added = if column == sample.rough { offset.variance } else { 0.0 };
            let error = units.response_scale * (variance(&model).max(variance(&sandwich)) + added).sqrt();
            errors[column] = if error > 0.0 && error.is_finite() { error } else { f64::NAN };
        }
    }
    Ok(errors)
}
