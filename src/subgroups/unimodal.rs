//! The most likely histogram with one mode: Grenander's estimator on both sides of the best mode.

/// A run of bins with one density.
#[derive(Clone, Copy)]
struct Step {
    bins: usize,
    mass: f64,
    width: f64,
    /// The log likelihood of this step and all before it.
    likelihood: f64,
}

/// The density at each of `values`, which have about unit scale, and the number of steps.
pub fn densities(values: &[f64], weights: &[f64]) -> (Vec<f64>, usize) {
    let size = weights.iter().sum::<f64>().max(1.0);
    // The bins are far narrower than the steps that they merge into, and widen in the tails.
    let bins_per_unit = size.sqrt();
    let places: Vec<i64> = values.iter().map(|value| (value.asinh() * bins_per_unit).floor() as i64).collect();
    let (first, last) = places.iter().fold((0, 0), |(first, last), &place| (place.min(first), place.max(last)));
    let edge = |place: i64| (place as f64 / bins_per_unit).sinh();
    let mut bins: Vec<(f64, f64)> = (first..=last).map(|place| (0.0, edge(place + 1) - edge(place))).collect();
    places.iter().zip(weights).for_each(|(place, weight)| bins[(place - first) as usize].0 += weight);

    let (before, after) = (rising(bins.iter()).1, rising(bins.iter().rev()).1);
    let mode = super::sample::position_of_largest(before.iter().zip(after.iter().rev()).map(|(a, b)| a + b));
    let (left, right) = (rising(bins[..mode].iter()).0, rising(bins[mode..].iter().rev()).0);
    let steps = || left.iter().chain(right.iter().rev());
    let heights: Vec<f64> = steps().flat_map(|s| std::iter::repeat_n(s.mass / (size * s.width), s.bins)).collect();
    let densities = places.iter().map(|place| heights[(place - first) as usize]).collect();
    (densities, steps().filter(|step| step.mass >= 0.5).count())
}

/// Pools adjacent bins, given as mass and width, until their density rises. Also gives each prefix's log likelihood.
fn rising<'a>(bins: impl Iterator<Item = &'a (f64, f64)>) -> (Vec<Step>, Vec<f64>) {
    let (mut steps, mut prefixes) = (Vec::<Step>::new(), vec![0.0]);
    for &(mass, width) in bins {
        let mut step = Step { bins: 1, mass, width, likelihood: 0.0 };
        while let Some(last) = steps.pop_if(|last| last.mass * step.width >= step.mass * last.width) {
            step = Step {
                bins: step.bins + last.bins,
                mass: step.mass + last.mass,
                width: step.width + last.width,
                ..step
            };
        }
        let own = step.mass * (step.mass / step.width).max(f64::MIN_POSITIVE).ln();
        step.likelihood = own + steps.last().map_or(0.0, |last| last.likelihood);
        prefixes.push(step.likelihood);
        steps.push(step);
    }
    (steps, prefixes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::special::normal_quantile;

    fn mean_log_density(quantile: impl Fn(f64) -> f64) -> f64 {
        let values: Vec<f64> = (0..4000).map(|i| quantile((f64::from(i) + 0.5) / 4000.0)).collect();
        densities(&values, &[1.0; 4000]).0.iter().map(|density| density.ln() / 4000.0).sum()
    }

    #[test]
    fn it_reaches_the_entropy_of_any_shape_with_one_mode_and_bridges_a_gap() {
        let close = |found: f64, entropy: f64| assert!((found + entropy).abs() < 0.02, "{found} {entropy}");
        close(mean_log_density(normal_quantile), 1.4189);
        close(mean_log_density(|share| -share.ln()), 1.0);
        close(mean_log_density(|share| 2.0 * share - 1.0), 2f64.ln());
        // Two unit blocks with a unit gap: one keeps its height, and the other is spread over the gap.
        close(mean_log_density(|share| 2.0 * share - 1.5 + f64::from(share > 0.5)), 1.5 * 2f64.ln());
    }
}
