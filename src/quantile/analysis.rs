//! A whole analysis: the tuned fits under clusters and detection limits, and what is known of their errors.

use rayon::prelude::*;

use super::errors::Errors;
use super::standardised::Standardised;
use super::tuning::{Fit, Options};
use super::{censoring, clusters, tuning};
use crate::error::Result;
use crate::numeric::limits::Limits;
use crate::numeric::ties::Ties;

/// The outcome for one quantile.
pub struct Analysis {
    pub fit: Fit,
    /// Of every row, in the user's units.
    pub residuals: Vec<f64>,
    pub ties: Ties,
    /// For a plain fit without a penalty, if the rows allow.
    pub errors: Option<Errors>,
}

/// `levels` are the first and the end of the columns of each text column, whose levels are tested together.
pub fn analyse(
    data: &mut Standardised,
    options: &Options,
    limits: Limits,
    levels: &[(usize, usize)],
) -> Result<Vec<Analysis>> {
    // The errors read the same columns as the fit, which are not copied again while these are held.
    let _held = options.penalty.is_none().then(|| data.values(&data.unpenalised));
    let fits = if data.input.response.iter().all(|&value| limits.contain(value)) {
        clusters::load_penalties(data, options)?;
        tuning::fit(data, options)?
    } else {
        (0..options.quantiles.len()).map(|at| censoring::fit(data, options, at, limits)).collect::<Result<_>>()?
    };
    let data = &*data;
    let analysis = |(fit, &quantile): (Fit, &f64)| {
        let scaled = data.scaled_predictions(&fit.coefficients)?;
        let residuals = data.response.iter().zip(&scaled).map(|(y, fit)| data.scale * (y - fit)).collect();
        let ties = Ties::on(data, &scaled, quantile);
        let errors = match options.penalty.is_none() && fit.chosen.prior_weight == 0.0 {
            true => {
                Errors::new(data, quantile, &fit.coefficients, scaled, censoring::scaled(limits, data), ties, levels)?
            }
            false => None,
        };
        Ok(Analysis { fit, residuals, ties, errors })
    };
    fits.into_par_iter().zip(&options.quantiles).map(analysis).collect()
}
