//! The null model: populations with a flexible mean, a flexible scale, and errors of any shape with one mode.

use rayon::prelude::*;

use super::mixture::{Component, Context, LEAST_LOG, Mixture};
use super::noise::Tails;
use super::settings::{BRIEF, FLEXIBLE_ROUNDS, HUBER_REACH, STEP_COST};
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
        cost: populations.iter().map(|own| own.cost).sum(),
    })
}

#[derive(Clone)]
struct Population<'a> {
    context: Context<'a>,
    mean: Spline<'a>,
    log_scale: Spline<'a>,
    /// Each row's probability of belonging here, before and after its response is seen.
    shares: Vec<f64>,
    members: Vec<f64>,
    /// Each row's share times its density.
    densities: Vec<f64>,
    cost: f64,
}

/// A fitted distribution of a population's errors.
struct Shape {
    densities: Vec<f64>,
    /// That of its parameters, and that of the spline terms that it has kept.
    cost: f64,
    /// The members' log likelihood, less the cost.
    merit: f64,
}

impl<'a> Population<'a> {
    fn new(context: Context<'a>, start: &Component, members: Vec<f64>, inputs: &'a [Input]) -> Self {
        let sample = context.sample;
        let mean = Spline::new(sample, &start.terms, inputs, true);
        let log_scale = Spline::new(sample, &[(sample.rough, 0.5 * start.variance.ln())], inputs, false);
        let shares: Vec<f64> = (0..sample.rows()).map(|row| start.share_of(row)).collect();
        Self { context, mean, log_scale, shares, members, densities: Vec::new(), cost: 0.0 }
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
            let mut values: Vec<f64> = self.errors(&precisions).iter().map(score).collect();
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
        let errors = self.errors(&precisions);
        let pseudo = |i: usize| self.mean.fitted[i] + errors[i].clamp(-HUBER_REACH, HUBER_REACH) / precisions[i];
        let values: Vec<f64> = (0..errors.len()).map(pseudo).collect();
        let weights: Vec<f64> = self.members.iter().zip(precisions).map(|(member, p)| member * p * p).collect();
        self.mean.grow(Target { values: &values, weights: &weights, size, least_variance: 0.0 }, self.context.monitor)
    }

    /// The best of a histogram with one mode, and of two families that need fewer rows and steer the mean too.
    fn update_shape(&mut self, size: f64) {
        let precisions = self.precisions();
        let (histogram, steps) = unimodal::densities(&self.errors(&precisions), &self.members);
        let shapes = [
            self.shape(histogram, &precisions, STEP_COST * steps as f64),
            self.clone().long_tailed(&precisions, size),
            self.clone().short_tailed(size),
        ];
        let best = shapes.into_iter().max_by(|a, b| a.merit.total_cmp(&b.merit)).expect("there are shapes");
        (self.densities, self.cost) = (best.densities, best.cost);
    }

    /// The shape under which the rows' errors have these densities.
    fn shape(&self, mut densities: Vec<f64>, precisions: &[f64], cost: f64) -> Shape {
        let cost = cost + self.mean.cost() + self.log_scale.cost();
        let (sample, mut merit) = (self.context.sample, -cost);
        for (row, density) in densities.iter_mut().enumerate() {
            *density *= sample.inlier_share() * self.shares[row] * precisions[row];
            merit += self.members[row] * special::ln(*density + sample.outlier_densities[row]);
        }
        Shape { densities, cost, merit }
    }

    /// The most likely two-piece t.
    fn long_tailed(mut self, precisions: &[f64], size: f64) -> Shape {
        let (values, members) = (&self.context.sample.response, &self.members);
        let mut errors = self.errors(precisions);
        let mut best = (f64::NEG_INFINITY, TwoPiece::STARTS[0], self.mean.clone());
        for mut shape in TwoPiece::STARTS {
            for step in 0..BRIEF.iterations {
                let weight = |i: usize| members[i] * shape.weight(errors[i]) * precisions[i].powi(2);
                let weights: Vec<f64> = (0..errors.len()).map(weight).collect();
                self.mean.refit(Target { values, weights: &weights, size, least_variance: 0.0 });
                errors = self.errors(precisions);
                let likelihood;
                (shape, likelihood) = shape.refitted(&errors, members, size, step);
                if likelihood - self.mean.cost() > best.0 {
                    best = (likelihood - self.mean.cost(), shape, self.mean.clone());
                }
            }
        }
        self.mean = best.2;
        self.shape(best.1.densities(self.errors(precisions)), precisions, TwoPiece::COST)
    }

    /// The most likely density ∝ exp(−|z|^q/q), from the normal's q = 2 towards the uniform.
    ///
    /// Edges pin the mean down far better than least squares does, whose error would blur them.
    /// The higher the power, the fewer rows do that, so Akaike's correction for small samples counts only those.
    fn short_tailed(mut self, size: f64) -> Shape {
        let (mut members, mut best) = (self.members.clone(), None::<Shape>);
        let parameters = (self.mean.parameters() + self.log_scale.parameters()) as f64;
        let correction = |rows: f64| parameters * (parameters + 1.0) / (rows - parameters - 1.0).max(1.0);
        for power in (1..i32::BITS - 1).map(|doublings| 1 << doublings) {
            // The effective number of rows, if the errors are uniform and weigh |z|^(q − 2). The power is a parameter.
            let deciding = size * f64::from(2 * power - 3) / f64::from(power - 1).powi(2);
            let cost = 1.0 + correction(deciding) - correction(size);
            let steps = (0..FLEXIBLE_ROUNDS).map(|_| self.step_with_power(power, cost, &mut members, size));
            let shape = steps.max_by(|a, b| a.merit.total_cmp(&b.merit)).expect("there are steps");
            if best.as_ref().is_some_and(|best| shape.merit <= best.merit) {
                break;
            }
            best = Some(shape);
        }
        best.expect("there are powers")
    }

    /// A step of EM: Newton's for the mean and the scale, and then the rows that are `members` and no outliers.
    fn step_with_power(&mut self, power: i32, cost: f64, members: &mut [f64], size: f64) -> Shape {
        let (sample, q) = (self.context.sample, f64::from(power));
        let raised = |error: f64, power: i32| error.abs().powi(power).min(f64::MAX.cbrt());
        let (precisions, rows) = (self.precisions(), 0..sample.rows());
        let errors = self.errors(&precisions);
        let weights: Vec<f64> =
            rows.clone().map(|i| members[i] * raised(errors[i], power - 2) * precisions[i].powi(2)).collect();
        let values: Vec<f64> =
            rows.clone().map(|i| self.mean.fitted[i] + errors[i] / precisions[i] / (q - 1.0)).collect();
        // With these variances a term is judged by its likelihood, and goes if only least squares had use for it.
        self.mean.refit(Target { values: &values, weights: &weights, size, least_variance: (q - 1.0).recip() });

        // The scale's level has a closed form, from which its terms take a step.
        let powers: Vec<f64> = self.errors(&precisions).iter().map(|&z| raised(z, power)).collect();
        let level = (dot(&powers, members) + f64::MIN_POSITIVE) / sum(members).max(1.0);
        let curvature = |i: usize| (powers[i] / level).clamp(1.0, f64::MAX);
        let step = |i: usize| ((powers[i] / level).min(1.0) - curvature(i).recip() + level.ln()) / q;
        let weights: Vec<f64> = rows.clone().map(|i| members[i] * curvature(i)).collect();
        let values: Vec<f64> = rows.clone().map(|i| self.log_scale.fitted[i] + step(i)).collect();
        self.log_scale.refit(Target { values: &values, weights: &weights, size, least_variance: q.recip() });

        let (precisions, peak) = (self.precisions(), -(2f64.ln() + q.ln() / q + libm::lgamma(1.0 + q.recip())));
        let logs = self.errors(&precisions).into_iter().map(|error| peak - raised(error, power) / q);
        let densities = logs.map(|log| if log > LEAST_LOG { special::exp(log) } else { 0.0 }).collect();
        let shape = self.shape(densities, &precisions, cost);
        for (row, density) in shape.densities.iter().enumerate() {
            members[row] = self.members[row] * density / (density + sample.outlier_densities[row]);
        }
        shape
    }

    /// The reciprocal of each row's scale.
    fn precisions(&self) -> Vec<f64> {
        let bound = -0.5 * self.context.sample.least_variance.ln();
        self.log_scale.fitted.iter().map(|log| special::exp((-log).clamp(-70.0, bound))).collect()
    }

    fn errors(&self, precisions: &[f64]) -> Vec<f64> {
        let rows = self.context.sample.response.iter().zip(&self.mean.fitted).zip(precisions);
        rows.map(|((value, fitted), precision)| (value - fitted) * precision).collect()
    }
}
