//! The wide spike: a ridge on the inactive candidates, for prediction when many effects are too weak to select.

use std::ops::Range;

use faer::{Accum, Mat};
use rayon::prelude::*;

use super::descent::FullModel;
use super::gram::{Tiled, factor_shifted};
use super::posterior::Problem;
use super::search::Found;
use super::sources::Source;
use crate::error::Result;
use crate::numeric::linalg::{column_mut, multiply};
use crate::numeric::simd;
use crate::numeric::special::sigmoid;

/// The ridge must raise the restricted log-likelihood by the price of its one parameter. Below that it gains next to
/// nothing, and it would make `predict` ask for every column.
const LEAST_EVIDENCE: f64 = 1.0;
/// When rows and candidates both exceed this, the likelihood is summed over stretches of rows, to stay linear in each.
const LARGEST_GRAM: usize = 2000;
/// The ratio between the variances that are tried.
const GRID_RATIO: f64 = 3.0;
/// The trials end this far below the best log-likelihood, or at this ratio of the ridge's variance to the noise's.
const HOPELESS: f64 = 4.0;
const MOST_SIGNAL_TO_NOISE: f64 = 10.0;
/// The fit ends at this gain a step, in log-likelihood.
const TOLERANCE: f64 = 1e-4;

/// The ridge that restricted maximum likelihood chooses on the working response.
pub struct Spike {
    pub candidates: Range<usize>,
    pub variance: f64,
    /// The gain in restricted log-likelihood over no ridge.
    pub evidence: f64,
    /// The ridge's effective number of parameters.
    freedom: f64,
}

/// The working residuals of some rows, as a linear model with random effects.
struct Stretch {
    gram: Mat<f64>,
    /// The residuals if `gram` is of rows, else their products with the candidates.
    target: Vec<f64>,
    of_rows: bool,
    squares: f64,
    freedom: f64,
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

impl Spike {
    /// The best ridge on the shared block, the specific one or both, if any earns its place.
    pub fn choose(problem: Problem, found: &Found) -> Result<Option<Self>> {
        let [shared, specific] = problem.design.blocks();
        let choices = match problem.design.usable.map(|count| count > 0) {
            [true, true] => vec![shared.start..specific.end, shared, specific],
            [true, false] => vec![shared],
            [false, true] => vec![specific],
            [false, false] => vec![],
        };
        let mut best: Option<Self> = None;
        for candidates in choices {
            if let Some(spike) = Self::on(problem, found, candidates)?
                && spike.evidence > best.as_ref().map_or(LEAST_EVIDENCE, |best| best.evidence)
            {
                best = Some(spike);
            }
        }
        Ok(best)
    }

    fn on(problem: Problem, found: &Found, candidates: Range<usize>) -> Result<Option<Self>> {
        let stretches = stretches(problem, found, &candidates)?;
        let total = |part: &dyn Fn(&Stretch) -> f64| stretches.iter().map(part).sum::<f64>();
        let (freedom, squares) = (total(&|stretch| stretch.freedom), total(&|stretch| stretch.squares));
        let trace = total(&|stretch| stretch.gram.diagonal().column_vector().sum());
        // Where the likelihood has first bent by about one unit: no smaller variance can earn its place.
        let least = std::f64::consts::SQRT_2 / total(&|stretch| stretch.gram.squared_norm_l2()).sqrt();
        if !(freedom >= 2.0 && squares > 0.0 && least.is_finite()) {
            return Ok(None);
        }
        let likelihood = |variance: f64| -> Result<(f64, f64)> {
            let terms =
                stretches.par_iter().map(|stretch| problem.monitor.check().and_then(|()| stretch.terms(variance)));
            let terms = terms.collect::<Result<Vec<_>>>()?;
            let (determinant, left) = terms.iter().fold((0.0, 0.0), |sum, term| (sum.0 + term.0, sum.1 + term.1));
            Ok((-0.5 * (determinant + freedom * (left / squares).max(f64::EPSILON).ln()), determinant))
        };
        let variance_at = |step: f64| least * GRID_RATIO.powf(step);
        let (mut values, mut top) = (Vec::new(), 0);
        loop {
            let step = values.len() as f64;
            let (first, second) = rayon::join(|| likelihood(variance_at(step)), || likelihood(variance_at(step + 1.0)));
            values.extend([first?, second?]);
            top = (top..values.len()).fold(top, |top, at| if values[at].0 > values[top].0 { at } else { top });
            if values[values.len() - 1].0 < values[top].0.max(0.0) - HOPELESS
                || variance_at(step + 1.0) * trace > MOST_SIGNAL_TO_NOISE * freedom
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
        let freedom = slope * GRID_RATIO.powf(0.5 * (step - lower as f64 - 0.5));
        Ok(Some(Self { candidates, variance: variance_at(step), evidence, freedom }))
    }

    /// The fit under this ridge, in which a near miss also has its share of the slab.
    pub fn fit(&self, problem: Problem, found: &Found) -> Result<FullModel> {
        let (design, calibration, posterior) = (problem.design, &found.state.calibration, &found.state.posterior);
        let mut variances = vec![0.0; design.candidates()];
        let odds = found.survey.prospects.odds(design);
        for candidate in self.candidates.clone().filter(|&candidate| odds[candidate].is_finite()) {
            variances[candidate] = self.variance + sigmoid(odds[candidate]) * calibration.slab;
        }
        posterior.model.active.iter().for_each(|&active| variances[active] = calibration.slab.max(self.variance));
        let mut model = FullModel::from_sparse(problem, &posterior.model);
        model.descend(problem, |residuals| calibration.loss.at(residuals), &variances, TOLERANCE)?;

        let mut fitted_variances = posterior.fitted_variances(design, calibration);
        let leverage = self.freedom / design.sources.rows() as f64;
        fitted_variances
            .iter_mut()
            .zip(&calibration.weights)
            .for_each(|(variance, weight)| *variance += leverage / weight);
        model.reset_intercepts(problem, calibration, &calibration.loss, &fitted_variances);
        Ok(model)
    }
}

/// The working residuals against the weighted candidates, with the active effects projected out of these.
fn stretches(problem: Problem, found: &Found, candidates: &Range<usize>) -> Result<Vec<Stretch>> {
    let (design, survey, posterior) = (problem.design, &found.survey, &found.state.posterior);
    let (rows, size) = (design.sources.rows(), posterior.model.active.len());
    let roots: Vec<f64> = found.state.calibration.weights.iter().map(|weight| weight.sqrt()).collect();
    let residuals: Vec<f64> = posterior.slopes.iter().zip(&roots).map(|(slope, root)| slope / root).collect();
    let active = Mat::from_fn(rows, size, |row, slot| (roots[row] * survey.whitened[(row, slot)]) as f32);
    let roots: Vec<f32> = roots.iter().map(|&root| root as f32).collect();
    let tile = |rows: Range<usize>, columns: Range<usize>| {
        let mut tile = design.tile(&rows, &columns, |cell, row| cell * row, &roots);
        let overlaps = survey.overlaps.subrows(columns.start, columns.len());
        multiply(tile.as_mut(), Accum::Add, -1.0, active.subrows(rows.start, rows.len()), overlaps.transpose());
        tile
    };
    let share = |source: &Source| source.freedom() as f64 / source.rows.len() as f64;
    let freedoms = design.sources.by_row(|source| share(&design.sources.list[source]) - size as f64 / rows as f64);
    let count = if candidates.len() > LARGEST_GRAM { rows.div_ceil(LARGEST_GRAM) } else { 1 };
    let stretch = |index: usize| {
        let span = index * rows / count..(index + 1) * rows / count;
        let (own, freedom) = (&residuals[span.clone()], simd::sum(&freedoms[span.clone()]));
        let matrix = Tiled { rows: span, columns: candidates.clone(), tile: &tile };
        let (gram, of_rows) = (matrix.gram(problem.monitor)?, matrix.is_wide());
        let mut target = own.to_vec();
        if !of_rows {
            target = survey.prospects.scores[candidates.clone()].to_vec();
            let inside = posterior.model.active.iter().filter(|active| candidates.contains(active));
            inside.for_each(|active| target[active - candidates.start] = 0.0);
        }
        Ok(Stretch { gram, target, of_rows, squares: simd::dot(own, own), freedom })
    };
    (0..count).map(stretch).collect()
}
