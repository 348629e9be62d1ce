//! Powell's estimator under detection limits, with the whole tuning repeated on the informative rows.

use super::clusters::load_penalties;
use super::prior::Prior;
use super::settings::INTERPOLATED;
use super::standardised::{Input, Standardised};
use super::tuning::{self, Fit, Options};
use crate::error::Result;
use crate::loss::total_check;
use crate::matrix::RowSubset;
use crate::numeric::limits::{Limits, MOST_ROUNDS};

/// For the scaled response, and drawn in so that a fit which meets a limit but for rounding is not within them.
pub(super) fn scaled(limits: Limits, data: &Standardised) -> Limits {
    Limits { lower: data.scaled(limits.lower) + INTERPOLATED, upper: data.scaled(limits.upper) - INTERPOLATED }
}

/// The fit of the quantile at position `at` of the options.
pub fn fit(data: &Standardised, options: &Options, at: usize, limits: Limits) -> Result<Fit> {
    let (quantile, limits) = (options.quantiles[at], scaled(limits, data));
    let step = |rows: &[usize], level: f64| -> Result<_> {
        let fit = fit_rows(data, rows, options, at, level, false)?;
        let mut fitted = data.scaled_predictions(&fit.coefficients)?;
        fitted.iter_mut().for_each(|value| *value = limits.clip(*value));
        let within = Vec::from_iter((0..fitted.len()).filter(|&row| limits.contain(fitted[row])));
        Ok((total_check(&data.response, &fitted, &data.weights, quantile), within))
    };
    let mut rows = Vec::from_iter(0..data.response.len());
    for level in limits.approach(data.response.iter().copied().zip(data.weights.iter().copied()), quantile) {
        let (_, within) = step(&rows, level)?;
        rows = if within.len() < 2 { rows } else { within };
    }
    let mut rounds: Vec<(Vec<usize>, f64)> = Vec::new();
    while rounds.len() < MOST_ROUNDS && rows.len() >= 2 {
        let (loss, within) = step(&rows, quantile)?;
        rounds.push((std::mem::replace(&mut rows, within), loss));
        if let Some(cycle) = rounds.iter().position(|round| round.0 == rows) {
            rounds.drain(..cycle);
            break;
        }
    }
    let (rows, _) = rounds.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)).expect("a fit has two rows or more");
    fit_rows(data, &rows, options, at, quantile, options.shifts)
}

fn fit_rows(
    data: &Standardised,
    rows: &[usize],
    options: &Options,
    at: usize,
    level: f64,
    shifts: bool,
) -> Result<Fit> {
    fn pick<T: Copy>(values: &[T], rows: &[usize]) -> Vec<T> {
        rows.iter().map(|&row| values[row]).collect()
    }
    let (matrix, response) = (&RowSubset::new(data.matrix, rows, data.monitor)?, &pick(data.input.response, rows));
    let weights = data.input.weights.map(|weights| pick(weights, rows));
    let clusters = data.clusters.map(|clusters| pick(clusters, rows));
    let input = Input { matrix, response, weights: weights.as_deref(), ..data.input };
    let mut part = Standardised::new(&input, data.algorithm, data.monitor)?.with_clusters(clusters.as_deref())?;
    let prior = options.priors.get(at).map(|prior| match prior {
        Prior::Score(score) => Prior::Score(pick(score, rows)),
        other => other.clone(),
    });
    let options = Options { quantiles: vec![level], priors: Vec::from_iter(prior), shifts, ..*options };
    load_penalties(&mut part, &options)?;
    Ok(tuning::fit(&part, &options)?.remove(0))
}
