//! The fits of one quantile at many values of alpha.

use super::budget::Budget;
use super::pilot::Pilot;
use super::pivotal::default_null_entries;
use super::reweighting::Fitter;
use super::standardised::{Coefficients, Standardised};
use crate::error::Result;
use crate::penalty::Penalty;

/// The fits at each of `alphas`, in their order. With `relative`, they are shares of the least that selects nothing.
pub fn path(
    data: &Standardised,
    quantile: f64,
    penalty: Penalty,
    alphas: &[f64],
    relative: bool,
) -> Result<Vec<Coefficients>> {
    let shape = Pilot::new(data, penalty)?.shape(&Budget::even(data, 0.0, default_null_entries(data)))?.plain();
    let mut fitter = Fitter::new(data, &shape, data.target(quantile));
    let unit = if relative { fitter.lasso.emptying_alpha()? } else { 1.0 };
    data.monitor.begin("Following the path", alphas.len());
    let (mut places, mut fits) = (Vec::from_iter(0..alphas.len()), vec![Coefficients::default(); alphas.len()]);
    places.sort_by(|&a, &b| alphas[b].total_cmp(&alphas[a]));
    for place in places {
        fits[place] = data.in_user_units(&fitter.fit(unit * alphas[place], &[])?);
        data.monitor.step()?;
    }
    Ok(fits)
}
