//! Effects and p-values from a variant's sums.

use std::cell::OnceCell;
use std::f64::consts::PI;

use super::outcomes::{Outcome, Outcomes};
use super::sums::TraitSums;
use crate::genetics::settings::{LEAST_CARRIERS_IN_A_BAND, LEAST_COPIES};
use crate::genotypes::{Source, Summary};
use crate::matrix::{Genotypes, Matrix};
use crate::numeric::saddlepoint::{Atoms, Histogram, ScoreSum};
use crate::numeric::special::{chi_square_tail, student_deviate, two_sided_p};

/// A variant, whose distribution is worked out only if a tail probability needs it.
pub struct Variant<'a> {
    genotypes: &'a Genotypes<'a>,
    number: usize,
    summary: Summary,
    shape: OnceCell<(Atoms, Vec<usize>)>,
}

impl<'a> Variant<'a> {
    pub fn new(genotypes: &'a Genotypes<'a>, number: usize) -> Self {
        Self { genotypes, number, summary: genotypes.summaries[number], shape: OnceCell::new() }
    }

    fn calls(&self) -> f64 {
        (self.genotypes.rows() - self.summary.missing as usize) as f64
    }

    /// The samples that do not have the commonest genotype.
    pub fn carriers(&self) -> f64 {
        self.calls() - f64::from(self.summary.copies.into_iter().max().unwrap_or(0))
    }

    /// The copies of allele 1, with NaN for a missing call.
    pub fn dosages(&self) -> Vec<f64> {
        let mut values = vec![0.0; self.genotypes.rows()];
        self.genotypes.source.decode(self.number, 0.0, 1.0, f64::NAN, &mut values);
        values
    }

    /// The normal deviate with the true tail probability of `z`, were the outcome's values independent.
    fn deviate(&self, z: f64, outcome: &Outcome, is_binary: bool) -> f64 {
        if !ScoreSum::is_far(z) {
            return z.abs();
        }
        let source = &self.genotypes.source;
        let (column, absent) = self.shape.get_or_init(|| {
            let atoms = match source {
                Source::Calls(_) => Atoms::new([0.0, 1.0, 2.0].into_iter().zip(self.summary.copies.map(f64::from))),
                Source::Dosages(_) => {
                    Histogram::of(&Vec::from_iter(self.dosages().into_iter().filter(|x| !x.is_nan()))).atoms()
                }
            };
            (atoms, if self.summary.missing > 0 { source.missing_rows(self.number) } else { Vec::new() })
        });
        let among_called = (!absent.is_empty()).then(|| {
            let mut histogram = outcome.histogram.clone();
            absent.iter().for_each(|&row| histogram.add(outcome.values[row], -1.0));
            histogram.atoms()
        });
        let scores = among_called.as_ref().unwrap_or(&outcome.atoms);
        let lattice = if is_binary { (self.calls().sqrt() * column.sd * scores.sd).recip() } else { 0.0 };
        ScoreSum { column, scores }.deviate(z, lattice)
    }
}

#[derive(Clone, Copy)]
pub struct Test {
    pub effect: f64,
    pub std_error: f64,
    pub p_value: f64,
}

const NO_TEST: Test = Test { effect: f64::NAN, std_error: f64::NAN, p_value: f64::NAN };

/// NaN stands for what could not be estimated or tested.
pub struct Tests {
    pub samples: f64,
    pub frequency: f64,
    /// Whether the variant has too few carriers for any test.
    pub is_too_rare: bool,
    pub mean: Test,
    /// The mean's p-value from Student's law, which takes the noise for normal.
    pub student_p: f64,
    pub quantiles: Vec<Test>,
    pub combined_p: f64,
    pub heterogeneity_p: f64,
    /// Of the mean and the quantiles together.
    pub overall_p: f64,
}

impl Tests {
    /// `refit` has each quantile's exact slope, and the density that gives its standard error.
    pub fn new(
        variant: &Variant,
        outcomes: &Outcomes,
        sums: &TraitSums,
        ratio: Option<f64>,
        refit: Option<&[(f64, f64)]>,
    ) -> Self {
        let (mean, ratio) = (variant.summary.mean, ratio.unwrap_or(outcomes.ratio));
        let mut tests = Self {
            samples: variant.calls(),
            frequency: if variant.calls() > 0.0 { mean / 2.0 } else { f64::NAN },
            is_too_rare: mean.min(2.0 - mean) * variant.calls() < LEAST_COPIES - 1e-6,
            mean: NO_TEST,
            student_p: f64::NAN,
            quantiles: vec![NO_TEST; outcomes.quantiles.len()],
            combined_p: f64::NAN,
            heterogeneity_p: f64::NAN,
            overall_p: f64::NAN,
        };
        if sums.squares > 0.0 && sums.dimension >= 2.0 {
            tests.test_mean(variant, outcomes, sums, ratio);
            if !tests.is_too_rare {
                tests.test_quantiles(variant, outcomes, sums, ratio, refit);
                tests.overall_p = combined([tests.mean.p_value, tests.combined_p]);
            }
        }
        tests
    }

    fn test_mean(&mut self, variant: &Variant, outcomes: &Outcomes, sums: &TraitSums, ratio: f64) {
        let (product, spread) = sums.outcomes[0];
        let information = sums.squares * outcomes.precision * ratio;
        let effect = product / information;
        let total = outcomes.total * spread * sums.dimension / outcomes.dimension;
        let variance = (total - effect * product).max(1e-30 * outcomes.total) / (sums.dimension - 1.0);
        let std_error = (variance / information).sqrt();
        let normal = student_deviate(effect / std_error, sums.dimension - 1.0);
        (self.mean, self.student_p) = (Test { effect, std_error, ..NO_TEST }, two_sided_p(normal));
        if !self.is_too_rare {
            // Skewed or heavy-tailed noise can only take significance away.
            let z = product / (sums.squares * outcomes.variance * spread).sqrt();
            let kept = if ScoreSum::is_far(z) { variant.deviate(z, &outcomes.mean, false) / z.abs() } else { 1.0 };
            self.mean.p_value = two_sided_p(normal * kept.min(1.0));
        }
    }

    fn test_quantiles(
        &mut self,
        variant: &Variant,
        outcomes: &Outcomes,
        sums: &TraitSums,
        ratio: f64,
        refit: Option<&[(f64, f64)]>,
    ) {
        let count = outcomes.quantiles.len();
        let mean_slope = sums.outcomes.get(1 + count).map_or(0.0, |(product, _)| product / sums.squares);
        let mut slopes = Vec::with_capacity(count);
        for (k, (quantile, &(product, spread))) in outcomes.quantiles.iter().zip(&sums.outcomes[1..]).enumerate() {
            let (score, variance) = (&quantile.score, quantile.score.variance * spread);
            if variance.is_nan() || variance < 1e-12 {
                continue;
            }
            let (z, factor) = (product / (variance * sums.squares).sqrt(), score.variance_factor(ratio));
            let p_value = two_sided_p(variant.deviate(z, &quantile.outcome, true) / factor.sqrt());
            let one_step = (product / (quantile.density * sums.squares), quantile.density / spread.sqrt());
            let (slope, density) = refit.map_or(one_step, |slopes| slopes[k]);
            let (effect, std_error) = score.effect(slope, mean_slope, ratio, density, sums.squares);
            self.quantiles[k] = Test { effect, std_error, p_value };
            slopes.push((slope, (score.variance * factor / sums.squares).sqrt() / density));
        }
        self.combined_p = combined(self.quantiles.iter().map(|test| test.p_value));
        let is_common = variant.carriers() * outcomes.narrowest_band >= LEAST_CARRIERS_IN_A_BAND - 1e-9;
        if let Some(whitening) = outcomes.whitening.as_ref().filter(|_| is_common && slopes.len() == count) {
            // What generalised least squares leaves of the slopes after one common value.
            let (mut squares, mut crossed, mut common) = (0.0, 0.0, 0.0);
            for row in whitening.row_iter() {
                let terms =
                    row.iter().zip(&slopes).map(|(weight, (slope, error))| (weight * slope / error, weight / error));
                let (slope, one) = terms.fold((0.0, 0.0), |sum, term| (sum.0 + term.0, sum.1 + term.1));
                (squares, crossed, common) = (squares + slope * slope, crossed + slope * one, common + one * one);
            }
            let left = squares - crossed * crossed / common;
            if left.is_finite() {
                self.heterogeneity_p = chi_square_tail(left, (count - 1) as f64).max(f64::MIN_POSITIVE);
            }
        }
    }
}

/// Liu and Xie's "Cauchy combination test", which holds in the tail for any dependence. It skips NaN.
fn combined(p_values: impl IntoIterator<Item = f64>) -> f64 {
    /// A discrete test can give a p-value of one, which would cancel any evidence from the others.
    const LARGEST: f64 = 0.99;
    let (mut sum, mut count, mut last) = (0.0, 0.0, f64::NAN);
    for p_value in p_values.into_iter().filter(|p_value| !p_value.is_nan()) {
        (sum, count, last) = (sum + (PI * p_value.clamp(1e-300, LARGEST)).tan().recip(), count + 1.0, p_value);
    }
    if count > 1.0 { f64::atan2(count, sum) / PI } else { last }
}
