//! Detection limits, for Powell's estimator ("Censored regression quantiles").
//!
//! Only rows whose quantile lies between the limits inform a fit. Buchinsky's iteration finds them, by fitting the rows
//! that the last fit put there.

use super::special::normal_pdf_cdf;

/// The level is approached in this many fits, which keeps most rows of each uncensored at its level.
const APPROACH_ROUNDS: usize = 3;
/// The informative rows mostly repeat within five rounds at the level; later ones trade only rows near a limit.
pub const MOST_ROUNDS: usize = 10;

/// Infinite where there is none. A censored response equals its limit.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub lower: f64,
    pub upper: f64,
}

impl Limits {
    pub fn contain(self, value: f64) -> bool {
        self.lower < value && value < self.upper
    }

    pub fn clip(self, value: f64) -> f64 {
        value.max(self.lower).min(self.upper)
    }

    /// The factor on a row's part in a normal kernel's density at its `fitted` value.
    ///
    /// Near a limit, the part of the kernel that can be seen stands for the whole.
    pub fn kernel_factor(self, response: f64, fitted: f64, width: f64) -> f64 {
        let below = |limit: f64| normal_pdf_cdf(((limit - fitted) / width).clamp(-8.0, 8.0)).1;
        let seen = below(self.upper) - below(self.lower);
        if self.contain(response) && seen > 0.0 { 1.0 / seen } else { 0.0 }
    }

    /// The levels to fit before `quantile` itself, given each row's response and weight.
    ///
    /// A fit that starts among the responses tied at a limit stays there, so the first is that quantile of the others.
    pub fn approach(self, rows: impl Iterator<Item = (f64, f64)>, quantile: f64) -> Vec<f64> {
        let (mut below, mut total) = (0.0, 0.0);
        for (value, weight) in rows {
            below += weight * if self.contain(value) { quantile } else { f64::from(value <= self.lower) };
            total += weight;
        }
        let step = (below / total - quantile) / APPROACH_ROUNDS as f64;
        (1..=APPROACH_ROUNDS).rev().map(|left| quantile + step * left as f64).collect()
    }
}
