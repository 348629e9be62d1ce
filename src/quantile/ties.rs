//! Ratings, counts and other responses that take one value in many rows.
//!
//! Their quantile jumps from one value to the next, which no normal error describes. With each value spread over its
//! step it moves smoothly: Machado and Santos Silva, "Quantiles for counts".

use super::settings::INTERPOLATED;
use super::standardised::Standardised;
use crate::numeric::limits::Limits;
use crate::numeric::random::jitter;
use crate::numeric::standardise::mean_and_squares;
use crate::numeric::ties::{Ties, many};

impl Ties {
    pub fn on(data: &Standardised, fitted: &[f64], quantile: f64) -> Self {
        let on_fit = (0..fitted.len()).filter(|&row| (data.response[row] - fitted[row]).abs() < INTERPOLATED);
        Self::among(on_fit.map(|row| data.input.response[row]).collect(), fitted.len(), quantile)
    }

    /// The scaled response with each tied value spread halfway to its neighbours; None if the fit does not feel them.
    pub fn spread(self, data: &Standardised, fitted: &[f64], quantile: f64, limits: Limits) -> Option<Vec<f64>> {
        let (response, many) = (&data.response, many(fitted.len(), quantile));
        // Few rows lie on a fit that tilts from one value to the next, yet it is as far from smooth.
        let (centre, squares) = mean_and_squares(fitted);
        let reach = (squares / fitted.len() as f64).sqrt();
        let (mut below, mut above) = (f64::NEG_INFINITY, f64::INFINITY);
        for &value in response {
            (below, above) = if value <= centre { (below.max(value), above) } else { (below, above.min(value)) };
            if above - below <= reach {
                break;
            }
        }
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
