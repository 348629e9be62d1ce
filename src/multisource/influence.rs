//! Bayesian local influence (the paper's section 4), in closed form under the normal posterior.

use faer::{Accum, Mat};
use rayon::prelude::*;

use super::candidates::Candidates;
use super::cohorts::{Cohort, Cohorts};
use super::loss::smoothed_check;
use super::newton::{Hessian, factor_with_prior, penalty};
use super::posterior::Task;
use super::search::State;
use crate::error::Result;
use crate::numeric::gram::weighted;
use crate::numeric::linalg::{column, multiply, product, symmetric_eigen};
use crate::numeric::special::{chi_square_tail, normal_pdf_cdf};
use crate::numeric::{simd, stats};

/// The Bayes factor, φ-divergence and posterior mean distance measures, the score statistic and its p-value.
/// Only a cohort has one: a quantile model sets no law for a residual, nor for the size of an effect.
pub type Measures = [f64; 5];
pub const NO_INFLUENCE: Measures = [0.0, 0.0, 0.0, 0.0, f64::NAN];

/// The measures of one perturbation ω, from the posterior mean and variance of ∂ℓ/∂ω, the squared Mahalanobis length
/// of the posterior mean's derivative, and the metric G.
fn measures(gradient: f64, variance: f64, distance: f64, metric: f64) -> Measures {
    let score = gradient * gradient / metric;
    [score, variance.max(0.0) / metric, distance / metric, score, f64::NAN]
}

/// Each row's weight, with ∂ℓ/∂ω = 1 − ρ(r)/σ, so that G = I. Residuals are normal with the given means and
/// variances, and each cohort's 1/σ is gamma with its number of rows as the shape.
pub fn of_cases(cohorts: &Cohorts, quantile: f64, residuals: &[f64], variances: &[f64]) -> Vec<Measures> {
    let mut all = Vec::with_capacity(residuals.len());
    for cohort in &cohorts.list {
        let smoothed = |row: usize| smoothed_check(quantile, residuals[row], variances[row].sqrt());
        let losses: Vec<_> = cohort.rows.clone().map(smoothed).collect();
        let shape = losses.len() as f64;
        let precision = shape / losses.iter().map(|loss| loss.0).sum::<f64>();
        all.extend(cohort.rows.clone().zip(losses).map(|(row, (loss, slope, _))| {
            let (residual, sd, loss) =
                (precision * residuals[row], precision * variances[row].sqrt(), precision * loss);
            let (density, above) = normal_pdf_cdf(residual / sd);
            let sides = quantile.powi(2) * above + (1.0 - quantile).powi(2) * (1.0 - above);
            let square = (residual * residual + sd * sd) * sides + (2.0 * quantile - 1.0) * residual * sd * density;
            let variance = (1.0 + 1.0 / shape) * square - loss * loss;
            measures(1.0 - loss, variance, (slope * sd).powi(2) + loss * loss / shape, 1.0)
        }));
    }
    all
}

/// The slab variance times e^ω: for all selected effects together, then for each alone. Empty without any.
pub fn of_prior(design: &Candidates, state: &State) -> Vec<Measures> {
    let (model, slab) = (&state.posterior.model, state.calibration.slab);
    let (means, slots) = (&model.effects, model.selectable(design));
    if slots.is_empty() {
        return Vec::new();
    }
    let root = state.posterior.covariance_root();
    let covariance = product(root.as_ref(), root.transpose());
    let of_slots = |start: usize, count: usize| {
        let (means, covariance) = (&means[start..start + count], covariance.submatrix(start, start, count, count));
        let squares = simd::dot(means, means) + covariance.diagonal().column_vector().sum();
        let distance = simd::dot(means, product(covariance, column(means)).col_as_slice(0)) / (slab * slab);
        let variance = 0.5 * covariance.squared_norm_l2() / (slab * slab) + distance;
        measures(0.5 * (squares / slab - count as f64), variance, distance, 0.5 * count as f64)
    };
    [of_slots(slots.start, slots.len())].into_iter().chain(slots.map(|slot| of_slots(slot, 1))).collect()
}

/// Each cohort's weight in the shared effects.
///
/// ∂ℓ/∂ω is the cohort's log-likelihood below its own maximum, centred, so G is half the number of effects that the
/// cohort informs. The score statistic tests whether the cohort's effects equal the others'. It has no
/// p-value if the responses are `tied` at the quantile, as the smoothed scores then differ where the quantiles do not.
pub fn of_cohorts(task: Task, state: &State, tied: bool) -> Result<Vec<Measures>> {
    /// A cohort with less than this share of the information on a direction, or all but this, has no say to compare.
    const LEAST_SHARE: f64 = 1e-6;
    let (design, State { calibration, posterior }) = (task.design, state);
    let mut columns = shared_columns(design, state)?;
    if columns.ncols() == 0 {
        return Ok(vec![NO_INFLUENCE; design.cohorts.list.len()]);
    }
    let gram = product(columns.transpose(), weighted(columns.as_ref(), &calibration.weights).as_ref());
    let precisions = vec![1.0 / calibration.slab; columns.ncols()];
    factor_with_prior(gram, &precisions)?.whiten(columns.as_mut().transpose_mut());
    let prior_score = product(columns.transpose(), column(&posterior.slopes));
    // Under uneven noise the quiet rows set a cohort's intercept and own effects, whose error adds to its score's.
    let curvatures = calibration.loss.at(&posterior.model.residuals).curvatures;
    let hessian = Hessian::new(&design.cohorts, columns.subcols(0, 0), &curvatures, &[], task.monitor)?;
    let adjusted = hessian.beyond_dense(&design.cohorts, columns.as_ref(), &curvatures);
    let row_scores = weighted(adjusted.as_ref(), &posterior.slopes);
    let (unit_scores, _) = design.cohorts.by_unit(0..row_scores.nrows(), row_scores.clone());
    let scatter = product(unit_scores.transpose(), unit_scores.as_ref());
    let bread = product(adjusted.transpose(), weighted(adjusted.as_ref(), &curvatures).as_ref());
    let of_cohort = |(cohort, weight): (&Cohort, &f64)| {
        task.monitor.check()?;
        let own = columns.subrows(cohort.rows.start, cohort.rows.len());
        let (shares, directions) = symmetric_eigen((product(own.transpose(), own) * *weight).as_ref())?;
        let scores = product(own.transpose(), column(&posterior.slopes[cohort.rows.clone()]));
        let [scores, prior_scores] =
            [&scores, &prior_score].map(|scores| product(directions.transpose(), scores.as_ref()));
        let own_scores = product(row_scores.subrows(cohort.rows.start, cohort.rows.len()), directions.as_ref());
        let (own_scores, _) = design.cohorts.by_unit(cohort.rows.clone(), own_scores);
        let expected = stats::mean(&calibration.slope_variances[cohort.rows.clone()]) / weight;
        let all_scatter = product(scatter.as_ref(), directions.as_ref());
        let all_bread = product(bread.as_ref(), directions.as_ref());
        let along = product(adjusted.subrows(cohort.rows.start, cohort.rows.len()), directions.as_ref());
        let (mut gradient, mut variance, mut distance, mut score, mut count) = (0.0, 0.0, 0.0, 0.0, 0.0);
        for (j, share) in shares.into_iter().enumerate().filter(|&(_, share)| share > LEAST_SHARE) {
            // All cohorts pull together against the prior; that is no disagreement.
            let square = (scores[(j, 0)] - share * prior_scores[(j, 0)]).powi(2);
            gradient += 0.5 * (1.0 - square / share - share);
            variance += square + 0.5 * share * share;
            distance += square;
            // The rows' own scatter guards the test against clusters and uneven noise, which the model ignores.
            let own = own_scores.col(j).squared_norm_l2();
            let others = directions.col(j).transpose() * all_scatter.col(j) - own;
            // Uneven noise also changes the cohort's true share of the curvature, so the worse of the two counts.
            let curved = 2.0 * penalty(along.col_as_slice(j), &curvatures[cohort.rows.clone()])
                / (directions.col(j).transpose() * all_bread.col(j));
            let spread = |share: f64| (1.0 - share).powi(2) * own + share * share * others;
            let observed = spread(share).max(spread(curved));
            score += square / observed.max(share * (1.0 - share).max(LEAST_SHARE) * ((1.0 - share) * expected + share));
            count += 1.0;
        }
        if count == 0.0 {
            return Ok(NO_INFLUENCE);
        }
        let [bayes_factor, divergence, distance, ..] = measures(gradient, variance, distance, 0.5 * count);
        let p_value = if tied { f64::NAN } else { chi_square_tail(score, count) };
        Ok([bayes_factor, divergence, distance, score, p_value])
    };
    design.cohorts.list.par_iter().zip(&calibration.cohort_weights).map(of_cohort).collect()
}

/// The active shared columns, less what the active specific ones explain.
fn shared_columns(design: &Candidates, state: &State) -> Result<Mat<f64>> {
    let (model, calibration) = (&state.posterior.model, &state.calibration);
    let [mut shared, specific] = [0, 1].map(|block| {
        let slots: Vec<usize> =
            (0..model.active.len()).filter(|&slot| design.block_of(model.active[slot]) == block).collect();
        let columns = model.columns();
        Mat::from_fn(columns.nrows(), slots.len(), |row, j| columns[(row, slots[j])])
    });
    let probes = weighted(specific.as_ref(), &calibration.weights);
    let precisions = vec![1.0 / calibration.slab; specific.ncols()];
    let mut regression = product(probes.transpose(), shared.as_ref());
    factor_with_prior(product(probes.transpose(), specific.as_ref()), &precisions)?.solve(regression.as_mut());
    multiply(shared.as_mut(), Accum::Add, -1.0, specific.as_ref(), regression.as_ref());
    Ok(shared)
}
