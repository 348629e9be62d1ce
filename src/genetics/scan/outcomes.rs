//! The vectors that one trait's tests multiply each variant of one chromosome with.

use faer::Mat;
use rayon::prelude::*;

use super::null::{Quantile, Trait};
use crate::genetics::score::{Score, density, exceedances};
use crate::numeric::linalg::Cholesky;
use crate::numeric::projection::Projection;
use crate::numeric::saddlepoint::{Atoms, Histogram};
use crate::numeric::simd::dot;

/// An outcome with its distribution.
pub struct Outcome {
    pub values: Vec<f64>,
    pub histogram: Histogram,
    pub atoms: Atoms,
}

pub struct QuantileOutcome {
    pub level: f64,
    pub outcome: Outcome,
    pub score: Score,
    pub residuals: Vec<f64>,
    pub density: f64,
}

pub struct Outcomes {
    /// P times the trait. Without a polygenic model P only regresses the covariates out.
    pub mean: Outcome,
    /// The trait's product with `mean`, and the variance of `mean`.
    pub total: f64,
    pub variance: f64,
    /// The samples, less the rank of the covariates.
    pub dimension: f64,
    /// What the polygenic model leaves unpredicted of the winsorised trait.
    pub unpredicted: Option<Vec<f64>>,
    pub precision: f64,
    pub ratio: f64,
    pub quantiles: Vec<QuantileOutcome>,
    /// The inverse of a root of the quantiles' correlations; None for fewer than two, or if some tie.
    pub whitening: Option<Mat<f64>>,
    /// The least share of the samples that lies between two neighbouring quantiles, or beyond one.
    pub narrowest_band: f64,
}

impl Outcome {
    fn new(values: Vec<f64>) -> Self {
        let histogram = Histogram::of(&values);
        Self { atoms: histogram.atoms(), histogram, values }
    }
}

impl Outcomes {
    pub fn new(null: &Trait, covariates: &Projection, group: Option<usize>) -> Self {
        let (model, dimension) = (null.polygenic.as_ref(), (null.residuals.len() - covariates.rank()) as f64);
        let mean = model.map_or(&null.residuals, |model| &null.solved[model.slot(group)]).clone();
        let own = model.map(|model| covariates.residuals(&model.residuals(group).0));
        // The covariates were fitted once, under the whole background. Leaving a chromosome out only shifts the residuals.
        let whole = model.map(|model| covariates.residuals(&model.residuals(None).0));
        let outcome = |fit: &Quantile| {
            let mut residuals = fit.residuals.clone();
            if let (Some(own), Some(whole)) = (&own, &whole) {
                residuals.iter_mut().zip(own.iter().zip(whole)).for_each(|(value, (own, whole))| *value += own - whole);
            }
            let values = if own.is_some() { exceedances(&residuals, fit.level) } else { fit.scores.clone() };
            let mut score = Score::new(&values, covariates, own.as_deref(), fit.inflation);
            if own.is_none() && !fit.has_ties {
                score.variance = fit.level * (1.0 - fit.level);
            }
            let density = density(&residuals, fit.level, covariates.rank());
            QuantileOutcome { level: fit.level, outcome: Outcome::new(values), score, residuals, density }
        };
        let quantiles: Vec<QuantileOutcome> = null.quantiles.par_iter().map(outcome).collect();
        let mut edges: Vec<f64> = quantiles.iter().map(|quantile| quantile.level).chain([0.0, 1.0]).collect();
        edges.sort_by(f64::total_cmp);
        let ratio = model.map_or(1.0, |model| model.ratio);
        Self {
            total: dot(&null.residuals, &mean),
            variance: dot(&mean, &mean) / dimension,
            mean: Outcome::new(mean),
            unpredicted: own,
            precision: model.map_or(1.0, |model| model.precision),
            ratio,
            dimension,
            whitening: whitening(&quantiles, ratio, dimension),
            narrowest_band: edges.windows(2).map(|pair| pair[1] - pair[0]).fold(1.0, f64::min),
            quantiles,
        }
    }

    /// The mean, the quantiles, and then `unpredicted` if the quantiles need it.
    pub fn vectors(&self) -> impl Iterator<Item = &[f64]> {
        let quantiles = self.quantiles.iter().map(|quantile| &quantile.outcome.values);
        let own = self.unpredicted.iter().filter(|_| !self.quantiles.is_empty());
        [&self.mean.values].into_iter().chain(quantiles).chain(own).map(Vec::as_slice)
    }
}

fn whitening(quantiles: &[QuantileOutcome], ratio: f64, dimension: f64) -> Option<Mat<f64>> {
    let count = quantiles.len();
    if count < 2 {
        return None;
    }
    let covariances = Mat::from_fn(count, count, |a, b| {
        let (a, b) = (&quantiles[a].score, &quantiles[b].score);
        let rest = dot(&a.residuals, &b.residuals) / dimension - a.linear * b.linear;
        rest * (a.inflation * b.inflation).sqrt() + ratio * a.linear * b.linear
    });
    let scale = |k: usize| covariances[(k, k)].sqrt();
    let correlations = Mat::from_fn(count, count, |a, b| covariances[(a, b)] / (scale(a) * scale(b)));
    let mut whitening = Mat::identity(count, count);
    Cholesky::new(correlations.as_ref()).ok()?.whiten(whitening.as_mut());
    Some(whitening).filter(|whitening| whitening.norm_max() < 1e4)
}
