//! The cohorts whose effects agree with the others' only after a change of units.

use faer::Mat;

use super::cohorts::{Cohort, Cohorts, upper_median};
use super::settings::{CHANCE_ODD, LEAST_UNIT_RATIOS, LOG_SCALE_VARIANCE, UNIT_SLACK};
use crate::numeric::special::normal_quantile;
use crate::numeric::stats::robust_scale;

/// Cohorts × effects: what a change of units would multiply each effect by, and one where nothing suggests any.
///
/// The effects are those of the first dense columns. `known` has for each the cohorts that show it, with their estimates
/// and normal errors.
pub fn ratios(cohorts: &Cohorts, known: &[Vec<(usize, f64, f64)>]) -> Mat<f64> {
    let count = cohorts.list.len();
    let critical = normal_quantile(1.0 - 0.5 * CHANCE_ODD / (count * known.len()) as f64);
    // Each cohort's spread over the typical one, or one where that is too near for other units or within chance.
    let relative = |spreads: Vec<f64>, least: f64| -> Vec<f64> {
        let typical = upper_median(spreads.iter().copied().filter(|&spread| spread > 0.0));
        let of = |(spread, cohort): (&f64, &Cohort)| {
            let chance = critical * (2.0 * LOG_SCALE_VARIANCE / cohort.rows.len() as f64).sqrt();
            if (spread / typical).ln().abs() > least.ln().max(chance) { spread / typical } else { 1.0 }
        };
        spreads.iter().zip(&cohorts.list).map(of).collect()
    };
    let spreads = cohorts.list.iter().map(|cohort| robust_scale(&cohorts.response[cohort.rows.clone()]));
    let responses = relative(spreads.collect(), LEAST_UNIT_RATIOS[0]);
    let mut ratios = Mat::full(count, known.len(), 1.0);
    let (mut differs, mut is_explained) = (vec![false; count], vec![true; count]);
    for (effect, known) in known.iter().enumerate() {
        let columns = relative(cohorts.list.iter().map(|cohort| cohort.sds[effect]).collect(), LEAST_UNIT_RATIOS[1]);
        let (usual, odd): (Vec<&(usize, f64, f64)>, Vec<_>) =
            known.iter().partition(|it| responses[it.0] == columns[it.0]);
        if usual.is_empty() {
            continue;
        }
        let precision: f64 = usual.iter().map(|it| it.2.powi(-2)).sum();
        let pooled = usual.iter().map(|it| it.1 * it.2.powi(-2)).sum::<f64>() / precision;
        for &(cohort, estimate, error) in odd {
            let is_near =
                |factor: f64| (estimate - factor * pooled).abs() < critical * error.hypot(factor / precision.sqrt());
            let ratio = responses[cohort] / columns[cohort];
            ratios[(cohort, effect)] = ratio;
            differs[cohort] |= !is_near(1.0);
            is_explained[cohort] &= is_near((estimate / pooled).max(ratio / UNIT_SLACK).min(ratio * UNIT_SLACK));
        }
    }
    (0..count).filter(|&k| !(differs[k] && is_explained[k])).for_each(|k| ratios.row_mut(k).fill(1.0));
    ratios
}
