//! A ridge on the inactive candidates, for prediction when many effects are too weak to select.

use std::ops::Range;

use faer::{Accum, Mat};
use rayon::prelude::*;

use super::cohorts::Cohort;
use super::descent::FullModel;
use super::newton::factor_shifted;
use super::posterior::Task;
use super::search::Found;
use super::settings::{
    GRID_RATIO, HOPELESS, LARGEST_GRAM, LEAST_RIDGE_EVIDENCE, MOST_SIGNAL_TO_NOISE, SWEEP_TOLERANCE,
};
use crate::error::Result;
use crate::numeric::gram::Tiled;
use crate::numeric::linalg::{column_mut, multiply};
use crate::numeric::simd;
use crate::numeric::special::sigmoid;

/// The ridge that restricted maximum likelihood chooses on the working response.
pub struct Ridge {
    pub candidates: Range<usize>,
    pub variance: f64,
    /// The gain in restricted log-likelihood over no ridge.
    pub evidence: f64,
    /// The ridge's effective number of parameters.
    pub parameters: f64,
}

/// The working residuals of some rows, as a linear model with random effects.
struct Stretch {
    gram: Mat<f64>,
    /// The residuals if `gram` is of rows, else their products with the candidates.
    target: Vec<f64>,
    of_rows: bool,
    squares: f64,
    degrees: f64,
}

impl Stretch {
    /// The log determinant of the residuals' covariance, and their quadratic form in its inverse.
    fn terms(&self, variance: f64) -> Result<(f64, f64)> {
        let factor = factor_shifted(self.gram.clone(), 1.0 / variance)?;
        let mut whitened = self.target.clone();
        factor.whiten(column_mut(&mut whitened));
        let form = simd::dot(&whitened, &whitened);
        let left = if self.of_rows { form / variance } else { self.squares - form };
        Ok((factor.log_determinant() + whitened.len() as f64 * variance.ln(), left))
    }
}

impl Ridge {
    /// The best ridge on the shared block, the specific one or both, if any earns its place.
    pub fn choose(task: Task, found: &Found) -> Result<Option<Self>> {
        // Its likelihood takes rows as independent, and would reward a ridge for telling the clusters apart.
        if task.design.cohorts.clusters.is_some() {
            return Ok(None);
        }
        let [shared, specific] = task.design.blocks();
        let choices = match task.design.usable.map(|count| count > 0) {
            [true, true] => vec![shared.start..specific.end, shared, specific],
            [true, false] => vec![shared],
            [false, true] => vec![specific],
            [false, false] => vec![],
        };
        let mut best: Option<Self> = None;
        for candidates in choices {
            if let Some(ridge) = Self::on(task, found, candidates)?
                && ridge.evidence > best.as_ref().map_or(LEAST_RIDGE_EVIDENCE, |best| best.evidence)
            {
                best = Some(ridge);
            }
        }
        Ok(best)
    }

    fn on(task: Task, found: &Found, candidates: Range<usize>) -> Result<Option<Self>> {
        let stretches = stretches(task, found, &candidates)?;
        let total = |part: &dyn Fn(&Stretch) -> f64| stretches.iter().map(part).sum::<f64>();
        let (degrees, squares) = (total(&|stretch| stretch.degrees), total(&|stretch| stretch.squares));
        let trace = total(&|stretch| stretch.gram.diagonal().column_vector().sum());
        // Where the likelihood has first bent by about one unit: no smaller variance can earn its place.
        let least = std::f64::consts::SQRT_2 / total(&|stretch| stretch.gram.squared_norm_l2()).sqrt();
        if !(degrees >= 2.0 && squares > 0.0 && least.is_finite()) {
            return Ok(None);
        }
        let likelihood = |variance: f64| -> Result<(f64, f64)> {
            let terms = stretches.par_iter().map(|stretch| task.monitor.check().and_then(|()| stretch.terms(variance)));
            let terms = terms.collect::<Result<Vec<_>>>()?;
            let (determinant, left) = terms.iter().fold((0.0, 0.0), |sum, term| (sum.0 + term.0, sum.1 + term.1));
            Ok((-0.5 * (determinant + degrees * (left / squares).max(f64::EPSILON).ln()), determinant))
        };
        let variance_at = |step: f64| least * GRID_RATIO.powf(step);
        let (mut values, mut top) = (Vec::new(), 0);
        loop {
            let step = values.len() as f64;
            let (first, second) = rayon::join(|| likelihood(variance_at(step)), || likelihood(variance_at(step + 1.0)));
            values.extend([first?, second?]);
            top = (top..values.len()).fold(top, |top, at| if values[at].0 > values[top].0 { at } else { top });
            if values[values.len() - 1].0 < values[top].0.max(0.0) - HOPELESS
                || variance_at(step + 1.0) * trace > MOST_SIGNAL_TO_NOISE * degrees
            {
                break;
            }
        }
        // Between grid points, the log-likelihood is near a parabola.
        let (mut step, mut evidence) = (top as f64, values[top].0);
        if top > 0 && top + 1 < values.len() {
            let (below, above) = (values[top - 1].0, values[top + 1].0);
            let shift = 0.5 * (above - below) / (2.0 * evidence - below - above);
            (step, evidence) = (step + shift, evidence + 0.25 * shift * (above - below));
        }
        // The effective number of parameters is the log determinant's slope in the log variance.
        let lower = (step as usize).min(values.len() - 2);
        let slope = (values[lower + 1].1 - values[lower].1) / GRID_RATIO.ln();
        let parameters = slope * GRID_RATIO.powf(0.5 * (step - lower as f64 - 0.5));
        Ok(Some(Self { candidates, variance: variance_at(step), evidence, parameters }))
    }

    /// The fit under this ridge, in which a near miss also has its share of the slab.
    pub fn fit(&self, task: Task, found: &Found) -> Result<FullModel> {
        let (design, calibration, posterior) = (task.design, &found.state.calibration, &found.state.posterior);
        let mut variances = vec![0.0; design.candidates()];
        let odds = found.scores.statistics.odds(design, calibration);
        for candidate in self.candidates.clone().filter(|&candidate| odds[candidate].is_finite()) {
            variances[candidate] = self.variance + sigmoid(odds[candidate]) * calibration.slabs[0];
        }
        let precisions = posterior.model.precisions(design, calibration.slab.max(self.variance));
        posterior
            .model
            .active
            .iter()
            .zip(precisions)
            .for_each(|(&active, precision)| variances[active] = 1.0 / precision);
        let mut model = FullModel::from_sparse(task, &posterior.model);
        model.descend(task, |residuals| calibration.loss.at(residuals), &variances, SWEEP_TOLERANCE)?;
        Ok(model)
    }
}

/// The working residuals against the weighted candidates, with the active effects projected out of these.
fn stretches(task: Task, found: &Found, candidates: &Range<usize>) -> Result<Vec<Stretch>> {
    let (design, scores, posterior) = (task.design, &found.scores, &found.state.posterior);
    let (rows, size) = (design.cohorts.rows(), posterior.model.active.len());
    let roots: Vec<f64> = found.state.calibration.weights.iter().map(|weight| weight.sqrt()).collect();
    let residuals: Vec<f64> = posterior.slopes.iter().zip(&roots).map(|(slope, root)| slope / root).collect();
    let active = Mat::from_fn(rows, size, |row, slot| (roots[row] * scores.whitened[(row, slot)]) as f32);
    let roots: Vec<f32> = roots.iter().map(|&root| root as f32).collect();
    let tile = |rows: Range<usize>, columns: Range<usize>| {
        let mut tile = design.tile(&rows, columns.clone(), |cell, row| cell * row, &roots);
        let overlaps = scores.overlaps.subrows(columns.start, columns.len());
        multiply(tile.as_mut(), Accum::Add, -1.0, active.subrows(rows.start, rows.len()), overlaps.transpose());
        tile
    };
    let share = |cohort: &Cohort| cohort.residual_df() as f64 / cohort.rows.len() as f64;
    let shares = design.cohorts.by_row(|cohort| share(&design.cohorts.list[cohort]) - size as f64 / rows as f64);
    let count = if candidates.len() > LARGEST_GRAM { rows.div_ceil(LARGEST_GRAM) } else { 1 };
    let stretch = |index: usize| {
        let span = index * rows / count..(index + 1) * rows / count;
        let (own, degrees) = (&residuals[span.clone()], simd::sum(&shares[span.clone()]));
        let matrix = Tiled { rows: span, columns: candidates.clone(), tile: &tile };
        let (gram, of_rows) = (matrix.gram(task.monitor)?, matrix.is_wide());
        let mut target = own.to_vec();
        if !of_rows {
            target = scores.statistics.scores[candidates.clone()].to_vec();
            let inside = posterior.model.active.iter().filter(|active| candidates.contains(active));
            inside.for_each(|active| target[active - candidates.start] = 0.0);
        }
        Ok(Stretch { gram, target, of_rows, squares: simd::dot(own, own), degrees })
    };
    (0..count).map(stretch).collect()
}
