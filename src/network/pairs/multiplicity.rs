//! Sharing the error rate out among all pairs, and finding the few that could be called.

use rayon::prelude::*;

use super::Tests;
use super::conditioning::TissueRegression;
use crate::network::products::{log_normal_tails, log_q_values};
use crate::network::selection::all_pairs;
use crate::network::settings::EQUAL_WEIGHT;

/// The logs of the pairs' weights, whose mean is one.
///
/// A gene that varies no more than counting makes it can covary with nothing, and most of a sparse panel is like that.
/// Two genes' own variances say nothing about a chance product, so weighting by them keeps the rate (Genovese, Roeder
/// and Wasserman, "False discovery control with p-value weighting").
pub struct Weights(Vec<f32>);

impl Weights {
    pub fn new(genes: &[TissueRegression]) -> Self {
        let room = || all_pairs(genes.len()).map(|[a, b]| genes[a].reliability * genes[b].reliability);
        let mean = room().sum::<f64>() / room().count() as f64;
        let weight = |room: f64| if mean > 0.0 { EQUAL_WEIGHT + (1.0 - EQUAL_WEIGHT) * room / mean } else { 1.0 };
        Self(room().map(|room| weight(room).ln() as f32).collect())
    }

    /// Benjamini and Hochberg's, of the p-values over their weights. None is below its p-value.
    pub fn log_q_values(&self, log_p: &[f32]) -> Vec<f32> {
        let weighted: Vec<f32> = log_p.iter().zip(&self.0).map(|(log_p, weight)| log_p - weight).collect();
        log_q_values(&weighted, log_p.len()).into_iter().zip(log_p).map(|(log_q, &log_p)| log_q.max(log_p)).collect()
    }
}

/// The `linked` pairs, and those that could be called beside them, or could differ between regions.
pub fn shortlist(linked: &[bool], tests: &[Tests], weights: &Weights, fdr: f64) -> Vec<bool> {
    let at_best = |log_p: &[f32], certain: &[bool]| -> Vec<f32> {
        log_p.iter().zip(certain).map(|(&log_p, &certain)| if certain { f32::MIN } else { log_p }).collect()
    };
    let add = |listed: &mut [bool], log_q: Vec<f32>| {
        listed.iter_mut().zip(log_q).for_each(|(listed, log_q)| *listed |= log_q <= fdr.ln() as f32);
    };
    let mut listed = linked.to_vec();
    tests.iter().for_each(|tests| add(&mut listed, weights.log_q_values(&at_best(&tests.log_p, linked))));
    if tests.len() > 1 {
        let log_p: Vec<f32> = (0..linked.len()).into_par_iter().map(|pair| clearest_contrast(tests, pair)).collect();
        let log_q = log_q_values(&at_best(&log_p, &listed), log_p.len());
        add(&mut listed, log_q);
    }
    listed
}

/// The log p-value of a region against the rest, or of the highest against the lowest, by sampling error alone.
///
/// The test with replicates gives no less, and such a pair has half the weight there, which pays for three regions.
/// With more, a pair must stand out among all their contrasts.
fn clearest_contrast(tests: &[Tests], pair: usize) -> f32 {
    let of = |tests: &Tests| [tests.estimates[pair], tests.standard_errors[pair].powi(2)].map(f64::from);
    let (tissue, regions) = (of(&tests[0]), || tests[1..].iter().map(of).filter(|region| region[1] > 0.0));
    let against_rest = |region: &[f64; 2]| (region[0] - tissue[0]) / (region[1] - tissue[1]).max(0.0).sqrt();
    let score = |region: &[f64; 2]| Some(against_rest(region)).filter(|score| score.is_finite()).unwrap_or(0.0);
    let order = |a: &[f64; 2], b: &[f64; 2]| score(a).total_cmp(&score(b));
    let Some((low, high)) = regions().min_by(order).zip(regions().max_by(order)) else { return 0.0 };
    let clearest = ((high[0] - low[0]) / (high[1] + low[1]).sqrt()).max(score(&high)).max(-score(&low));
    let contrasts = (tests.len() - 1) * (tests.len() - 2) / 2;
    (log_normal_tails(clearest) + (contrasts as f64 / 2.0).max(1.0).ln()) as f32
}
