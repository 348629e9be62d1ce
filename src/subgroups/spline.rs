//! Adaptive regression splines, after Friedman's MARS: a flexible function of a few columns.
//!
//! Terms are lines, hinges and steps in one input, times another input or an earlier term. Each must earn its cost.

use super::sample::{Sample, leading};
use super::settings::{KNOTS, LEAST_MEMBERS, MOST_SPLINE_TERMS, SPLINE_PROPOSALS};
use super::sweep::Sweep;
use crate::error::Result;
use crate::numeric::simd::axpy;
use crate::numeric::special::{normal_pdf_cdf, normal_quantile};
use crate::numeric::standardise::standardise;
use crate::runtime::Monitor;

/// A column, or a combination of columns, cut at its knots.
#[derive(Clone)]
pub struct Input {
    /// The columns that it stands for; none if it is a fitted trend.
    pub columns: Vec<usize>,
    /// What its first term adds to the cost, for its having been picked out of other columns.
    choice: f64,
    values: Vec<f64>,
    knots: Vec<f64>,
    /// For each row, the number of knots below its value.
    bins: Vec<u8>,
}

impl Input {
    /// `None` if the values are constant. The knots are at evenly spaced normal scores, so that the tails get some.
    pub fn new(columns: Vec<usize>, mut values: Vec<f64>) -> Option<Self> {
        (standardise(&mut values).sd > 0.0).then_some(())?;
        let (mut sorted, rows) = (values.clone(), values.len() as f64);
        sorted.sort_unstable_by(f64::total_cmp);
        let end = normal_quantile((0.5 * LEAST_MEMBERS as f64 / rows).min(0.5));
        let level = |knot: usize| normal_pdf_cdf(end * (1.0 - 2.0 * knot as f64 / (KNOTS - 1) as f64)).1;
        let mut knots: Vec<f64> = (0..KNOTS).map(|knot| sorted[(level(knot) * (rows - 1.0)) as usize]).collect();
        knots.dedup();
        let bins = values.iter().map(|value| knots.partition_point(|knot| knot < value) as u8).collect();
        Some(Self { columns, choice: 0.0, values, knots, bins })
    }

    /// The input as the best of this many, which chance alone makes look good.
    pub fn best_of(self, candidates: usize) -> Self {
        Self { choice: 2.0 * (candidates.max(1) as f64).ln(), ..self }
    }

    /// The knot at which a term in this input, times `parent`, explains most, and about how much.
    fn best_knot(&self, squares: &[f64], gradients: &[f64]) -> (f64, f64) {
        // Sums of w·p²·zᵏ for k = 0, 1, 2 and of w·p·r·zᵏ for k = 0, 1: first in each bin, then from each bin up.
        let mut sums = [[0.0; 5]; KNOTS + 1];
        for (((&bin, z), square), gradient) in self.bins.iter().zip(&self.values).zip(squares).zip(gradients) {
            let terms = [*square, square * z, square * z * z, *gradient, gradient * z];
            sums[usize::from(bin)].iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
        }
        (0..KNOTS).rev().for_each(|bin| sums[bin] = std::array::from_fn(|k| sums[bin][k] + sums[bin + 1][k]));
        let [total, first, second, level, slope] = sums[0];
        let (centre, least) = (first / total, 1e-9 * (total + second));
        let (variation, slope) = (second - centre * first + least, slope - centre * level);
        // What a term adds to the parent and its line, given its products with those two, itself and the residuals.
        let beyond_line = |with_parent: f64, with_line: f64, own: f64, gradient: f64| {
            let with_line = with_line - centre * with_parent;
            let left = own - with_parent * with_parent / total - with_line * with_line / variation;
            (gradient - with_parent * level / total - with_line * slope / variation).powi(2) / left.max(least)
        };
        let gains = self.knots.iter().zip(&sums[1..]).map(|(&knot, &[s0, s1, s2, r0, r1])| {
            let (with_parent, with_line) = (s1 - knot * s0, s2 - knot * s1);
            let hinge = beyond_line(with_parent, with_line, with_line - knot * with_parent, r1 - knot * r0);
            (knot, slope * slope / variation + hinge.max(beyond_line(s0, s1, s0, r0)))
        });
        gains.fold((0.0, 0.0), |best, next| if next.1 > best.1 { next } else { best })
    }
}

#[derive(Clone)]
struct Term {
    values: Vec<f64>,
    /// The sample's columns that it is made of.
    columns: Vec<usize>,
    /// In −2 log likelihood: log m, and twice the logarithm of the number of terms that it was chosen from.
    cost: f64,
}

#[derive(Clone)]
pub struct Spline<'a> {
    /// The columns that are always in the model, the intercept's among them.
    fixed: Vec<&'a [f64]>,
    terms: Vec<Term>,
    inputs: &'a [Input],
    /// Whether terms may be products.
    interacts: bool,
    pub fitted: Vec<f64>,
    /// What the added terms contribute to that.
    pub bend: Vec<f64>,
}

/// A weighted least-squares problem.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub values: &'a [f64],
    pub weights: &'a [f64],
    /// The number of rows that the weights amount to.
    pub size: f64,
    /// A weighted residual is taken to have at least this variance, however well the terms fit.
    pub least_variance: f64,
}

impl<'a> Spline<'a> {
    /// Starts as the linear function `terms`, whose columns stay in the model.
    pub fn new(sample: &'a Sample, terms: &[(usize, f64)], inputs: &'a [Input], interacts: bool) -> Self {
        let (fixed, fitted) = (sample.columns(terms.iter().map(|term| term.0)), sample.combine(terms.iter().copied()));
        Self { fixed, fitted, bend: vec![0.0; sample.rows()], terms: Vec::new(), inputs, interacts }
    }

    /// The log likelihood that the added terms are charged.
    pub fn cost(&self) -> f64 {
        self.terms.iter().map(|term| 0.5 * term.cost).sum()
    }

    pub fn parameters(&self) -> usize {
        self.fixed.len() + self.terms.len()
    }

    /// The sample's columns in the terms that were added.
    pub fn columns(&self) -> impl Iterator<Item = usize> + '_ {
        self.terms.iter().flat_map(|term| term.columns.iter().copied())
    }

    /// Fits the terms in use.
    pub fn refit(&mut self, target: Target) {
        self.select(target, Vec::new());
    }

    /// Adds and drops terms until none of those proposed earns its cost.
    pub fn grow(&mut self, target: Target, monitor: &Monitor) -> Result<()> {
        self.refit(target);
        for _ in 0..MOST_SPLINE_TERMS {
            monitor.check()?;
            if !self.select(target, self.proposals(target)) {
                break;
            }
        }
        Ok(())
    }

    /// Every shape of term at the few most promising parents, inputs and knots.
    fn proposals(&self, target: Target) -> Vec<Term> {
        let mut parents: Vec<(&[f64], &[usize])> = vec![(&[], &[])];
        if self.interacts {
            parents.extend(self.inputs.iter().map(|input| (&input.values[..], &input.columns[..])));
            parents.extend(self.terms.iter().map(|term| (&term.values[..], &term.columns[..])));
        }
        let ones = vec![1.0; self.fitted.len()];
        parents[0].0 = &ones;
        let mut scanned = Vec::with_capacity(parents.len() * self.inputs.len());
        for (parent, _) in &parents {
            let weighted = || parent.iter().zip(target.weights).map(|(value, weight)| value * weight);
            let squares: Vec<f64> = weighted().zip(*parent).map(|(weighted, value)| weighted * value).collect();
            let residuals = target.values.iter().zip(&self.fitted).map(|(value, fitted)| value - fitted);
            let gradients: Vec<f64> = weighted().zip(residuals).map(|(weighted, r)| weighted * r).collect();
            scanned.extend(self.inputs.iter().map(|input| input.best_knot(&squares, &gradients)));
        }
        // The best without a parent is always among them: of many products, some look better by chance.
        let gains = || scanned.iter().map(|found| found.1).enumerate();
        let mut best = leading(gains().take(self.inputs.len()), SPLINE_PROPOSALS);
        best.extend(leading(gains().skip(self.inputs.len()), SPLINE_PROPOSALS));
        let shapes: [fn(f64, f64) -> f64; 5] = [
            |z, _| z,
            |z, knot| (z - knot).abs(),
            |z, knot| (z - knot).max(0.0),
            |z, knot| (knot - z).max(0.0),
            |z, knot| f64::from(z > knot),
        ];
        let terms = best.into_iter().flat_map(|at| {
            let ((parent, columns), input) = (parents[at / self.inputs.len()], &self.inputs[at % self.inputs.len()]);
            let choices = self.inputs.len() * if at < self.inputs.len() { 1 } else { parents.len() };
            let parent_input = (at / self.inputs.len()).checked_sub(1).and_then(|at| self.inputs.get(at));
            let is_new = |input: &&Input| !input.columns.iter().all(|&j| self.columns().any(|used| used == j));
            let picking: f64 = parent_input.into_iter().chain([input]).filter(is_new).map(|own| own.choice).sum();
            shapes.map(|shape| Term {
                cost: target.size.max(1.0).ln() + 2.0 * (choices as f64).ln() + picking,
                values: parent.iter().zip(&input.values).map(|(p, &z)| p * shape(z, scanned[at].0)).collect(),
                columns: [columns, &input.columns[..]].concat(),
            })
        });
        terms.collect()
    }

    /// Keeps the terms that earn their costs. Says whether any is new.
    fn select(&mut self, target: Target, proposals: Vec<Term>) -> bool {
        let (fixed, old) = (self.fixed.len(), self.fixed.len() + self.terms.len());
        self.terms.extend(proposals);
        let columns: Vec<&[f64]> = self.fixed.iter().copied().chain(self.terms.iter().map(|t| &t.values[..])).collect();
        let mut sweep = Sweep::default();
        sweep.load(&columns, target.values, target.weights);
        (0..old).for_each(|variable| sweep.toggle(variable));
        let degrees = (target.size - old as f64).max(1.0);
        let hurdles: Vec<f64> = self.terms.iter().map(|term| (term.cost / degrees).exp()).collect();
        let room = MOST_SPLINE_TERMS.min((target.size as usize / 2).saturating_sub(fixed));
        for _ in old..columns.len() {
            let squares = sweep.residual_squares().max(degrees * target.least_variance);
            let has_room = (fixed..columns.len()).filter(|&variable| sweep.includes(variable)).count() < room;
            let criterion = |variable: usize| match sweep.includes(variable) {
                true => (squares + sweep.change(variable)) / hurdles[variable - fixed],
                false if has_room => {
                    (squares + sweep.change(variable)).max(sweep.least_squares()) * hurdles[variable - fixed]
                }
                false => squares,
            };
            match (fixed..columns.len()).min_by(|&a, &b| criterion(a).total_cmp(&criterion(b))) {
                Some(variable) if criterion(variable) < squares * (1.0 - 1e-9) => sweep.toggle(variable),
                _ => break,
            }
        }
        self.bend.fill(0.0);
        (fixed..columns.len()).for_each(|j| axpy(&mut self.bend, sweep.coefficient(j), columns[j]));
        self.fitted.clone_from(&self.bend);
        (0..fixed).for_each(|j| axpy(&mut self.fitted, sweep.coefficient(j), columns[j]));
        let is_new = (old..columns.len()).any(|variable| sweep.includes(variable));
        let mut variables = fixed..;
        self.terms.retain(|_| variables.next().is_some_and(|variable| sweep.includes(variable)));
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::random::jitter;

    #[test]
    fn a_bend_a_step_and_a_product_are_found_and_an_idle_column_is_not() {
        let draw = |j: u64| (0..500).map(|i| jitter(1000 * j + i)).collect::<Vec<_>>();
        let ([a, b, c, idle, noise], ones) = ([0, 1, 2, 3, 4].map(draw), vec![1.0; 500]);
        let truth: Vec<f64> = (0..500).map(|i| a[i].abs() + f64::from(b[i] > 0.0) + a[i] * c[i]).collect();
        let values: Vec<f64> = truth.iter().zip(noise).map(|(mean, noise)| mean + 0.3 * noise).collect();
        let inputs: Vec<_> = [a, b, c, idle].into_iter().zip(0..).flat_map(|(z, j)| Input::new(vec![j], z)).collect();
        let sample = Sample::new(ones.clone(), values.clone(), 0);
        let mut spline = Spline::new(&sample, &[(0, 0.0)], &inputs, true);
        spline
            .grow(Target { values: &values, weights: &ones, size: 500.0, least_variance: 0.0 }, &Monitor::default())
            .unwrap();
        let close = truth.iter().zip(&spline.fitted).filter(|(truth, fitted)| (*truth - *fitted).abs() < 0.1).count();
        assert!(close > 450 && spline.columns().all(|column| column < 3), "{close}");
    }
}
