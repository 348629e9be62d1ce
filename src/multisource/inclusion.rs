//! Inclusion probabilities, shared among columns that could stand in for each other.

use faer::Accum;
use rayon::prelude::*;

use super::posterior::{Task, prior_odds};
use super::scores::{Swap, log_bayes_factor};
use super::search::Found;
use super::settings::{ALTERNATIVE_OVERLAP, LEAST_REPORTED_RATIO};
use crate::error::Result;
use crate::numeric::gram::weighted;
use crate::numeric::linalg::{column, column_mut, multiply, product};
use crate::numeric::simd;
use crate::numeric::special::sigmoid;

/// A candidate that could take the place of a selected one.
pub struct Alternative {
    pub selected: usize,
    pub candidate: usize,
    /// Their partial correlation, given the rest of the model.
    pub correlation: f64,
}

/// For every candidate, in standardised units.
pub struct Inclusion {
    pub probabilities: Vec<f64>,
    /// The effect that an inactive candidate would have in the model, and its standard error.
    pub effects: Vec<f64>,
    pub errors: Vec<f64>,
    pub alternatives: Vec<Alternative>,
}

/// An inactive candidate as the stand-in for an active one.
struct Rival {
    slot: usize,
    candidate: usize,
    /// The log odds of the swap against the model as it is.
    gain: f64,
    score: f64,
    information: f64,
    correlation: f64,
}

impl Inclusion {
    /// `given` are probabilities that replace the search's own before they are shared.
    pub fn new(task: Task, found: &Found, given: Option<&[f64]>) -> Result<Self> {
        let design = task.design;
        let (posterior, statistics) = (&found.state.posterior, &found.survey.statistics);
        let slab = found.state.calibration.slab;
        let (adding, keeping) = (statistics.odds(design), posterior.odds_of_keeping(design, slab));
        let mut probabilities: Vec<f64> =
            adding.iter().map(|&odds| if odds.is_finite() { sigmoid(odds) } else { 0.0 }).collect();
        posterior.model.active.iter().zip(&keeping).for_each(|(&active, &odds)| probabilities[active] = sigmoid(odds));
        if let Some(given) = given {
            probabilities.copy_from_slice(given);
        }
        let estimate = |score: f64, information: f64| {
            let variance = 1.0 / (information + 1.0 / slab.max(1.0));
            (score * variance, variance.sqrt())
        };
        let (effects, errors) =
            statistics.scores.iter().zip(&statistics.informations).map(|(&u, &i)| estimate(u, i)).unzip();
        let mut inclusion = Self { probabilities, effects, errors, alternatives: Vec::new() };

        for rivals in rivals(task, found, &keeping)?.chunk_by(|a, b| a.slot == b.slot) {
            // The effect belongs to the selected column, to one of its rivals, or to none.
            let selected = posterior.model.active[rivals[0].slot];
            let top = rivals.iter().map(|rival| rival.gain).fold(0.0, f64::max);
            let own = inclusion.probabilities[selected];
            let share = |gain: f64| own * (gain - top).exp();
            let total = (-top).exp() + rivals.iter().map(|rival| share(rival.gain)).sum::<f64>();
            inclusion.probabilities[selected] = share(0.0) / total;
            for &Rival { candidate, gain, score, information, correlation, .. } in rivals {
                let beside = &mut inclusion.probabilities[candidate];
                *beside = beside.max(share(gain) / total);
                if gain > LEAST_REPORTED_RATIO.ln() {
                    (inclusion.effects[candidate], inclusion.errors[candidate]) = estimate(score, information);
                    inclusion.alternatives.push(Alternative { selected, candidate, correlation });
                }
            }
        }
        Ok(inclusion)
    }
}

/// The rivals, slot by slot. A swap's gain is a small difference of large terms, so it is redone in double precision.
fn rivals(task: Task, found: &Found, keeping: &[f64]) -> Result<Vec<Rival>> {
    let (design, calibration, posterior) = (task.design, &found.state.calibration, &found.state.posterior);
    let (model, slab, variances) = (&posterior.model, calibration.slab, posterior.variances());
    let rival = |Swap { slot, candidate, .. }| {
        task.monitor.check()?;
        let mut values = design.column(candidate);
        let mut regression =
            product(model.columns().transpose(), weighted(column(&values), &calibration.weights).as_ref());
        posterior.information.solve(regression.as_mut());
        let regression = regression.col_as_slice(0);
        multiply(column_mut(&mut values), Accum::Add, -1.0, model.columns(), column(regression));
        let left: f64 = values.iter().zip(&calibration.weights).map(|(value, weight)| weight * value * value).sum();
        let loading = regression[slot] / variances[slot].sqrt();
        let information = left + simd::dot(regression, regression) / slab + loading * loading;
        let score = simd::dot(&values, &posterior.slopes)
            + simd::dot(regression, &model.effects) / slab
            + regression[slot] * model.effects[slot] / variances[slot];
        let (block, mut sizes) = (design.block_of(candidate), model.sizes(design));
        sizes[design.block_of(model.active[slot])] -= 1;
        let gain =
            log_bayes_factor(score, information, slab) + prior_odds(sizes[block], design.usable[block]) - keeping[slot];
        let correlation = loading / (left + loading * loading).sqrt();
        Ok(Rival { slot, candidate, gain, score, information, correlation })
    };
    found.survey.swaps(design, posterior, ALTERNATIVE_OVERLAP).into_par_iter().map(rival).collect()
}
