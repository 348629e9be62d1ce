//! How much likelier a prior's columns are to hold a signal, learned from the other signals.

use super::settings::MOST_PRIOR_SHARE;
use crate::numeric::single_effect::{log_sum, shares};

/// The log prior probability that a column outside the prior, and one inside it, holds a given signal.
#[derive(Clone, Copy)]
pub struct PriorOdds(pub [f64; 2]);

pub struct Enrichment {
    /// The candidates outside the prior and inside it.
    pub counts: [usize; 2],
}

impl Enrichment {
    /// `evidence` has, for each signal, the log sum of its Bayes factors outside the prior and inside it.
    ///
    /// Beforehand the prior is as likely to be a random list as not, and then any order of enrichment is as likely.
    pub fn given(&self, evidence: &[[f64; 2]]) -> PriorOdds {
        const STEPS: usize = 16;
        let [outside, inside] = self.counts.map(|count| count as f64);
        let even = inside / (inside + outside);
        if even == 0.0 || even >= MOST_PRIOR_SHARE {
            return PriorOdds([-(inside + outside).ln(); 2]);
        }
        let odds = |share: f64| [((1.0 - share) / outside).ln(), (share / inside).ln()];
        let grid: Vec<f64> =
            (0..=STEPS).map(|k| even * (MOST_PRIOR_SHARE / even).powf(k as f64 / STEPS as f64)).collect();
        let log_posterior = |(k, &share): (usize, &f64)| {
            let [outside, inside] = odds(share);
            let likelihood = |sums: &[f64; 2]| log_sum([0.0, outside + sums[0], inside + sums[1]].into_iter());
            evidence.iter().map(likelihood).sum::<f64>() + if k == 0 { (STEPS as f64).ln() } else { 0.0 }
        };
        let weights = shares(&grid.iter().enumerate().map(log_posterior).collect::<Vec<_>>());
        PriorOdds(odds(grid.iter().zip(weights).map(|(share, weight)| share * weight).sum()))
    }
}
