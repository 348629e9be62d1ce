//! Each selected effect as a single-effect regression: given the rest, which of the columns like it carries it?

use faer::{Accum, Mat};
use rayon::prelude::*;

use super::evidence::Evidence;
use super::posterior::{Task, prior_odds};
use super::scores::Scores;
use super::search::State;
use super::settings::{HOPELESS_ODDS, LEAST_OVERLAP};
use crate::error::Result;
use crate::numeric::gram::weighted;
use crate::numeric::linalg::{column, column_mut, multiply, product};
use crate::numeric::simd;
use crate::numeric::single_effect::shares;

/// A column that may carry a signal.
pub struct Member {
    pub candidate: usize,
    /// Given the model's other effects.
    pub evidence: Evidence,
    /// With the selected column, given the same.
    pub correlation: f64,
    /// The probability that it is the one, if the signal is real.
    pub share: f64,
}

/// For each selectable slot in turn, the selected column and then its alternatives.
pub fn signals(task: Task, state: &State, scores: &Scores, loadings: &Mat<f32>) -> Result<Vec<Vec<Member>>> {
    /// The relative error of a log Bayes factor from the single-precision pass.
    const ROUNDING: f64 = 1e-4;
    let (design, State { calibration, posterior }, statistics) = (task.design, state, &scores.statistics);
    let (model, variances) = (&posterior.model, posterior.variances());
    let precisions = model.precisions(design, calibration.slab);
    let of_slot = |slot: usize| {
        let (selected, sd, effect) = (model.active[slot], variances[slot].sqrt(), model.effects[slot]);
        let (trust, mut sizes) = (statistics.trusts[selected], model.sizes(design));
        sizes[design.block_of(selected)] -= 1;
        let priors = [0, 1].map(|block| prior_odds(sizes[block], design.usable[block]));
        let weight = |candidate: usize, evidence: Evidence| {
            evidence.log_bayes_factor(&calibration.slabs) + priors[design.block_of(candidate)]
        };
        // Columns are compared by small differences of large terms, so each is redone in double precision.
        let member = |candidate: usize| {
            task.monitor.check()?;
            let mut values = design.column(candidate);
            let mut regression =
                product(model.columns().transpose(), weighted(column(&values), &calibration.weights).as_ref());
            posterior.information.solve(regression.as_mut());
            let regression = regression.col_as_slice(0);
            multiply(column_mut(&mut values), Accum::Add, -1.0, model.columns(), column(regression));
            let left: f64 = values.iter().zip(&calibration.weights).map(|(value, weight)| weight * value * value).sum();
            let shrunk: Vec<f64> = regression.iter().zip(&precisions).map(|(x, precision)| x * precision).collect();
            let loading = regression[slot] / sd;
            let score =
                simd::dot(&values, &posterior.slopes) + simd::dot(&shrunk, &model.effects) + loading * effect / sd;
            let information = left + simd::dot(&shrunk, regression) + loading * loading;
            let correlation = loading / (left + loading * loading).sqrt();
            Ok(Member { candidate, evidence: Evidence { score, information }.times(trust), correlation, share: 0.0 })
        };
        let mut members = vec![member(selected)?];
        let own = weight(selected, members[0].evidence);
        for (candidate, &loading) in loadings.col_as_slice(slot).iter().enumerate() {
            let loading = f64::from(loading);
            let information = statistics.informations[candidate] + loading * loading;
            if loading * loading > LEAST_OVERLAP * information && statistics.open[candidate] {
                let rough = Evidence { score: statistics.scores[candidate] + loading * effect / sd, information };
                if weight(candidate, rough.times(trust)) > own - ROUNDING * own.abs() + HOPELESS_ODDS {
                    members.push(member(candidate)?);
                }
            }
        }
        let weights: Vec<f64> = members.iter().map(|member| weight(member.candidate, member.evidence)).collect();
        members.iter_mut().zip(shares(&weights)).for_each(|(member, share)| member.share = share);
        Ok(members)
    };
    model.selectable(design).into_par_iter().map(of_slot).collect()
}
