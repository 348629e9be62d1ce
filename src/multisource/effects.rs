//! How likely each candidate's effect is, and how large it may be, in standardised units.

use super::evidence::Evidence;
use super::posterior::{Task, prior_odds};
use super::scores::several_best;
use super::search::Found;
use super::settings::{CREDIBLE_LEVEL, LEAST_MASKERS, MASKING_PAIRS, SLABS};
use crate::error::Result;
use crate::numeric::simd::vectorized;
use crate::numeric::single_effect::credible_set;
use crate::numeric::special::sigmoid;

/// A candidate that could take the place of a selected one.
pub struct Alternative {
    pub selected: usize,
    pub candidate: usize,
    /// Their partial correlation, given the rest of the model.
    pub correlation: f64,
}

pub struct Inclusion {
    pub probabilities: Vec<f64>,
    /// The mean and variance that each effect has if it is real.
    pub if_real: Vec<(f64, f64)>,
    /// What the doubt about the other candidates adds to an active effect's variance.
    pub selection_variances: Vec<f64>,
    pub alternatives: Vec<Alternative>,
}

impl Inclusion {
    /// `given` are probabilities that replace the search's own before they are shared.
    /// The unpenalised effects are already adjusted for the `confounders`.
    pub fn new(task: Task, found: &Found, given: Option<&[f64]>, confounders: &[usize]) -> Result<Self> {
        let (design, state, statistics) = (task.design, &found.state, &found.scores.statistics);
        let (calibration, model) = (&state.calibration, &state.posterior.model);
        let mut evidence: Vec<Evidence> = (0..design.candidates()).map(|j| statistics.evidence(j)).collect();
        let mut odds = statistics.odds(design, calibration);
        let active = model.active.iter().copied().zip(found.evidence.iter().copied());
        for (candidate, tested) in found.near_misses.iter().copied().chain(active) {
            (evidence[candidate], odds[candidate]) = (tested, state.odds(task, candidate, tested));
        }
        let chance = |&odds: &f64| if odds.is_finite() { sigmoid(odds) } else { 0.0 };
        let mut probabilities = given.map_or_else(|| odds.iter().map(chance).collect(), <[f64]>::to_vec);
        let (shifts, variances) = masking(task, found)?;
        let averaged = |j: usize| {
            let (mean, variance) = evidence[j].posterior(calibration.wide_slab());
            (mean + shifts[j], variance + variances[j])
        };
        let mut if_real: Vec<_> = (0..odds.len()).map(averaged).collect();

        // A candidate that belongs in the model would move the active effects that it overlaps.
        let expected_square = |j: usize| {
            let (mean, variance) = evidence[j].posterior(calibration.slabs[SLABS.len() / 2]);
            f64::from(statistics.open[j]) * probabilities[j] * (mean * mean + variance)
        };
        let mut squares: Vec<f64> = (0..odds.len()).map(expected_square).collect();
        let mut selection_variances = vec![0.0; odds.len()];
        for (slot, variance) in state.posterior.variances().into_iter().enumerate().rev() {
            if slot + 1 == model.selectable(design).start {
                confounders.iter().for_each(|&candidate| squares[candidate] = 0.0);
            }
            let moves = found.loadings.col_as_slice(slot).iter().zip(&squares);
            selection_variances[model.active[slot]] =
                variance * moves.map(|(&loading, square)| f64::from(loading).powi(2) * square).sum::<f64>();
        }

        let mut alternatives = Vec::new();
        for members in &found.signals {
            let selected = members[0].candidate;
            let real = given.map_or_else(
                || sigmoid(odds[selected] - members[0].share.max(f64::MIN_POSITIVE).ln()),
                |given| given[selected],
            );
            probabilities[selected] = real * members[0].share;
            for member in &members[1..] {
                let (beside, instead) = (probabilities[member.candidate], real * member.share);
                if instead > 0.0 {
                    let own = member.evidence.posterior(calibration.wide_slab());
                    if_real[member.candidate] = mixture(if_real[member.candidate], own, instead / (beside + instead));
                }
                probabilities[member.candidate] = beside.max(instead);
            }
            let shares: Vec<f64> = members.iter().map(|member| member.share).collect();
            let others = credible_set(&shares, CREDIBLE_LEVEL).into_iter().filter(|&at| at > 0).map(|at| &members[at]);
            alternatives.extend(others.map(|it| Alternative {
                selected,
                candidate: it.candidate,
                correlation: it.correlation,
            }));
        }
        design.unpenalized().for_each(|candidate| probabilities[candidate] = 1.0);
        Ok(Self { probabilities, if_real, selection_variances, alternatives })
    }
}

/// What the other inactive candidates add to the mean and to the variance of each one's effect, if that is real.
///
/// Correlated effects of opposite signs hide each other, so that neither is selected and both look small. Each
/// candidate is therefore averaged over models with one of the likeliest others, at that one's odds given both. A third
/// effect may hide that one in turn, so it also keeps its prior chance of an effect just too small to be selected.
fn masking(task: Task, found: &Found) -> Result<(Vec<f64>, Vec<f64>)> {
    let (design, calibration) = (task.design, &found.state.calibration);
    let (statistics, count) = (&found.scores.statistics, design.candidates());
    let (odds, sizes) = (statistics.odds(design, calibration), found.state.posterior.model.sizes(design));
    let others = several_best(&odds, (MASKING_PAIRS / count.max(1)).max(LEAST_MASKERS));
    let mut shared = found.scores.partial_products(task, calibration, &others)?;

    let (slabs, precision) = (calibration.slabs, 1.0 / calibration.wide_slab());
    let (mut shifts, mut variances) = (vec![0.0; count], vec![0.0; count]);
    for (at, &k) in others.iter().enumerate() {
        shared[(k, at)] = 0.0;
        let (block, trust) = (design.block_of(k), statistics.trusts[k]);
        let (score, information) = (statistics.scores[k], statistics.informations[k]);
        let prior = prior_odds(sizes[block] + 1, design.usable[block]).max(-(count as f64).ln());
        let unnoticed = (2.0 * (design.usable[block] as f64).ln() / (trust * information)).min(slabs[SLABS.len() / 2]);
        let hidden = sigmoid(prior) * unnoticed;
        let inputs = shared.col_as_slice(at).iter().zip(&statistics.scores).zip(&statistics.informations);
        let outputs = shifts.iter_mut().zip(&mut variances);
        vectorized(
            #[inline(always)]
            move || {
                for ((shift, variance), ((&overlap, &own_score), &own_information)) in outputs.zip(inputs) {
                    let slope = f64::from(overlap) / (own_information + precision);
                    let left = (information - slope * f64::from(overlap)).max(0.0);
                    let given = Evidence { score: score - slope * own_score, information: left }.times(trust);
                    let chance = sigmoid(given.log_bayes_factor(&slabs) + prior);
                    let (mean, spread) = given.posterior(slabs[SLABS.len() / 2]);
                    *shift -= slope * chance * mean;
                    *variance += slope * slope * (chance * ((1.0 - chance) * mean * mean + spread) + hidden);
                }
            },
        );
    }
    Ok((shifts, variances))
}

/// The mean and variance of a mixture of two distributions, of which the second has this `share`.
fn mixture(first: (f64, f64), second: (f64, f64), share: f64) -> (f64, f64) {
    let gap = second.0 - first.0;
    (first.0 + share * gap, first.1 + share * (second.1 - first.1) + share * (1.0 - share) * gap * gap)
}
