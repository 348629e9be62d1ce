//! Order statistics and robust scales.

/// Makes the median absolute deviation estimate a normal's standard deviation.
pub const MAD_TO_SD: f64 = 1.4826;

/// The linearly interpolated quantile (NumPy's default) of a non-empty slice, which it reorders.
pub fn quantile(values: &mut [f64], level: f64) -> f64 {
    let position = level * (values.len() - 1) as f64;
    let (_, &mut lower, above) = values.select_nth_unstable_by(position as usize, f64::total_cmp);
    match position.fract() {
        0.0 => lower,
        share => lower + share * (above.iter().copied().fold(f64::INFINITY, f64::min) - lower),
    }
}

/// As [`quantile`], with each value at the middle of its positive weight.
pub fn weighted_quantile(values: &[f64], weights: &[f64], level: f64) -> f64 {
    if weights.iter().all(|&weight| weight == weights[0]) {
        return quantile(&mut values.to_vec(), level);
    }
    let mut pairs: Vec<(f64, f64)> = values.iter().copied().zip(weights.iter().copied()).collect();
    pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
    let gap = |pair: &[(f64, f64)]| 0.5 * (pair[0].1 + pair[1].1);
    let mut left = level * pairs.windows(2).map(gap).sum::<f64>();
    for pair in pairs.windows(2) {
        if left < gap(pair) {
            return pair[0].0 + left / gap(pair) * (pair[1].0 - pair[0].0);
        }
        left -= gap(pair);
    }
    pairs[pairs.len() - 1].0
}

/// The median of a non-empty slice, which it reorders.
pub fn median(values: &mut [f64]) -> f64 {
    quantile(values, 0.5)
}

/// Kish's (Σv)² / Σv²: how many equal parts would give a sum as steady as these do. Zero if all are zero.
pub fn effective_count(parts: impl Iterator<Item = f64>) -> f64 {
    let (total, squares) = parts.fold((0.0, 0.0), |sums, part| (sums.0 + part, sums.1 + part * part));
    if squares > 0.0 { total * total / squares } else { 0.0 }
}

pub fn mean(values: &[f64]) -> f64 {
    super::simd::sum(values) / values.len() as f64
}

/// Each value's distance from the median, in no particular order.
pub fn absolute_deviations(values: &[f64]) -> Vec<f64> {
    let mut deviations = values.to_vec();
    let centre = median(&mut deviations);
    deviations.iter_mut().for_each(|value| *value = (*value - centre).abs());
    deviations
}

/// A standard deviation that survives outliers and ties; zero only when all values are equal.
///
/// Ties shrink the MAD to nothing, so half the estimate from the 90th percentile of the deviations is a floor.
pub fn robust_scale(values: &[f64]) -> f64 {
    const NORMAL_Q95: f64 = 1.645;
    let mut deviations = absolute_deviations(values);
    let scale = (MAD_TO_SD * median(&mut deviations)).max(0.5 * quantile(&mut deviations, 0.9) / NORMAL_Q95);
    if scale > 0.0 { scale } else { mean(&deviations) }
}

/// The normal quantile of each value's rank. Ties share their mean rank.
pub fn normal_scores(values: &[f64]) -> Vec<f64> {
    let mut order: Vec<usize> = (0..values.len()).collect();
    order.sort_unstable_by(|&a, &b| values[a].total_cmp(&values[b]));
    let (mut scores, mut below) = (vec![0.0; values.len()], 0.0);
    for tied in order.chunk_by(|&a, &b| values[a] == values[b]) {
        let score = super::special::normal_quantile((below + 0.5 * tied.len() as f64) / values.len() as f64);
        tied.iter().for_each(|&row| scores[row] = score);
        below += tied.len() as f64;
    }
    scores
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_interpolate() {
        assert_eq!(quantile(&mut [4.0, 1.0, 3.0, 2.0], 0.25), 1.75);
        assert_eq!(quantile(&mut [4.0, 1.0], 1.0), 4.0);
    }

    #[test]
    fn ties_leave_a_positive_scale() {
        let mut values = [0.0; 20];
        values[0] = 10.0;
        assert_eq!(robust_scale(&values), 0.5);
    }
}
