//! The single-effect regression of Wang, Sarkar, Carbonetto and Stephens, "A simple new approach to variable selection
//! in regression, with application to genetic fine mapping": exactly one of many candidates has an effect.

use super::special::{exp, ln};

/// The log Bayes factor for an effect whose variance is equally likely to be each of `slabs`, which ascend.
#[inline(always)]
pub fn log_bayes_factor<const N: usize>(score: f64, information: f64, slabs: &[f64; N]) -> f64 {
    let exponent = |slab: f64| 0.5 * slab * score * score / (1.0 + slab * information);
    let (largest, mut sum) = (exponent(slabs[N - 1]), 0.0);
    for &slab in slabs {
        sum += exp(exponent(slab) - largest) / (1.0 + slab * information).sqrt();
    }
    largest + ln(sum / N as f64)
}

/// ln Σ exp(value); −∞ for no values.
pub fn log_sum(values: impl Iterator<Item = f64> + Clone) -> f64 {
    let largest = values.clone().fold(f64::NEG_INFINITY, f64::max);
    if largest.is_finite() { largest + values.map(|value| (value - largest).exp()).sum::<f64>().ln() } else { largest }
}

/// Each candidate's share of the total weight.
pub fn shares(log_weights: &[f64]) -> Vec<f64> {
    let total = log_sum(log_weights.iter().copied());
    log_weights.iter().map(|weight| (weight - total).exp()).collect()
}

/// The fewest candidates whose `shares` reach `level`, likeliest first, with any that tie with the last of them.
pub fn credible_set(shares: &[f64], level: f64) -> Vec<usize> {
    /// Duplicate columns have the same share but for rounding.
    const TIE: f64 = 1e-3;
    let mut order: Vec<usize> = (0..shares.len()).collect();
    order.sort_by(|&a, &b| shares[b].total_cmp(&shares[a]));
    let (mut covered, mut last) = (0.0, 0.0);
    let is_member = |&candidate: &usize| {
        if covered < level {
            (covered, last) = (covered + shares[candidate], shares[candidate]);
        }
        shares[candidate] >= (1.0 - TIE) * last
    };
    order.into_iter().take_while(is_member).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bayes_factor_is_a_ratio_of_densities() {
        let density = |variance: f64| (-0.5 * 1.5f64.powi(2) / variance).exp() / variance.sqrt();
        let expected = 0.5 * (density(0.25 + 1.0) + density(0.25 + 9.0)) / density(0.25);
        assert!((log_bayes_factor(1.5 * 4.0, 4.0, &[1.0, 9.0]) - expected.ln()).abs() < 1e-12);
    }

    #[test]
    fn a_set_keeps_ties_together() {
        assert_eq!(credible_set(&[0.04, 0.9, 0.04, 0.02], 0.92), [1, 0, 2]);
    }
}
