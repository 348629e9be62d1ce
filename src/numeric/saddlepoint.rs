//! Tail probabilities of a sum Σ xᵢ·sᵢ whose scores s are drawn from their observed distribution.
//!
//! The normal law fails far out when x has few carriers or s is skewed. The saddlepoint method (Daniels, "Tail
//! probability approximations") does not.

use super::special::{normal_deviate, two_sided_p};
use super::standardise::{Moments, mean_and_squares};

/// Within this many standard deviations the normal law is kept.
const CENTRE: f64 = 2.0;
/// So it is while the leading Edgeworth terms change a tail by less than this share.
const NORMAL_ENOUGH: f64 = 0.05;

/// A distribution on few points, with mean zero and variance one.
#[derive(Clone, Debug)]
pub struct Atoms {
    /// Values and their shares.
    points: Vec<(f64, f64)>,
    count: f64,
    /// The standard deviation before scaling.
    pub sd: f64,
}

/// Values counted in bins that widen with their distance from the mean, eight to each doubling.
#[derive(Clone, Debug)]
pub struct Histogram {
    moments: Moments,
    /// The sum and the count in each.
    bins: Vec<(f64, f64)>,
}

impl Histogram {
    /// No value lies more than √n standard deviations out, so sixteen doublings on each side are enough.
    const SIDE: usize = 128;

    pub fn of(values: &[f64]) -> Self {
        let (mean, squares) = mean_and_squares(values);
        let moments = Moments::new(mean, squares / values.len() as f64);
        let mut histogram = Self { moments, bins: vec![(0.0, 0.0); 2 * Self::SIDE] };
        values.iter().for_each(|&value| histogram.add(value, 1.0));
        histogram
    }

    /// A `count` of −1 takes a value out again.
    #[inline]
    pub fn add(&mut self, value: f64, count: f64) {
        let standard = (value - self.moments.mean) * self.moments.inverse_sd();
        let distance = (((1.0 + standard.abs()).to_bits() - 1f64.to_bits()) >> 49) as usize;
        let bin = &mut self.bins[distance.min(Self::SIDE - 1) + Self::SIDE * usize::from(standard < 0.0)];
        *bin = (bin.0 + count * value, bin.1 + count);
    }

    pub fn atoms(&self) -> Atoms {
        Atoms::new(self.bins.iter().map(|&(sum, count)| (sum / count, count)))
    }
}

impl Atoms {
    /// From values and their counts.
    pub fn new(counted: impl IntoIterator<Item = (f64, f64)>) -> Self {
        let mut points: Vec<_> = counted.into_iter().filter(|&(_, count)| count > 0.0).collect();
        let count: f64 = points.iter().map(|point| point.1).sum();
        let mean = points.iter().map(|(value, own)| value * own).sum::<f64>() / count;
        let moments = Moments::new(mean, points.iter().map(|(value, own)| (value - mean).powi(2) * own / count).sum());
        points.iter_mut().for_each(|point| *point = ((point.0 - mean) * moments.inverse_sd(), point.1 / count));
        Self { points, count, sd: moments.sd }
    }

    /// The values that are not the commonest one.
    pub fn carriers(&self) -> f64 {
        self.count * (1.0 - self.points.iter().map(|point| point.1).fold(0.0, f64::max))
    }

    /// Whether those are at most `few`, and a small minority.
    pub fn is_rare(&self, few: f64) -> bool {
        self.carriers() <= few.min(0.1 * self.count)
    }

    fn moment(&self, power: i32) -> f64 {
        self.points.iter().map(|(value, share)| value.powi(power) * share).sum()
    }

    /// The cumulant generating function and its first two derivatives.
    fn cumulants(&self, t: f64) -> [f64; 3] {
        let top = self.points.iter().map(|point| t * point.0).fold(f64::MIN, f64::max);
        let (mut total, mut first, mut second) = (0.0, 0.0, 0.0);
        for &(value, share) in &self.points {
            let weight = share * (t * value - top).exp();
            (total, first, second) = (total + weight, first + weight * value, second + weight * value * value);
        }
        [top + total.ln(), first / total, (second / total - (first / total).powi(2)).max(0.0)]
    }
}

/// The standardised sum of `column` times `scores`.
pub struct ScoreSum<'a> {
    pub column: &'a Atoms,
    pub scores: &'a Atoms,
}

impl ScoreSum<'_> {
    /// Whether `z` lies far enough out for the shape of any sum to matter.
    pub fn is_far(z: f64) -> bool {
        z.abs() > CENTRE
    }

    fn is_normal_at(&self, z: f64) -> bool {
        let skewness = self.column.moment(3) * self.scores.moment(3) / self.column.count.sqrt();
        let kurtosis = self.column.moment(4) * (self.scores.moment(4) - 3.0) / self.column.count;
        let error = skewness.powi(2) * z.powi(6) / 72.0 + kurtosis.abs() * z.powi(4) / 24.0;
        !Self::is_far(z) || error < NORMAL_ENOUGH || self.column.sd * self.scores.sd == 0.0
    }

    fn cumulants(&self, t: f64) -> [f64; 3] {
        let (mut sums, count) = ([0.0; 3], self.column.count);
        for &(value, share) in &self.column.points {
            let (x, rows) = (value / count.sqrt(), share * count);
            let [k, slope, curvature] = self.scores.cumulants(t * x);
            sums = [sums[0] + rows * k, sums[1] + rows * x * slope, sums[2] + rows * x * x * curvature];
        }
        sums
    }

    /// The tilt that moves the sum's mean to `z`, the root of twice its log likelihood ratio, and the curvature there.
    /// None if the sum cannot reach `z`.
    fn tilt(&self, z: f64) -> Option<(f64, f64, f64)> {
        let (mut low, mut high, mut size) = (0.0, f64::INFINITY, z.abs());
        for _ in 0..60 {
            let [k, slope, curvature] = self.cumulants(size * z.signum());
            let shortfall = z.abs() - slope * z.signum();
            if shortfall.abs() < 1e-7 * z.abs() {
                return Some((size, (2.0 * (size * z.abs() - k)).max(0.0).sqrt(), curvature));
            }
            *(if shortfall > 0.0 { &mut low } else { &mut high }) = size;
            // Newton's step, within what is known to hold the root.
            let next = (size + shortfall / curvature).min(4.0 * size);
            size = if low < next && next < high { next } else { 0.5 * (low + high) };
            if size > 1e4 * z.abs() {
                break;
            }
        }
        None
    }

    /// The signed root of twice the log likelihood ratio at `z`: what `z` is to a normal sum.
    pub fn likelihood_root(&self, z: f64) -> f64 {
        if self.is_normal_at(z) { z } else { self.tilt(z).map_or(z, |(_, root, _)| root.copysign(z)) }
    }

    /// The normal deviate with the two-sided p-value of `z`. The sum moves in steps of `lattice`, or zero if none.
    pub fn deviate(&self, z: f64, lattice: f64) -> f64 {
        if self.is_normal_at(z) {
            return z.abs();
        }
        // Half a step counts the observed value itself into the tail.
        let reach = (z.abs() - 0.5 * lattice).max(0.5 * z.abs());
        let one_sided = |sign: f64| {
            let (tilt, root, curvature) = self.tilt(sign * reach)?;
            let half = 0.5 * tilt * lattice;
            let scaled = tilt * curvature.sqrt() * if half > 1e-8 { half.min(20.0).sinh() / half } else { 1.0 };
            // At the edge of the sum's range the correction breaks down, and Chernoff's bound holds the tail.
            Some(
                (root + (scaled / root).ln() / root)
                    .max(normal_deviate(2.0 * (-0.5 * root * root).exp()).min(root - 1.0)),
            )
        };
        let Some(own) = one_sided(z.signum()) else { return z.abs() };
        let other = one_sided(-z.signum()).unwrap_or(f64::INFINITY);
        let p_value = 0.5 * (two_sided_p(own) + two_sided_p(other));
        if p_value > 1e-300 { normal_deviate(p_value) } else { own.min(other) }
    }
}

#[cfg(test)]
mod tests {
    use statrs::distribution::{Binomial, DiscreteCDF};

    use super::*;

    #[test]
    fn tails_of_rare_carriers_are_binomial() {
        let (rows, carriers, chance) = (1e6, 20.0, 0.05);
        let column = Atoms::new([(0.0, rows - carriers), (1.0, carriers)]);
        let scores = Atoms::new([(0.0, 1.0 - chance), (1.0, chance)]);
        let lattice = 1.0 / (rows.sqrt() * column.sd * scores.sd);
        for beyond in 4..18 {
            let z = (f64::from(beyond) - carriers * chance) * lattice;
            let ours = two_sided_p(ScoreSum { column: &column, scores: &scores }.deviate(z, lattice));
            let exact = Binomial::new(chance, 20).unwrap().sf(beyond as u64 - 1);
            assert!((ours / exact - 1.0).abs() < 0.1, "{beyond}: {ours} for {exact}");
        }
    }
}
