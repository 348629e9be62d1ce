//! The null model: populations with a flexible mean, a flexible scale, and errors of any shape with one mode.

use rayon::prelude::*;

use super::mixture::{Component, Context, Mixture};
use super::noise::Tails;
use super::settings::{BRIEF, FLEXIBLE_ROUNDS, HUBER_REACH, OUTLIER_SHARE, STEP_COST};
use super::spline::{Input, Spline, Target};
use super::two_piece::TwoPiece;
use super::unimodal;
use crate::error::Result;
use crate::numeric::simd::{axpy, dot, sum};
use crate::numeric::special;

/// A fitted null model.
pub struct NullModel {
    pub log_densities: Vec<f64>,
    /// The log likelihood that it is charged for its spline terms and shapes.
    pub cost: f64,
    /// If it is one population and its mean is not straight: what the spline terms add, and their cost.
    pub bend: Option<(Vec<f64>, f64)>,
}

/// Frees each component of `start` to be a flexible population, and runs EM.
///
/// `inliers` are the probabilities under the mixture on trial, so that an outlier counts for neither side.
pub fn fit(context: Context, start: &Mixture, inliers: &[f64], inputs: &[Input]) -> Result<NullModel> {
    let (rows, placed) = (context.sample.rows(), start.inliers());
    let population = |own: &Component| {
        let member = |i: usize| inliers[i] * (own.posterior[i] + own.share_of(i) * (1.0 - placed[i]).max(0.0));
        Population::new(context, own, (0..rows).map(member).collect(), inputs)
    };
    let mut populations: Vec<_> = start.components.iter().map(population).collect();
    let mut totals = vec![0.0; rows];
    for round in 1..=FLEXIBLE_ROUNDS {
        let needs_shape = populations.len() > 1 || round == FLEXIBLE_ROUNDS;
        populations.par_iter_mut().try_for_each(|population| population.update(needs_shape))?;
        if !needs_shape {
            continue;
        }
        totals.copy_from_slice(&context.sample.outlier_densities);
        populations.iter().for_each(|population| axpy(&mut totals, 1.0, &population.densities));
        for Population { members, densities, .. } in &mut populations {
            *members = densities.iter().zip(&totals).map(|(density, total)| density / total).collect();
        }
    }
    let mean = &populations[0].mean;
    Ok(NullModel {
        bend: (populations.len() == 1 && mean.cost() > 0.0).then(|| (mean.bend.clone(), mean.cost())),
        log_densities: totals.into_iter().map(f64::ln).collect(),
        cost: populations.iter().map(|own| own.mean.cost() + own.log_scale.cost() + own.shape_cost).sum(),
    })
}

struct Population<'a> {
    context: Context<'a>,
    mean: Spline<'a>,
    log_scale: Spline<'a>,
    /// Each row's probability of belonging here, before and after its response is seen.
    shares: Vec<f64>,
    members: Vec<f64>,
    /// Each row's share times its density.
    densities: Vec<f64>,
    shape_cost: f64,
}

impl<'a> Population<'a> {
    fn new(context: Context<'a>, start: &Component, members: Vec<f64>, inputs: &'a [Input]) -> Self {
        let sample = context.sample;
        let mean = Spline::new(sample, &start.terms, inputs, true);
        let log_scale = Spline::new(sample, &[(sample.rough, 0.5 * start.variance.ln())], inputs, false);
        let shares: Vec<f64> = (0..sample.rows()).map(|row| start.share_of(row)).collect();
        Self { context, mean, log_scale, shares, members, densities: Vec::new(), shape_cost: 0.0 }
    }

    fn update(&mut self, with_shape: bool) -> Result<()> {
        let size = sum(&self.members).max(1.0);
        self.update_scale(size)?;
        self.update_mean(size)?;
        if with_shape {
            self.update_scale(size)?;
            self.update_shape(size);
        }
        Ok(())
    }

    /// Fisher scoring under t₃, whose information about its log scale is one, and in which no row has much say.
    fn update_scale(&mut self, size: f64) -> Result<()> {
        for step in 0..FLEXIBLE_ROUNDS {
            let precisions = self.precisions();
            let score = |z: &f64| Tails::Heavy.weight(z * z) * z * z - 1.0;
            let mut values: Vec<f64> = self.errors(&self.mean, &precisions).iter().map(score).collect();
            // Far from the right level the scores are all alike, and say nothing of the columns.
            let grows = step == 1 && (dot(&values, &self.members) / size).abs() < 0.5;
            values.iter_mut().zip(precisions).for_each(|(value, precision)| *value -= special::ln(precision));
            let target = Target { values: &values, weights: &self.members, size, least_variance: 0.0 };
            if grows { self.log_scale.grow(target, self.context.monitor)? } else { self.log_scale.refit(target) }
        }
        Ok(())
    }

    /// Least squares on Huber's pseudo-responses, so that outliers pull little and yet no minority is ignored.
    fn update_mean(&mut self, size: f64) -> Result<()> {
        let precisions = self.precisions();
        let errors = self.errors(&self.mean, &precisions);
        let pseudo = |i: usize| self.mean.fitted[i] + errors[i].clamp(-HUBER_REACH, HUBER_REACH) / precisions[i];
        let values: Vec<f64> = (0..errors.len()).map(pseudo).collect();
        let weights: Vec<f64> = self.members.iter().zip(precisions).map(|(member, p)| member * p * p).collect();
        self.mean.grow(Target { values: &values, weights: &weights, size, least_variance: 0.0 }, self.context.monitor)
    }

    /// The better of a histogram with one mode, and a two-piece t, which needs fewer rows and steers the mean too.
    fn update_shape(&mut self, size: f64) {
        let (precisions, members) = (self.precisions(), &self.members);
        let mut errors = self.errors(&self.mean, &precisions);
        let (mut densities, steps) = unimodal::densities(&errors, members);
        self.shape_cost = STEP_COST * steps as f64;
        let logs: Vec<f64> = densities.iter().map(|density| special::ln(density + f64::MIN_POSITIVE)).collect();
        let mut best = dot(&logs, members) - self.shape_cost;
        let mut mean = self.mean.clone();
        // Skew and mode creep towards each other, so the fit starts from each end too.
        for mut shape in TwoPiece::STARTS {
            for step in 0..BRIEF.iterations {
                let weight = |i: usize| members[i] * shape.weight(errors[i]) * precisions[i].powi(2);
                let weights: Vec<f64> = (0..errors.len()).map(weight).collect();
                mean.refit(Target {
                    values: &self.context.sample.response,
                    weights: &weights,
                    size,
                    least_variance: 0.0,
                });
                errors = self.errors(&mean, &precisions);
                if step < FLEXIBLE_ROUNDS {
                    continue;
                }
                let likelihood;
                (shape, likelihood) = shape.refitted(&errors, members, size, FLEXIBLE_ROUNDS as f64 / step as f64);
                if likelihood - TwoPiece::COST > best {
                    let peak = shape.log_peak();
                    densities = errors.iter().map(|&error| special::exp(peak - shape.fall(error))).collect();
                    (best, self.shape_cost) = (likelihood - TwoPiece::COST, TwoPiece::COST);
                }
            }
        }
        self.densities =
            (0..errors.len()).map(|i| (1.0 - OUTLIER_SHARE) * self.shares[i] * precisions[i] * densities[i]).collect();
    }

    /// The reciprocal of each row's scale.
    fn precisions(&self) -> Vec<f64> {
        let bound = -0.5 * self.context.sample.least_variance.ln();
        self.log_scale.fitted.iter().map(|log| special::exp((-log).clamp(-70.0, bound))).collect()
    }

    fn errors(&self, mean: &Spline, precisions: &[f64]) -> Vec<f64> {
        let rows = self.context.sample.response.iter().zip(&mean.fitted).zip(precisions);
        rows.map(|((value, fitted), precision)| (value - fitted) * precision).collect()
    }
}
