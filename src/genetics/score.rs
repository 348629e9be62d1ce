//! A quantile's score, and what follows from its product with a column, with or without a polygenic model.
//!
//! Under that model the score has a part that is linear in the unpredicted trait, whose covariance the model gives, and
//! a rest that is nearly independent between samples.

use faer::MatRef;

use super::polygenic::Kinship;
use crate::error::Result;
use crate::loss::{QuantileFit, hall_sheather};
use crate::matrix::Precision;
use crate::numeric::krylov::side_by_side;
use crate::numeric::projection::Projection;
use crate::numeric::simd::{axpy, dot};
use crate::numeric::stats::quantile;

/// Exact quantile regression of a response on an intercept and a few columns, with any weights, at a level.
/// The quantile method supplies it.
pub type QuantileSolver<'a> = dyn Fn(MatRef<f64>, &[f64], Option<&[f64]>, f64) -> Result<QuantileFit> + Sync + 'a;

/// The covariates' columns without the intercept, which the solver adds.
pub fn slopes_of(covariates: &Projection) -> MatRef<'_, f64> {
    covariates.basis().subcols(1, covariates.rank() - 1)
}

/// One above the residuals' `level` quantile and zero below it. Those on it share what makes the mean 1 − level.
pub fn exceedances(residuals: &[f64], level: f64) -> Vec<f64> {
    let (rows, mut sorted) = (residuals.len(), residuals.to_vec());
    let cut = *sorted.select_nth_unstable_by(((level * rows as f64) as usize).min(rows - 1), f64::total_cmp).1;
    let count = |test: fn(f64, f64) -> bool| residuals.iter().filter(|&&value| test(value, cut)).count() as f64;
    let share = ((1.0 - level) * rows as f64 - count(|value, cut| value > cut)) / count(|value, cut| value == cut);
    residuals.iter().map(|&value| if value == cut { share } else { f64::from(value > cut) }).collect()
}

/// The residuals' density at their `level` quantile, by Siddiqui's difference quotient; NaN where they all tie there.
///
/// `on_fit` of them are zero only because they were fitted.
pub fn density(residuals: &[f64], level: f64, on_fit: usize) -> f64 {
    let mut spare = on_fit.min(residuals.len().saturating_sub(2));
    let is_free = |value: &f64| *value != 0.0 || spare.checked_sub(1).inspect(|&left| spare = left).is_none();
    let mut free: Vec<f64> = residuals.iter().copied().filter(is_free).collect();
    let span = hall_sheather(free.len(), level);
    let width = quantile(&mut free, level + span) - quantile(&mut free, level - span);
    if width > 0.0 { 2.0 * span / width } else { f64::NAN }
}

pub struct Score {
    /// The scores less what the covariates explain of them.
    pub residuals: Vec<f64>,
    pub variance: f64,
    /// Their covariance with the unpredicted trait, over that trait's standard deviation. Zero without a model.
    pub linear: f64,
    /// That standard deviation.
    trait_sd: f64,
    /// The variance of the rest along variants, over that of independent scores.
    pub inflation: f64,
}

impl Score {
    /// `unpredicted` is the polygenic model's winsorised residual, free of the covariates.
    pub fn new(values: &[f64], covariates: &Projection, unpredicted: Option<&[f64]>, inflation: f64) -> Self {
        let (residuals, dimension) = (covariates.residuals(values), (values.len() - covariates.rank()) as f64);
        let trait_sd = unpredicted.map_or(0.0, |own| (dot(own, own) / dimension).sqrt());
        let linear = unpredicted.map_or(0.0, |own| dot(own, &residuals) / (dimension * trait_sd));
        Self { variance: dot(&residuals, &residuals) / dimension, residuals, linear, trait_sd, inflation }
    }

    /// The variance of the product with a column whose variance ratio is `ratio`, over that for independent scores.
    pub fn variance_factor(&self, ratio: f64) -> f64 {
        let share = (self.linear.powi(2) / self.variance).min(1.0);
        share * ratio + (1.0 - share) * self.inflation
    }

    /// A column's effect and its standard error, from the `slope` of the unpredicted trait's quantile on it.
    ///
    /// The relatives' prediction has absorbed a share 1 − `ratio` of the column's mean effect. `mean_slope`, the least
    /// squares slope of the unpredicted trait, puts that back. `squares` are the column's.
    pub fn effect(&self, slope: f64, mean_slope: f64, ratio: f64, density: f64, squares: f64) -> (f64, f64) {
        let absorbed = (1.0 - ratio) / ratio;
        let linear = (self.linear / density + absorbed * self.trait_sd).powi(2) * ratio;
        let rest = (self.variance - self.linear.powi(2)).max(0.0) * self.inflation / density.powi(2);
        (slope + absorbed * mean_slope, ((linear + rest) / squares).sqrt())
    }
}

/// For each of `scores`, how far the part that is not linear follows the kinship, as when a skewed trait's spread runs
/// in families. It is the mean χ² of that part over the background, and at least one.
pub fn nonlinear_inflations(kinship: &Kinship, scores: &[Vec<f64>], unpredicted: &[f64]) -> Result<Vec<f64>> {
    let own = kinship.covariates.residuals(unpredicted);
    let rest = |scores: &Vec<f64>| {
        let mut rest = kinship.covariates.residuals(scores);
        let slope = dot(&rest, &own) / dot(&own, &own);
        axpy(&mut rest, -slope, &own);
        rest
    };
    let rests = side_by_side(scores.iter().map(rest), own.len());
    let related = kinship.times(rests.as_ref(), |_| (None, Precision::Byte))?;
    let inflation = |k: usize| dot(rests.col_as_slice(k), related.col_as_slice(k)) / rests.col(k).squared_norm_l2();
    Ok((0..scores.len()).map(|k| inflation(k).max(1.0)).collect())
}
