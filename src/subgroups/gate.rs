//! Shares that follow the columns, by a multinomial logistic regression: the gate of a mixture of experts.

use std::collections::BTreeSet;

use faer::Mat;

use super::mixture::{Component, Context, LEAST_LOG, Mixture};
use super::sample::{Sample, position_of_largest};
use super::settings::{FINAL, FLEXIBLE_ROUNDS, LEAST_CURVATURE};
use super::spline::{Input, Spline, Target};
use crate::error::Result;
use crate::numeric::gram::weighted_products;
use crate::numeric::linalg::{Cholesky, column_mut};
use crate::numeric::simd::{axpy, dot, largest_magnitude, sum_over, vectorized};
use crate::numeric::special;

impl Mixture {
    /// The columns that the shares follow.
    pub fn gate_columns(&self) -> impl Iterator<Item = usize> + '_ {
        self.components[0].gate.iter().skip(1).map(|term| term.0)
    }

    /// Gives constant shares the form of a gate without columns.
    pub fn open_gate(&mut self, sample: &Sample) {
        let first = self.components[0].share;
        for own in self.components.iter_mut().filter(|own| own.gate.is_empty()) {
            own.gate.push((sample.rough, (own.share / first).ln()));
        }
        self.update_shares(sample);
    }

    /// Adds columns to the gate, the most promising first, while the score improves and it has under `most`.
    pub fn gated(mut self, context: Context, most: usize) -> Result<Self> {
        let sample = context.sample;
        for _ in self.gate_columns().count()..most {
            let gradients: Vec<_> = (0..self.components.len()).map(|k| self.share_gradient(k)).collect();
            let evidence = |j: usize| {
                let is_new = j != sample.rough && self.gate_columns().all(|used| used != j);
                let statistics = gradients.iter().map(|gradient| score_test(gradient, sample.column(j)));
                if is_new { statistics.fold(0.0, f64::max) } else { 0.0 }
            };
            let column = position_of_largest((0..sample.width()).map(evidence));
            if evidence(column) < (sample.rows() as f64).ln() {
                break;
            }
            let mut wider = self.clone();
            wider.open_gate(sample);
            wider.components.iter_mut().for_each(|own| own.gate.push((column, 0.0)));
            wider = wider.refined(context, FINAL)?;
            if wider.score(sample) >= self.score(sample) {
                break;
            }
            self = wider;
        }
        Ok(self)
    }

    /// The derivative of each row's log likelihood by component `k`'s logit.
    pub fn share_gradient(&self, k: usize) -> Vec<f64> {
        let own = &self.components[k];
        let rows = self.inliers().into_iter().zip(&own.posterior).enumerate();
        rows.map(|(row, (inlier, posterior))| posterior - inlier * own.share_of(row)).collect()
    }

    /// One Newton step for each component's logit against the first one's.
    pub fn update_gate(&mut self, sample: &Sample) -> Result<()> {
        if self.components[0].gate.is_empty() {
            return Ok(());
        }
        let columns = sample.columns(self.components[0].gate.iter().map(|term| term.0));
        for k in 1..self.components.len() {
            let (gradient, own) = (self.share_gradient(k), &mut self.components[k]);
            let weights: Vec<f64> = own.shares.iter().map(|share| share * (1.0 - share)).collect();
            let (mut curvature, ridge) = (Mat::zeros(columns.len(), columns.len()), own.gate_ridge());
            weighted_products(&columns, &weights, |a, b, sum| curvature[(a, b)] = sum + ridge * f64::from(a == b));
            let mut step: Vec<f64> = columns.iter().map(|column| dot(column, &gradient)).collect();
            step.iter_mut().zip(&own.gate).skip(1).for_each(|(step, term)| *step -= ridge * term.1);
            Cholesky::new(curvature.as_ref())?.solve(column_mut(&mut step));
            // The logistic curve is near its quadratic approximation for about one unit.
            let damping = largest_magnitude(&step).max(1.0);
            own.gate.iter_mut().zip(step).for_each(|(term, step)| term.1 += step / damping);
        }
        self.update_shares(sample);
        Ok(())
    }

    /// Each row's shares according to the gate, if there is one.
    pub fn update_shares(&mut self, sample: &Sample) {
        if self.components[0].gate.is_empty() {
            return;
        }
        self.set_shares(self.components.iter().map(|own| sample.combine(own.gate.iter().copied())).collect());
    }

    /// The mixture with logits that are splines in `inputs`. Also gives their cost and their columns.
    pub fn with_free_shares(&self, context: Context, inputs: &[Input]) -> Result<(Self, f64, Vec<usize>)> {
        let (sample, mut mixture) = (context.sample, self.clone());
        mixture.open_gate(sample);
        let logit = |own: &Component| Spline::new(sample, &own.gate, inputs, true);
        let mut logits: Vec<_> = mixture.components.iter().map(logit).collect();
        let mut totals = vec![0.0; sample.rows()];
        let mut best = (mixture.expect(sample, &mut totals), (mixture.clone(), 0.0, self.gate_columns().collect()));
        for _ in 0..FLEXIBLE_ROUNDS {
            for k in 1..logits.len() {
                let curvature = |share: &f64| (share * (1.0 - share)).max(LEAST_CURVATURE);
                let weights: Vec<f64> = mixture.components[k].shares.iter().map(curvature).collect();
                let mut values = mixture.share_gradient(k);
                values.iter_mut().zip(&weights).for_each(|(value, weight)| *value /= weight);
                axpy(&mut values, 1.0, &logits[k].fitted);
                logits[k].grow(
                    Target { values: &values, weights: &weights, size: values.len() as f64, least_variance: 1.0 },
                    context.monitor,
                )?;
                mixture.set_shares(logits.iter().map(|logit| logit.fitted.clone()).collect());
                let cost: f64 = logits.iter().map(Spline::cost).sum();
                let criterion = mixture.expect(sample, &mut totals) + 2.0 * cost;
                // Least squares promises too much for a term that picks out a few members of a rare component.
                if criterion < best.0 {
                    let columns: BTreeSet<_> =
                        self.gate_columns().chain(logits.iter().flat_map(Spline::columns)).collect();
                    best = (criterion, (mixture.clone(), cost, Vec::from_iter(columns)));
                }
            }
        }
        Ok(best.1)
    }

    fn set_shares(&mut self, logits: Vec<Vec<f64>>) {
        let (mut peaks, mut totals) = (logits[0].clone(), vec![0.0; logits[0].len()]);
        for (own, logits) in self.components.iter_mut().zip(logits) {
            peaks.iter_mut().zip(&logits).for_each(|(peak, logit)| *peak = peak.max(*logit));
            own.shares = logits;
        }
        for own in &mut self.components {
            vectorized(
                #[inline(always)]
                || {
                    for (share, peak) in own.shares.iter_mut().zip(&peaks) {
                        *share = special::exp((*share - peak).max(LEAST_LOG));
                    }
                },
            );
            axpy(&mut totals, 1.0, &own.shares);
        }
        for own in &mut self.components {
            own.shares.iter_mut().zip(&totals).for_each(|(share, total)| *share /= total);
        }
    }
}

/// The chi-square for adding `column` to a predictor with these derivatives.
fn score_test(gradient: &[f64], column: &[f64]) -> f64 {
    let column = &column[..gradient.len()];
    let variance = vectorized(
        #[inline(always)]
        || sum_over(gradient.len(), |i| (gradient[i] * column[i]).powi(2)),
    );
    dot(gradient, column).powi(2) / (variance + f64::MIN_POSITIVE)
}
