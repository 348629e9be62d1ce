//! A variant's exact quantile regressions. One step from the null fit understates a large effect.

use faer::Mat;

use super::outcomes::{Outcomes, QuantileOutcome};
use super::statistics::Variant;
use crate::error::Result;
use crate::genetics::refit::Refit;
use crate::genetics::score::{QuantileSolver, slopes_of};
use crate::numeric::projection::Projection;
use crate::runtime::Monitor;

/// [`Refit::slope`] for each quantile, on the samples that have a call.
pub fn slopes(
    variant: &Variant,
    outcomes: &Outcomes,
    covariates: &Projection,
    solver: &QuantileSolver,
    monitor: &Monitor,
) -> Result<Vec<(f64, f64)>> {
    let (dosages, given) = (variant.dosages(), slopes_of(covariates));
    let called: Vec<usize> = (0..dosages.len()).filter(|&row| !dosages[row].is_nan()).collect();
    let among_called = |values: &[f64]| Vec::from_iter(called.iter().map(|&row| values[row]));
    let covariates = if called.len() == dosages.len() {
        covariates.clone()
    } else {
        Projection::with_intercept(Mat::from_fn(called.len(), given.ncols(), |i, j| given[(called[i], j)]).as_ref())
    };
    let refit = Refit::new(covariates, &among_called(&dosages), variant.carriers(), solver, monitor);
    let fit = |quantile: &QuantileOutcome| match &refit {
        Some(refit) => refit.slope(&among_called(&quantile.residuals), quantile.level, quantile.density),
        None => Ok((f64::NAN, f64::NAN)),
    };
    outcomes.quantiles.iter().map(fit).collect()
}
