//! What a slope costs, and how prior knowledge changes that.

use super::mixture::Mixture;
use super::sample::Sample;

/// The cost log(mp) for every sparse column, and none for the others.
pub fn flat_costs(sample: &Sample) -> Vec<f64> {
    let cost = ((sample.rows() * sample.sparse().len().max(1)) as f64).ln();
    (0..sample.width()).map(|j| if j > sample.rough { cost } else { 0.0 }).collect()
}

/// Costs that follow how often `mixture` uses the columns inside the prior and outside it.
///
/// The prior's columns never cost more than the flat cost and the others never less, so a wrong prior does no harm.
pub fn learned_costs(sample: &Sample, in_prior: &[bool], mixture: &Mixture) -> Vec<f64> {
    let cost_of = |inside: bool| {
        let entries = sample.sparse().filter(|&j| in_prior[j] == inside).count() * mixture.components.len();
        let slopes = mixture.components.iter().flat_map(|component| component.slopes(sample));
        let used = slopes.filter(|&&(j, _)| in_prior[j] == inside).count();
        let odds_against = ((entries - used) as f64 + 0.5) / (used as f64 + 0.5);
        // Slopes that cost less than under plain BIC would pay for false splits.
        (sample.rows() as f64).ln() + 2.0 * odds_against.ln().max(0.0)
    };
    let (inside, outside, mut costs) = (cost_of(true), cost_of(false), flat_costs(sample));
    for j in sample.sparse().filter(|_| inside < outside) {
        costs[j] = if in_prior[j] { inside.min(costs[j]) } else { outside.max(costs[j]) };
    }
    costs
}
