//! Ratings, counts and other responses that take one value in many rows.
//!
//! Their quantile jumps from one value to the next, which no normal error describes. With each value spread over its
//! step it moves smoothly: Machado and Santos Silva, "Quantiles for counts".

use super::settings::{INTERPOLATED, LEAST_TIES};
use super::standardised::Standardised;
use crate::numeric::limits::Limits;
use crate::numeric::random::jitter;
use crate::numeric::standardise::mean_and_squares;

/// The responses that lie on a fit and equal another that does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ties {
    /// Of all rows; zero if they are too few to matter.
    pub share: f64,
    /// In the user's units, if they all have one value.
    pub value: Option<f64>,
}

/// Ties matter once they outnumber the rows by which chance moves a quantile, which is two standard errors.
fn many(rows: usize, quantile: f64) -> usize {
    ((2.0 * (rows as f64 * quantile * (1.0 - quantile)).sqrt()) as usize).max(LEAST_TIES)
}

impl Ties {
    pub fn on(data: &Standardised, fitted: &[f64], quantile: f64) -> Self {
        let on_fit = (0..fitted.len()).filter(|&row| (data.response[row] - fitted[row]).abs() < INTERPOLATED);
        let mut values = Vec::from_iter(on_fit.map(|row| data.input.response[row]));
        values.sort_unstable_by(f64::total_cmp);
        let runs = Vec::from_iter(values.chunk_by(|a, b| a == b).filter(|run| run.len() > 1));
        let count: usize = runs.iter().map(|run| run.len()).sum();
        if count <= many(fitted.len(), quantile) {
            return Self::default();
        }
        Self { share: count as f64 / fitted.len() as f64, value: (runs.len() == 1).then(|| runs[0][0]) }
    }

    /// The scaled response with each tied value spread halfway to its neighbours; None if the fit does not feel them.
    pub fn spread(self, data: &Standardised, fitted: &[f64], quantile: f64, limits: Limits) -> Option<Vec<f64>> {
        let (response, many) = (&data.response, many(fitted.len(), quantile));
        // Few rows lie on a fit that tilts from one value to the next, yet it is as far from smooth.
        let (centre, squares) = mean_and_squares(fitted);
        let reach = (squares / fitted.len() as f64).sqrt();
        let below = response.iter().copied().filter(|&value| value <= centre).fold(f64::NEG_INFINITY, f64::max);
        let above = response.iter().copied().filter(|&value| value > centre).fold(f64::INFINITY, f64::min);
        let neighbours = response.iter().filter(|&&value| limits.contain(value) && (value == below || value == above));
        let is_coarse = above - below > reach && neighbours.count() > many;
        if !is_coarse && (self.share == 0.0 || self.value.is_some_and(|value| !limits.contain(data.scaled(value)))) {
            return None;
        }
        let order = data.canonical_order();
        let runs = Vec::from_iter(order.chunk_by(|&a, &b| response[a] == response[b]));
        let gaps = Vec::from_iter(runs.windows(2).map(|pair| response[pair[1][0]] - response[pair[0][0]]));
        let (mut spread, mut key) = (response.clone(), 0);
        for (at, run) in runs.iter().enumerate().filter(|(_, run)| run.len() > 1 && limits.contain(response[run[0]])) {
            let (down, up) = (gaps.get(at.saturating_sub(1))?, gaps.get(at).or(gaps.last())?);
            for &row in *run {
                key += 1;
                spread[row] += 0.25 * (up - down + jitter(key) * (up + down));
            }
        }
        Some(spread)
    }
}
