//! Whether a pair's strength varies over a slide, and the strength to report in each field.

use std::ops::Add;

use statrs::function::gamma::checked_gamma_ur;

use super::candidates::Measurement;
use crate::network::products::Products;

/// A sum of squared normal scores of unequal variances.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quadratic {
    statistic: f32,
    /// The sums of the variances, and of their squares and cubes.
    powers: [f32; 3],
}

impl Add for Quadratic {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            statistic: self.statistic + other.statistic,
            powers: [0, 1, 2].map(|k| self.powers[k] + other.powers[k]),
        }
    }
}

impl Quadratic {
    /// Of scores and their variances.
    pub fn of(scores: impl Iterator<Item = (f64, f64)>) -> Self {
        let term = |(score, variance): (f64, f64)| Self {
            statistic: (score * score) as f32,
            powers: [1, 2, 3].map(|power| variance.powi(power) as f32),
        };
        scores.map(term).fold(Self::default(), Add::add)
    }

    /// From the shifted χ² with the same three cumulants, after Pearson (1959).
    pub fn p_value(&self) -> f64 {
        let [mean, second, third] = self.powers.map(f64::from);
        let degrees_of_freedom = second.powi(3) / (third * third);
        let chi_squared = degrees_of_freedom + (f64::from(self.statistic) - mean) * second / third;
        if chi_squared.is_finite() {
            checked_gamma_ur(degrees_of_freedom / 2.0, chi_squared / 2.0).unwrap_or(1.0)
        } else {
            1.0
        }
    }
}

/// The p-value that some of the fields' tests fail: many a little, or one by far.
fn any_of(tests: &[Quadratic]) -> f64 {
    let excess = |test: &Quadratic| (test.statistic - test.powers[0]) / test.powers[1].sqrt();
    let informative = || tests.iter().filter(|test| test.powers[2] > 0.0);
    let Some(extreme) = informative().max_by(|a, b| excess(a).total_cmp(&excess(b))) else { return 1.0 };
    let together = informative().copied().fold(Quadratic::default(), Add::add);
    2.0 * together.p_value().min(informative().count() as f64 * extreme.p_value())
}

/// The test that each slide's excesses are proportional to the fields' `sizes`, about which they have `variances`.
fn between_fields(
    fields: &[Measurement],
    slides: &[Vec<usize>],
    size: impl Fn(&Measurement) -> f64,
    variance: impl Fn(&Measurement) -> f64,
) -> f64 {
    let mut tests = Vec::new();
    for slide in slides.iter().filter(|slide| slide.len() > 1) {
        let members = || slide.iter().map(|&field| &fields[field]).filter(|field| field.products.weight > 0.0);
        let sum = |of: &dyn Fn(&Measurement) -> f64| members().map(of).sum::<f64>();
        let level = sum(&|field| field.products.excess()) / sum(&size);
        // A field in which rare genes happen not to meet would understate its own variance.
        let inflation = sum(&variance) / sum(&|field| field.products.predicted.into());
        tests.extend(members().map(|field| {
            let sampling = variance(field).max(inflation * f64::from(field.products.predicted));
            let deviation = field.products.excess() - level * size(field);
            Quadratic::of([(deviation, sampling + field.products.artefact_variance())].into_iter())
        }));
    }
    any_of(&tests)
}

/// The p-value of one strength all over each slide, between its fields and within them.
///
/// Where counts are higher they reveal more of the same dependence, so that does not count as variation.
pub fn p_value(fields: &[Measurement], slides: &[Vec<usize>]) -> f64 {
    let mut between =
        between_fields(fields, slides, |field| field.products.weight.into(), |field| field.scatter.into());
    if fields.iter().any(|field| field.exposure > 0.0) {
        let of_rates =
            between_fields(fields, slides, |field| field.exposure.into(), |field| field.products.observed.into());
        between = between.max(of_rates);
    }
    let within = any_of(&fields.iter().map(|field| field.shape).collect::<Vec<_>>());
    (2.0 * between.min(within)).clamp(f64::MIN_POSITIVE, 1.0)
}

/// In each field, its slide's estimate.
pub fn flat_strengths(fields: &[Measurement], slides: &[Vec<usize>]) -> Vec<f64> {
    let mut strengths = vec![0.0; fields.len()];
    for slide in slides {
        let sums = super::total(fields, slide);
        slide.iter().filter(|_| sums.weight > 0.0).for_each(|&field| strengths[field] = sums.estimate());
    }
    strengths
}

/// Each field's strength if it has the edge: its estimate, shrunk towards those of the fields that probably have it.
pub fn shrunken_strengths(fields: &[Measurement], probabilities: &[f64]) -> Vec<f64> {
    let mean = |of: &dyn Fn(&Products) -> f64| {
        let terms = fields.iter().map(|field| &field.products).zip(probabilities).filter(|(sums, _)| sums.weight > 0.0);
        let weighted = terms.map(|(sums, probability)| (probability * f64::from(sums.weight), of(sums)));
        let (weight, sum) = weighted.fold((0.0, 0.0), |(total, sum), (weight, x)| (total + weight, sum + weight * x));
        sum / weight.max(f64::MIN_POSITIVE)
    };
    let centre = mean(&Products::estimate);
    let spread = mean(&|sums| (sums.estimate() - centre).powi(2) - sums.standard_error().powi(2)).max(0.0);
    let shrunk = |sums: &Products| {
        let kept = spread / (spread + sums.standard_error().powi(2)).max(f64::MIN_POSITIVE);
        if sums.weight > 0.0 { centre + kept * (sums.estimate() - centre) } else { 0.0 }
    };
    fields.iter().map(|field| shrunk(&field.products)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_variances_give_the_chi_squared_tail() {
        let test = Quadratic::of([(3.0, 2.0), (4.0, 2.0)].into_iter());
        assert!((test.p_value() - (-25.0f64 / 4.0).exp()).abs() < 1e-9);
        assert_eq!(Quadratic::default().p_value(), 1.0);
    }
}
