//! The polygenic model: each sample's trait as its relatives predict it, with the tested chromosome left out.

mod heritability;
mod kinship;
mod leading;
mod ridge;

use faer::{ColRef, Mat, MatRef};
pub use heritability::{Heritability, heritabilities};
pub use kinship::{Kinship, System};
pub use ridge::{Ridge, ridge_effects};
use serde::{Deserialize, Serialize};

use super::settings::{CALIBRATION_VARIANTS, PROBES, TRAIT_TOLERANCE, VARIANCE_TOLERANCE, WINSOR_REACH};
use crate::error::Result;
use crate::matrix::Matrix;
use crate::numeric::linalg::column;
use crate::numeric::projection::Projection;
use crate::numeric::simd::{axpy, dot};
use crate::numeric::standardise::mean_and_squares;
use crate::numeric::stats::{mean, median, robust_scale};

/// A trait less its covariates, as a part without outliers and the rest. Both are free of the covariates.
pub struct Winsorised {
    pub core: Vec<f64>,
    pub excess: Vec<f64>,
}

impl Winsorised {
    /// The covariates are fitted by Huber's method, so that an outlier is not spread over the other samples.
    pub fn new(response: &[f64], covariates: &Projection) -> Self {
        const MOST_STEPS: usize = 50;
        let centre = median(&mut response.to_vec());
        let mut residuals: Vec<f64> = response.iter().map(|value| value - centre).collect();
        let mut core = Vec::new();
        for _ in 0..MOST_STEPS {
            let reach = WINSOR_REACH * robust_scale(&residuals);
            let cut: Vec<f64> = residuals.iter().map(|value| value.clamp(-reach, reach)).collect();
            core = covariates.residuals(&cut);
            axpy(&mut residuals, -1.0, &cut);
            axpy(&mut residuals, 1.0, &core);
            if dot(&core, &core) > (1.0 - 1e-8) * dot(&cut, &cut) {
                break;
            }
        }
        axpy(&mut residuals, -1.0, &core);
        Self { core, excess: residuals }
    }
}

/// A trait's fitted polygenic model. P is the inverse of its covariance, on the space that the covariates leave.
#[derive(Deserialize, Serialize)]
pub struct Polygenic {
    pub heritability: f64,
    /// The mean eigenvalue of P.
    pub precision: f64,
    /// xᵀPx / xᵀx over `precision`, for a typical variant.
    pub ratio: f64,
    /// The root of each diagonal entry of P over their mean: how much better than usual a sample is predicted.
    sharpness: Vec<f64>,
    excess: Vec<f64>,
    /// P times the winsorised trait, for each group left out and lastly for none.
    solved: Vec<Vec<f64>>,
}

impl Polygenic {
    pub fn new(kinship: &Kinship, response: &Winsorised, heritability: f64) -> Result<Self> {
        kinship.monitor.begin("Fitting the mixed model", 0);
        let probes = kinship.probes(2 * kinship.affordable(PROBES));
        let rough = System { heritability, left_out: None, tolerance: VARIANCE_TOLERANCE * kinship.dimension().sqrt() };
        let solved = kinship.solve(probes.clone(), &vec![rough; probes.ncols()])?;
        let diagonal = diagonal(probes.as_ref(), solved.as_ref());
        let typical = mean(&diagonal);
        let mut model = Self {
            heritability,
            precision: typical * kinship.rows() as f64 / kinship.dimension(),
            ratio: 1.0,
            sharpness: diagonal.iter().map(|entry| (entry / typical).sqrt()).collect(),
            excess: response.excess.clone(),
            solved: solve_each_left_out(kinship, &response.core, heritability, dot(&response.core, &response.core))?,
        };
        let count = kinship.affordable(CALIBRATION_VARIANTS).min(kinship.columns.len());
        let places = (0..count).map(|k| (2 * k + 1) * kinship.columns.len() / (2 * count));
        let (columns, groups): (Vec<_>, Vec<_>) = places.map(|j| (kinship.columns[j], Some(kinship.groups[j]))).unzip();
        model.ratio = mean(&model.ratios(kinship, &kinship.matrix, &columns, &groups)?);
        Ok(model)
    }

    /// The exact `ratio` of each of `columns`, with its entry of `groups` left out.
    pub fn ratios(
        &self,
        kinship: &Kinship,
        matrix: &dyn Matrix,
        columns: &[usize],
        groups: &[Option<usize>],
    ) -> Result<Vec<f64>> {
        /// Wider blocks are no quicker, and take more memory.
        const BLOCK: usize = 64;
        let mut ratios = Vec::new();
        for (columns, groups) in columns.chunks(BLOCK).zip(groups.chunks(BLOCK)) {
            let mut values = matrix.to_dense(columns);
            kinship.covariates.remove_from(values.as_mut());
            let solved = self.solve(kinship, values.clone(), groups, VARIANCE_TOLERANCE)?;
            ratios.extend((0..columns.len()).map(|k| self.ratio_of(values.col_as_slice(k), solved.col_as_slice(k))));
        }
        Ok(ratios)
    }

    /// The `ratio` of a column x, from P·x; the typical one if x is zero.
    pub fn ratio_of(&self, column: &[f64], solved: &[f64]) -> f64 {
        let ratio = dot(column, solved) / (dot(column, column) * self.precision);
        if ratio > 0.0 { ratio } else { self.ratio }
    }

    /// P times each target, with its entry of `groups` left out, to a residual of `tolerance` times its length.
    pub fn solve(
        &self,
        kinship: &Kinship,
        targets: Mat<f64>,
        groups: &[Option<usize>],
        tolerance: f64,
    ) -> Result<Mat<f64>> {
        let system = |(target, &left_out): (ColRef<f64>, _)| System {
            heritability: self.heritability,
            left_out,
            tolerance: tolerance * target.norm_l2(),
        };
        let systems: Vec<System> = targets.col_iter().zip(groups).map(system).collect();
        kinship.solve(targets, &systems)
    }

    /// P times the trait as it was given, for each group left out and lastly for none.
    pub fn solve_whole(&self, kinship: &Kinship, response: &Winsorised) -> Result<Vec<Vec<f64>>> {
        let squares = dot(&response.core, &response.core) + dot(&self.excess, &self.excess);
        let mut solved = solve_each_left_out(kinship, &self.excess, self.heritability, squares)?;
        solved.iter_mut().zip(&self.solved).for_each(|(whole, core)| axpy(whole, 1.0, core));
        Ok(solved)
    }

    /// Where the solutions without `group` stand. A group that has no part in the kinship leaves nothing out.
    pub fn slot(&self, group: Option<usize>) -> usize {
        group.unwrap_or(usize::MAX).min(self.solved.len() - 1)
    }

    /// From P·v, each entry of v less what the other samples predict of it, scaled to one spread for all samples.
    pub fn unpredicted(&self, solved: &[f64]) -> Vec<f64> {
        solved.iter().zip(&self.sharpness).map(|(value, sharpness)| value / (sharpness * self.precision)).collect()
    }

    /// `unpredicted` of the winsorised trait, and the same with the outliers put back.
    pub fn residuals(&self, group: Option<usize>) -> (Vec<f64>, Vec<f64>) {
        let core = self.unpredicted(&self.solved[self.slot(group)]);
        let outliers = self.excess.iter().zip(&self.sharpness);
        let whole = core.iter().zip(outliers).map(|(core, (excess, sharpness))| core + excess * sharpness).collect();
        (core, whole)
    }
}

/// P·values for each group left out and lastly for none, where `values` are part of a trait with these `squares`.
///
/// Leaving out a group changes the solution little, so only that change is solved for, roughly.
fn solve_each_left_out(kinship: &Kinship, values: &[f64], heritability: f64, squares: f64) -> Result<Vec<Vec<f64>>> {
    let system = |left_out| System { heritability, left_out, tolerance: TRAIT_TOLERANCE * squares.sqrt() };
    let whole = kinship.solve(column(values).to_owned(), &[system(None)])?.col_as_slice(0).to_vec();
    let systems: Vec<System> = (0..kinship.tested.len()).map(Some).map(system).collect();
    let changes = kinship.solve(kinship.differences(&whole)? * heritability, &systems)?;
    let changed = |group: usize| whole.iter().zip(changes.col_as_slice(group)).map(|(a, b)| a + b).collect();
    Ok((0..systems.len()).map(changed).chain([whole.clone()]).collect())
}

/// The diagonal of P from its products with random signs, shrunk to its mean as far as the probes' noise warrants.
fn diagonal(probes: MatRef<f64>, solved: MatRef<f64>) -> Vec<f64> {
    /// A sample that the covariates all but fit has no residual to scale up.
    const LEAST_SHARE: f64 = 0.1;
    let (count, rows) = (probes.ncols() as f64, probes.nrows() as f64);
    let draws = |i: usize| (0..probes.ncols()).map(|k| probes[(i, k)] * solved[(i, k)]).collect::<Vec<_>>();
    let (entries, scatter): (Vec<f64>, Vec<f64>) = (0..probes.nrows()).map(|i| mean_and_squares(&draws(i))).unzip();
    let (centre, squares) = mean_and_squares(&entries);
    let noise = mean(&scatter) / (count * (count - 1.0));
    let reliability = (1.0 - noise * rows / squares).max(0.0);
    entries.iter().map(|entry| (centre + reliability * (entry - centre)).max(LEAST_SHARE * centre)).collect()
}
