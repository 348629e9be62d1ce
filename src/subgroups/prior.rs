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
/// The prior's columns never cost more than the flat cost and the others never less. The costs stay flat unless two
/// rates of use explain the fit better than one by Akaike's criterion, so a wrong prior does no harm.
pub fn learned_costs(sample: &Sample, in_prior: &[bool], mixture: &Mixture) -> Vec<f64> {
    // The slopes in use, and those that are not.
    let tally = |inside: bool| {
        let entries = sample.sparse().filter(|&j| in_prior[j] == inside).count() * mixture.components.len();
        let slopes = mixture.components.iter().flat_map(|component| component.slopes(sample));
        let used = slopes.filter(|&&(j, _)| in_prior[j] == inside).count();
        [used as f64, (entries - used) as f64]
    };
    let likelihood = |counts: [f64; 2]| -> f64 {
        counts.iter().filter(|&&count| count > 0.0).map(|count| count * (count / (counts[0] + counts[1])).ln()).sum()
    };
    // Slopes that cost less than under plain BIC would pay for false splits.
    let cost = |[used, idle]: [f64; 2]| (sample.rows() as f64).ln() + 2.0 * ((idle + 0.5) / (used + 0.5)).ln().max(0.0);
    let (inside, outside, mut costs) = (tally(true), tally(false), flat_costs(sample));
    let gain = likelihood(inside) + likelihood(outside) - likelihood([inside[0] + outside[0], inside[1] + outside[1]]);
    let (inside, outside) = (cost(inside), cost(outside));
    for j in sample.sparse().filter(|_| inside < outside && gain > 1.0) {
        costs[j] = if in_prior[j] { inside.min(costs[j]) } else { outside.max(costs[j]) };
    }
    costs
}
