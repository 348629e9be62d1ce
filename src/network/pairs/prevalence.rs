//! The tissue's pairs as the fields' prior, which yields to each section's own evidence.
//!
//! A section is one region of one slide. For each pair it either follows the rest of the tissue or stands alone, with a
//! probability learned for that section. Alone, its fields have an edge as rarely as any pair has. Following, they
//! have the prior that `borrowing` gave them and, if the pair is called, also a share of fields with a common strength.
//! How often pairs have each share and strength is learned from all of them.

use std::array::from_fn;

use rayon::prelude::*;

use crate::error::Result;
use crate::network::products::Products;
use crate::network::selection::logit;
use crate::network::settings::{
    COMMON_SHARES, COMMON_SPREAD, COMMON_STRENGTHS, EM_STEPS, LEAST_CHECKED, MOST_EVIDENCE, MOST_PRIOR,
};
use crate::numeric::special::{exp, ln, sigmoid};
use crate::runtime::Monitor;

/// The first has no common strength.
const HYPOTHESES: usize = 1 + COMMON_STRENGTHS.len() * COMMON_SHARES.len();
type ByHypothesis = [f64; HYPOTHESES];

/// One pair in one field.
pub struct Evidence {
    pub products: Products,
    /// Of an edge of any shape.
    pub log_bayes_factor: f64,
    pub prior_log_odds: f64,
}

/// A field's likelihood under each hypothesis if its section follows, and the part of it that is without an edge.
struct Likelihood {
    following: ByHypothesis,
    absent: ByHypothesis,
    /// The part with a common edge for which the field has too little evidence of its own to call it.
    unsupported: ByHypothesis,
    alone: f64,
}

impl Likelihood {
    /// `sign` is that of the common strength, or zero if the pair may have none.
    fn new(evidence: &Evidence, sign: f64, density: f64) -> Self {
        let bounded = |log: f64| exp(log.clamp(-MOST_EVIDENCE, MOST_EVIDENCE));
        let (own, prior) = (bounded(evidence.log_bayes_factor), sigmoid(evidence.prior_log_odds));
        let (mut following, mut absent) = ([1.0 - prior + prior * own; HYPOTHESES], [1.0 - prior; HYPOTHESES]);
        let (sums, mut unsupported) = (&evidence.products, [0.0; HYPOTHESES]);
        if sign != 0.0 && sums.weight > 0.0 {
            let weight = f64::from(sums.weight);
            let (estimate, variance) =
                (sign * sums.excess() / weight, (sums.null_variance() / weight.powi(2)).max(1e-12));
            for (size, strength) in COMMON_STRENGTHS.into_iter().enumerate() {
                let total = variance + (COMMON_SPREAD * strength).powi(2);
                let common = bounded(
                    0.5 * (ln(variance / total) + estimate.powi(2) / variance - (estimate - strength).powi(2) / total),
                );
                for (hypothesis, share) in (1 + size * COMMON_SHARES.len()..).zip(COMMON_SHARES) {
                    following[hypothesis] = (1.0 - prior) * (1.0 - share + share * common) + prior * own;
                    unsupported[hypothesis] =
                        if common > LEAST_CHECKED.exp() { 0.0 } else { (1.0 - prior) * share * common };
                    absent[hypothesis] *= 1.0 - share;
                }
            }
        }
        Self { following, absent, unsupported, alone: 1.0 - density + density * own }
    }
}

struct Prior {
    hypotheses: ByHypothesis,
    /// The probability that each section follows.
    follows: Vec<f64>,
}

impl Prior {
    /// From each section's log ratio of following to standing alone: the probability of each hypothesis, and of that
    /// hypothesis with each section following.
    fn posterior(&self, ratios: &[[f32; HYPOTHESES]], called: bool) -> (ByHypothesis, Vec<ByHypothesis>) {
        // The common strength was given its sign by the data, which had two to choose from.
        let mut logs: ByHypothesis = from_fn(|h| if h == 0 { 1.0 } else { 0.5 } * self.hypotheses[h]).map(f64::ln);
        let mut following = vec![[0.0; HYPOTHESES]; ratios.len()];
        let allowed = if called { HYPOTHESES } else { 1 };
        for ((ratios, follows), following) in ratios.iter().zip(&self.follows).zip(&mut following) {
            let prior = logit(*follows);
            for h in 0..allowed {
                let log_odds = f64::from(ratios[h]) + prior;
                logs[h] += log_odds.max(0.0) + ln(1.0 + exp(-log_odds.abs()));
                following[h] = sigmoid(log_odds);
            }
        }
        let most = logs[..allowed].iter().copied().fold(f64::MIN, f64::max);
        let odds: ByHypothesis = from_fn(|h| if h < allowed { exp(logs[h] - most) } else { 0.0 });
        let sum: f64 = odds.iter().sum();
        let posterior = odds.map(|odds| odds / sum);
        following.iter_mut().for_each(|section| *section = from_fn(|h| section[h] * posterior[h]));
        (posterior, following)
    }
}

/// One pair in one field.
#[derive(Clone, Copy, Debug, Default)]
pub struct Posterior {
    /// Of an edge.
    pub probability: f32,
    /// Of an edge that the field's own cells support.
    pub log_odds: f32,
}

/// For each candidate in each field.
///
/// `signs` are those of the called candidates' estimates, and zero for the others. The tissue has `pairs` in all.
pub fn posteriors(
    evidence: impl Fn(usize, usize) -> Evidence + Sync,
    signs: &[f64],
    sections: &[Vec<usize>],
    pairs: usize,
    density: f64,
    monitor: &Monitor,
) -> Result<Vec<Vec<Posterior>>> {
    let likelihood = |pair: usize, field: usize| Likelihood::new(&evidence(pair, field), signs[pair], density);
    let ratios_of = |pair: usize| {
        let of_section = |fields: &Vec<usize>| {
            let mut sums = [0.0; HYPOTHESES];
            for Likelihood { following, alone, .. } in fields.iter().map(|&field| likelihood(pair, field)) {
                sums.iter_mut().zip(following).for_each(|(sum, following)| *sum += ln(following / alone));
            }
            sums.map(|sum| sum as f32)
        };
        monitor.check().map(|()| sections.iter().map(of_section).collect())
    };
    let ratios: Vec<Vec<[f32; HYPOTHESES]>> = (0..signs.len()).into_par_iter().map(ratios_of).collect::<Result<_>>()?;

    let mut prior =
        Prior { hypotheses: [1.0 / HYPOTHESES as f64; HYPOTHESES], follows: vec![MOST_PRIOR; sections.len()] };
    for _ in 0..EM_STEPS {
        monitor.check()?;
        let expected = |(ratios, &sign): (&Vec<_>, &f64)| {
            let (hypotheses, following) = prior.posterior(ratios, sign != 0.0);
            (hypotheses, following.iter().map(|section| section.iter().sum()).collect())
        };
        let counts: Vec<(ByHypothesis, Vec<f64>)> = ratios.par_iter().zip(signs).map(expected).collect();
        // Each prior is worth one pair. The pairs that are no candidates have no common strength.
        let unlisted = |h| 1.0 / HYPOTHESES as f64 + if h == 0 { (pairs - signs.len()) as f64 } else { 0.0 };
        prior.hypotheses = from_fn(|h| (unlisted(h) + counts.iter().map(|c| c.0[h]).sum::<f64>()) / (pairs + 1) as f64);
        for (section, follows) in prior.follows.iter_mut().enumerate() {
            let following: f64 = counts.iter().map(|count| count.1[section]).sum();
            *follows = ((MOST_PRIOR + following) / (signs.len() + 1) as f64).min(MOST_PRIOR);
        }
    }

    let of_pair = |pair: usize| {
        let mut posteriors = vec![Posterior::default(); sections.iter().map(Vec::len).sum()];
        for (fields, joint) in sections.iter().zip(prior.posterior(&ratios[pair], signs[pair] != 0.0).1) {
            let stands_alone = (1.0 - joint.iter().sum::<f64>()).max(0.0);
            for &field in fields {
                let Likelihood { following, absent, unsupported, alone } = likelihood(pair, field);
                let share =
                    |part: ByHypothesis| (0..HYPOTHESES).map(|h| joint[h] * part[h] / following[h]).sum::<f64>();
                let none = share(absent) + stands_alone * (1.0 - density) / alone;
                let log_odds = -logit((none + share(unsupported)).clamp(1e-15, 1.0 - 1e-15)) as f32;
                posteriors[field] = Posterior { probability: (1.0 - none).max(0.0) as f32, log_odds };
            }
        }
        monitor.check().map(|()| posteriors)
    };
    (0..signs.len()).into_par_iter().map(of_pair).collect()
}
