//! One-group explanations that a mixture has to beat.
//!
//! Skewed, uneven or short-tailed noise and a bend in the trend all look like subgroups to an information criterion.

use rayon::prelude::*;

use super::mixture::{Component, Context, Mixture};
use super::noise::Tails;
use super::sample::{leading, position_of_largest};
use super::sweep::Sweep;
use crate::error::Result;
use crate::numeric::simd::{axpy, dot, sum_over, vectorized};
use crate::numeric::special;
use crate::numeric::standardise::standardise;

/// The noise's scale is multiplied by one of these above the mode, and divided by it below.
const SKEWS: [f64; 7] = [1.0, 1.4, 2.0, 4.0, 1.0 / 1.4, 0.5, 0.25];
const ITERATIONS: usize = 20;
/// The best few drivers of the noise's size, by a score test, are fitted in full.
const DRIVERS: usize = 3;

/// The knots of a winding trend, in standard deviations of its feature.
const KNOTS: [f64; 6] = [-1.5, -0.9, -0.3, 0.3, 0.9, 1.5];

/// A one-group model and its score, on the scale of [`Mixture::score`].
#[derive(Clone, Copy, Debug)]
pub struct Rival {
    pub name: &'static str,
    pub score: f64,
}

/// The best rival to `mixture` that uses the columns of a one-component fit.
pub fn best_rival(context: Context, single: &Mixture, mixture: &Mixture) -> Result<Rival> {
    let Context { sample, costs, .. } = context;
    let component = &single.components[0];
    let columns = sample.columns(component.terms.iter().map(|&(j, _)| j));
    let base_cost = single.crowding(sample) * component.terms.iter().map(|&(j, _)| costs[j]).sum::<f64>();
    // `price` is in units of log m: one for each parameter, and one for picking it from many.
    let rival = |name, deviance: f64, price: f64| Rival {
        name,
        score: deviance + base_cost + price * (sample.rows() as f64).ln(),
    };

    let mut trends =
        [&component.terms[..], component.slopes(sample)].map(|terms| sample.combine(terms.iter().copied()));
    for trend in &mut trends {
        standardise(trend);
    }
    let mut features = sample.columns((0..sample.rough).chain(sample.sparse()));
    features.extend(trends.iter().map(Vec::as_slice));

    let plain = Regression { context, columns, driver: None };
    let uneven = likely_drivers(&features, &component.residuals);
    let uneven = uneven.iter().map(|driver| Regression { driver: Some(driver), ..plain.clone() });
    let mut uneven = uneven.map(|model| Ok((model.best_deviance(&SKEWS[..1])?, model))).collect::<Result<Vec<_>>>()?;
    uneven.sort_by(|a, b| a.0.total_cmp(&b.0));
    let square = likely_square(&plain, &features, &component.residuals)?;
    let bent = Regression { columns: [&plain.columns[..], &[&square]].concat(), ..plain.clone() };

    let winding = features[position_of_largest(features.iter().map(|x| between_intervals(x, &component.residuals)))];
    let hinges = KNOTS.iter().map(|knot| winding.iter().map(|value| (value - knot).max(0.0)).collect());
    let spline: Vec<Vec<f64>> = hinges.chain([winding.to_vec()]).collect();
    let wavy = plain.columns.iter().copied().chain(spline.iter().map(Vec::as_slice)).collect();
    let wavy = Regression { columns: wavy, ..plain.clone() };

    let sorting = sorting_gain(mixture, winding);
    let rivals = [
        rival("skewed noise", plain.best_deviance(&SKEWS[1..])?, 1.0),
        rival("noise of uneven size", uneven[0].0 + sorting, 2.0),
        rival("skewed noise of uneven size", uneven[0].1.best_deviance(&SKEWS[1..])? + sorting, 3.0),
        rival("short-tailed noise", plain.short_tailed_deviance(), 2.0),
        rival("a curved trend", bent.best_deviance(&SKEWS[..1])? + sorting, 2.0),
        rival("a winding trend", wavy.best_deviance(&SKEWS[..1])? + sorting, 1.0 + spline.len() as f64),
    ];
    Ok(rivals
        .into_iter()
        .reduce(|best, next| if next.score < best.score { next } else { best })
        .expect("there are rivals"))
}

/// The standardised features, or logarithms of their sizes, that go most closely with the size of the residuals.
fn likely_drivers(features: &[&[f64]], residuals: &[f64]) -> Vec<Vec<f64>> {
    let mut sizes: Vec<f64> = residuals.iter().map(|residual| residual.abs().sqrt()).collect();
    standardise(&mut sizes);
    let driver = |index: usize| {
        let mut driver = features[index / 2].to_vec();
        if index % 2 == 1 {
            driver.iter_mut().for_each(|value| *value = special::ln(0.25 + value.abs()));
            standardise(&mut driver);
        }
        driver
    };
    let scored = (0..2 * features.len()).map(|index| (index, dot(&driver(index), &sizes).abs()));
    leading(scored, DRIVERS).into_iter().map(driver).collect()
}

/// The square of a feature that best explains the residuals.
fn likely_square(plain: &Regression, features: &[&[f64]], residuals: &[f64]) -> Result<Vec<f64>> {
    /// Squares that are ranked exactly, after a ranking that ignores their overlap with the model.
    const FINALISTS: usize = 8;
    let square = |index: usize| features[index].iter().map(|value| value * value).collect::<Vec<f64>>();
    let merit = |mut values: Vec<f64>| {
        standardise(&mut values);
        dot(&values, residuals).abs()
    };
    let (ones, mut sweep) = (vec![1.0; residuals.len()], Sweep::default());
    let finalists = leading((0..features.len()).map(|index| (index, merit(square(index)))), FINALISTS);
    plain.context.monitor.check()?;
    let exact = finalists.into_iter().map(|index| (index, merit(plain.residuals(&square(index), &ones, &mut sweep))));
    Ok(square(leading(exact, 1)[0]))
}

/// The number of rows and the sum of `values` in each interval of `feature`.
fn interval_sums(feature: &[f64], values: &[f64]) -> [(f64, f64); KNOTS.len() + 1] {
    let mut intervals = [(0.0, 0.0); KNOTS.len() + 1];
    for (position, value) in feature.iter().zip(values) {
        let (rows, total) = &mut intervals[KNOTS.iter().filter(|&knot| knot < position).count()];
        (*rows, *total) = (*rows + 1.0, *total + value);
    }
    intervals
}

/// The sum of squares of the residuals that the intervals of `feature` explain.
fn between_intervals(feature: &[f64], residuals: &[f64]) -> f64 {
    interval_sums(feature, residuals).iter().map(|(rows, total)| total * total / rows.max(1.0)).sum()
}

/// What the mixture's score would gain if its shares could vary along `feature`, as the rivals that follow a feature do.
///
/// Real subgroups often differ in a feature too, which bends their pooled trend and makes its noise uneven.
fn sorting_gain(mixture: &Mixture, feature: &[f64]) -> f64 {
    // More components than two could follow any curve piece by piece.
    if mixture.components.len() > 2 {
        return 0.0;
    }
    let gain = |own: &Component| -> f64 {
        let intervals = interval_sums(feature, &own.posterior).into_iter().filter(|&(_, members)| members > 0.0);
        intervals.map(|(rows, members)| 2.0 * members * (members / (rows * own.share)).ln()).sum()
    };
    let cost = 2.0 * (feature.len() as f64).ln();
    (mixture.components.iter().map(gain).sum::<f64>() - cost).max(0.0)
}

/// A regression on fixed columns, whose noise may have the scale exp(b·driver).
#[derive(Clone)]
struct Regression<'a> {
    context: Context<'a>,
    columns: Vec<&'a [f64]>,
    driver: Option<&'a [f64]>,
}

impl Regression<'_> {
    fn residuals(&self, response: &[f64], weights: &[f64], sweep: &mut Sweep) -> Vec<f64> {
        let mut residuals = response.to_vec();
        for (column, coefficient) in self.columns.iter().zip(sweep.regress(&self.columns, response, weights)) {
            axpy(&mut residuals, -coefficient, column);
        }
        residuals
    }

    fn freedom(&self) -> f64 {
        (self.context.sample.rows() as f64 - self.columns.len() as f64).max(1.0)
    }

    /// The least −2 log likelihood over these skews and both families of tails.
    fn best_deviance(&self, skews: &[f64]) -> Result<f64> {
        let shapes = skews.par_iter().flat_map_iter(|&skew| Tails::BOTH.map(|tails| (skew, tails)));
        shapes.map(|(skew, tails)| self.deviance(skew, tails)).try_reduce(|| f64::INFINITY, |a, b| Ok(a.min(b)))
    }

    /// Fits two-piece noise by reweighted least squares.
    fn deviance(&self, skew: f64, tails: Tails) -> Result<f64> {
        let Context { sample, monitor, .. } = self.context;
        let (rows, mut sweep) = (sample.rows(), Sweep::default());
        let (mut weights, mut robustness, mut evenness) = (vec![1.0; rows], vec![1.0; rows], vec![1.0; rows]);
        let constant = rows as f64 * (tails.deviance_at_zero() + 2.0 * (0.5 * (skew + skew.recip())).ln());
        let (above, below) = (skew.powi(-2), skew.powi(2));
        let (mut growth, mut best, mut previous) = (0.0, f64::INFINITY, f64::INFINITY);
        for _ in 0..ITERATIONS {
            monitor.check()?;
            let residuals = self.residuals(&sample.response, &weights, &mut sweep);
            let deviance = vectorized(
                #[inline(always)]
                || {
                    let (residuals, weights) = (&residuals[..rows], &mut weights[..rows]);
                    let (robustness, evenness) = (&mut robustness[..rows], &mut evenness[..rows]);
                    let side = |i: usize| if residuals[i] > 0.0 { above } else { below };
                    let square = |i: usize| side(i) * residuals[i] * residuals[i];
                    if let Some(driver) = self.driver {
                        let pull = |i: usize| robustness[i] * evenness[i] * square(i) * driver[i];
                        let curvature = sum_over(rows, |i| pull(i) * driver[i]) + f64::MIN_POSITIVE;
                        growth += (0.5 * sum_over(rows, pull) / curvature).clamp(-0.5, 0.5);
                        for (evenness, value) in evenness.iter_mut().zip(driver) {
                            *evenness = special::exp((-2.0 * growth * value).clamp(-100.0, 100.0));
                        }
                    }
                    let squares = sum_over(rows, |i| robustness[i] * evenness[i] * square(i));
                    let precision = (squares / self.freedom()).max(sample.least_variance).recip();
                    for i in 0..rows {
                        robustness[i] = tails.weight(precision * evenness[i] * square(i));
                        weights[i] = robustness[i] * evenness[i] * side(i);
                    }
                    let misfit = sum_over(rows, |i| tails.deviance(precision * evenness[i] * square(i)));
                    constant - rows as f64 * precision.ln() + misfit
                },
            );
            best = best.min(deviance);
            if (previous - deviance).abs() < 0.01 {
                break;
            }
            previous = deviance;
        }
        Ok(best)
    }

    /// Fits noise with density proportional to exp(−(r/scale)⁶) by Newton's method.
    fn short_tailed_deviance(&self) -> f64 {
        const POWER: f64 = 6.0;
        let sample = self.context.sample;
        let (rows, mut sweep) = (sample.rows(), Sweep::default());
        let mut residuals = self.residuals(&sample.response, &vec![1.0; rows], &mut sweep);
        for _ in 0..ITERATIONS / 2 {
            let weights: Vec<f64> = residuals.iter().map(|residual| residual.powi(4)).collect();
            let target = self.residuals(&residuals, &weights, &mut sweep);
            residuals.iter_mut().zip(target).for_each(|(now, target)| *now += (target - *now) / (POWER - 1.0));
        }
        let moment: f64 = residuals.iter().map(|residual| residual.powi(6)).sum();
        let scale = (POWER * moment / self.freedom()).powf(POWER.recip()).max(sample.least_variance.sqrt());
        2.0 * rows as f64 * ((2.0 * scale / POWER).ln() + libm::lgamma(POWER.recip())) + 2.0 * moment / scale.powi(6)
    }
}
