//! The scales that turn the check loss into a log-likelihood whose curvature equals the variance of its slope, and
//! the say that each cohort has.

use super::cohorts::{Cohort, Cohorts};
use super::guard::Guard;
use super::loss::{Evaluation, SmoothedLoss};
use super::newton::{Model, moved};
use super::posterior::Task;
use super::settings::{LEAST_SCALE, LOG_SCALE_VARIANCE, MOST_LEVERAGE, SEARCH_BANDWIDTH, SLABS};
use crate::numeric::{simd, stats};

#[derive(Clone)]
pub struct Calibration {
    /// Each cohort's residual scale, s_k.
    pub scales: Vec<f64>,
    /// The share of its rows' weights that each cohort keeps.
    pub says: Vec<f64>,
    /// The loss at the search's bandwidth.
    pub loss: SmoothedLoss,
    /// The expected curvature of a row in each cohort, w_k.
    pub cohort_weights: Vec<f64>,
    /// The same for each row.
    pub weights: Vec<f64>,
    /// The expected variance of each row's slope.
    pub slope_variances: Vec<f64>,
    /// The variances among which a real effect's is equally likely. No selection changes them.
    pub slabs: [f64; SLABS.len()],
    /// The prior variance under which the active effects are fitted, v.
    pub slab: f64,
    pub guard: Guard,
}

impl Calibration {
    /// From the dense blocks alone.
    pub fn first(task: Task, model: &Model, held_out: &[f64]) -> Self {
        let cohorts = &task.design.cohorts;
        let null_scales = own_scales(cohorts, held_out);
        let slabs = SLABS.map(|slab| slab * cohorts.typical(&null_scales).powi(2));
        Self::new(task, model, held_out, slabs, Guard::new(task, held_out, &null_scales))
    }

    /// From a model and its leave-one-out residuals.
    pub fn next(&self, task: Task, model: &Model, held_out: &[f64]) -> Self {
        Self::new(task, model, held_out, self.slabs, self.guard.clone())
    }

    fn new(task: Task, model: &Model, held_out: &[f64], slabs: [f64; SLABS.len()], mut guard: Guard) -> Self {
        let (Task { design, quantile, .. }, cohorts) = (task, &task.design.cohorts);
        let (rows, scales) = (cohorts.rows() as f64, shrunk(cohorts, &own_scales(cohorts, held_out)));
        guard.judge(task, held_out);
        let says = guard.says(cohorts, &scales);
        let residual_df = cohorts.residual_df().saturating_sub(model.active.len()) as f64;
        let bandwidth = SEARCH_BANDWIDTH * ((rows - residual_df + rows.ln()) / rows).powf(0.4);
        let by_row = |of_cohort: &dyn Fn(usize) -> f64| -> Vec<f64> {
            cohorts.by_row(of_cohort).iter().zip(&cohorts.weights).map(|(value, weight)| value * weight).collect()
        };
        let bandwidths = cohorts.by_row(|cohort| bandwidth * scales[cohort]);
        let mut loss = SmoothedLoss { quantile, multipliers: by_row(&|cohort| says[cohort]), bandwidths };

        let shifts = intercept_shifts(cohorts, &loss, &model.residuals);
        let [residuals, held_out] = [&model.residuals[..], held_out].map(|values| moved(values, -1.0, &shifts));
        // A cohort that its dense block fits exactly says nothing about the noise.
        let informative = |cohort: usize| f64::from(cohorts.list[cohort].residual_df() > 0 || residual_df == 0.0);
        let density = simd::dot(&loss.at(&held_out).curvatures, &cohorts.by_row(|k| scales[k] * informative(k)))
            / simd::dot(&loss.multipliers, &cohorts.by_row(informative));
        let density = density.max(quantile.min(1.0 - quantile) / rows);
        let slopes = loss.at(&residuals).slopes;
        let squares = rows * simd::dot(&slopes, &slopes) / simd::dot(&loss.multipliers, &loss.multipliers);
        // The pseudo-row keeps the variance positive when every residual is tied.
        let variance = (squares + quantile * (1.0 - quantile)) / (residual_df + 1.0);

        let multiplier = |cohort: usize| says[cohort] * density / variance / scales[cohort];
        loss.multipliers = by_row(&multiplier);
        let slope_variances = loss.multipliers.iter().map(|multiplier| multiplier * multiplier * variance).collect();
        let curvature =
            |(cohort, scale): (&Cohort, &f64)| stats::mean(&loss.multipliers[cohort.rows.clone()]) * density / scale;
        let cohort_weights: Vec<f64> = cohorts.list.iter().zip(&scales).map(curvature).collect();
        let weights = cohorts.by_row(|cohort| cohort_weights[cohort]);
        // The middle slab counts as one effect, so that a crowd of small ones is fitted and priced at its own size.
        let selected = &model.effects[model.selectable(design)];
        let slab = (slabs[SLABS.len() / 2] + simd::dot(selected, selected)) / (1 + selected.len()) as f64;
        Self { scales, says, loss, cohort_weights, weights, slope_variances, slabs, slab, guard }
    }

    /// The loss at `multiple` times the base bandwidth.
    pub fn loss_at(&self, multiple: f64) -> SmoothedLoss {
        let mut loss = self.loss.clone();
        loss.bandwidths.iter_mut().for_each(|bandwidth| *bandwidth *= multiple / SEARCH_BANDWIDTH);
        loss
    }

    /// A prior variance too wide to shrink an effect.
    pub fn wide_slab(&self) -> f64 {
        self.slab.max(self.slabs[SLABS.len() - 1]).max(1.0)
    }

    /// The posterior variance of each coordinate in one cohort's dense block.
    pub fn dense_variances(&self, cohorts: &Cohorts, cohort: usize) -> Vec<f64> {
        let information = self.cohort_weights[cohort] * cohorts.list[cohort].rows.len() as f64;
        cohorts.precisions_of(cohort).iter().map(|precision| 1.0 / (information + precision)).collect()
    }

    /// The largest relative change of a weight.
    pub fn distance(&self, other: &Self) -> f64 {
        self.cohort_weights.iter().zip(&other.cohort_weights).map(|(a, b)| (a / b).ln().abs()).fold(0.0, f64::max)
    }

    /// Residuals as if each row had been left out of the fit, from the loss's slopes and the fitted values' variances.
    pub fn held_out(&self, residuals: &[f64], slopes: &[f64], variances: &[f64]) -> Vec<f64> {
        let kept = |row: usize| 1.0 - (self.weights[row] * variances[row]).min(MOST_LEVERAGE);
        (0..residuals.len()).map(|row| residuals[row] + slopes[row] * variances[row] / kept(row)).collect()
    }
}

/// For each row, how far its cohort's intercept must move to minimise `loss`.
///
/// Off the median the intercept follows the bandwidth. Residuals left where the last bandwidth put them would show
/// next to no density under a narrower one, and the scales would swing instead of settling.
fn intercept_shifts(cohorts: &Cohorts, loss: &SmoothedLoss, residuals: &[f64]) -> Vec<f64> {
    const NEWTON_STEPS: usize = 4;
    let starts = cohorts.quantiles(residuals, loss.quantile);
    let mut shifts = cohorts.by_row(|cohort| starts[cohort]);
    for _ in 0..NEWTON_STEPS {
        let Evaluation { slopes, curvatures, .. } = loss.at(&moved(residuals, -1.0, &shifts));
        for Cohort { rows, .. } in &cohorts.list {
            let (step, most) =
                (simd::sum(&slopes[rows.clone()]) / simd::sum(&curvatures[rows.clone()]), loss.bandwidths[rows.start]);
            shifts[rows.clone()].iter_mut().for_each(|shift| *shift += step.clamp(-most, most));
        }
    }
    shifts
}

fn own_scales(cohorts: &Cohorts, residuals: &[f64]) -> Vec<f64> {
    cohorts.list.iter().map(|cohort| stats::robust_scale(&residuals[cohort.rows.clone()]).max(LEAST_SCALE)).collect()
}

/// The cohorts' `own` scales, shrunk on the log scale towards each other as far as sampling explains their spread.
fn shrunk(cohorts: &Cohorts, own: &[f64]) -> Vec<f64> {
    let logs: Vec<f64> = own.iter().map(|scale| scale.ln()).collect();
    let precision = |cohort: &Cohort| f64::from(!cohort.is_constant) * cohort.residual_df() as f64 / LOG_SCALE_VARIANCE;
    let precisions: Vec<f64> = cohorts.list.iter().map(precision).collect();

    // DerSimonian and Laird's estimate of the variance between cohorts.
    let total = simd::sum(&precisions);
    if total == 0.0 {
        return vec![if cohorts.residual_df() > 0 { LEAST_SCALE } else { 1.0 }; own.len()];
    }
    let mean = simd::dot(&logs, &precisions) / total;
    let scatter: f64 = logs.iter().zip(&precisions).map(|(log, precision)| precision * (log - mean).powi(2)).sum();
    let others = precisions.iter().filter(|&&precision| precision > 0.0).count() as f64 - 1.0;
    let between = match others {
        0.0 => 0.0,
        _ => ((scatter - others) / (total - simd::dot(&precisions, &precisions) / total)).max(0.0),
    };
    let shrink = |(log, precision): (&f64, &f64)| log - (log - mean) / (1.0 + between * precision);
    logs.iter().zip(&precisions).map(shrink).map(f64::exp).collect()
}
