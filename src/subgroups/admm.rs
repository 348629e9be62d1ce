//! The fusion objective by the alternating direction method of multipliers (ADMM), over all pairs, with ρ = 1.

use faer::Mat;

use super::fusion::{Levels, Partition, Solution, distance};
use super::pairs::Pairs;
use super::sample::Sample;
use crate::error::Result;
use crate::numeric::gram::weighted_products;
use crate::numeric::linalg::{Cholesky, column_mut};
use crate::numeric::simd::{axpy, dot, sum};
use crate::numeric::stats::median;
use crate::runtime::Monitor;

/// The primal and dual residuals of a subject at which ADMM stops, as a share of λ₂.
const TOLERANCE: f64 = 2e-4;
/// Subjects nearer than this share of λ₂ count as fused.
const FUSED: f64 = 0.02;

/// The bytes that [`Admm`] may need for this many rows, rough columns and sparse columns.
pub fn most_bytes(rows: usize, rough: usize, sparse: usize) -> f64 {
    let width = (rough + 1 + sparse) as f64;
    Pairs::most_bytes(rows, sparse + 1) + 8.0 * width * (2.0 * width + 8.0 * rows as f64)
}

/// The state of the iteration. Per-subject values are column-major, with the intercept first.
pub struct Admm<'a> {
    sample: &'a Sample,
    response: &'a [f64],
    levels: Levels<'a>,
    /// What each subject counts for in the sparsity penalty: 1, unless it is a row's part in a mixture's component.
    pub memberships: Vec<f64>,
    /// 1/(1 + ‖zᵢ‖²/c) with c = m + 1: what is left of a row's weight once its own γ is eliminated.
    weights: Vec<f64>,
    factor: Cholesky,
    /// ξ.
    pub rough: Vec<f64>,
    /// γ.
    pub coefficients: Vec<f64>,
    /// δ, the sparse copy of γ.
    thresholded: Vec<f64>,
    /// v, the multipliers of γ = δ.
    multipliers: Vec<f64>,
    pairs: Pairs,
    /// Each subject's sum of pair multipliers, now and one step ago.
    pair_sums: [Vec<f64>; 2],
}

impl<'a> Admm<'a> {
    pub fn new(sample: &'a Sample, start: &Partition, response: &'a [f64], levels: Levels<'a>) -> Result<Self> {
        let (rows, width, own) = (sample.rows(), sample.width(), sample.rough..sample.width());
        let stiffness = rows as f64 + 1.0;
        let weight = |i: usize| stiffness / (stiffness + own.clone().map(|j| sample.column(j)[i].powi(2)).sum::<f64>());
        let weights: Vec<f64> = (0..rows).map(weight).collect();
        let mut system = Mat::zeros(width, width);
        weighted_products(&sample.columns(0..width), &weights, |a, b, product| system[(a, b)] = product);
        // The ridge on the rough columns is for those that are constant here.
        (0..width).for_each(|j| system[(j, j)] += stiffness * if own.contains(&j) { 1.0 } else { 1e-12 });
        let by_subject = |j: usize| start.labels.iter().map(move |&label| start.coefficients[label][j]);
        let coefficients: Vec<f64> = own.clone().flat_map(by_subject).collect();
        let zeros = vec![0.0; coefficients.len()];
        Ok(Self {
            sample,
            response,
            levels,
            memberships: vec![1.0; rows],
            weights,
            factor: Cholesky::new(system.as_ref())?,
            rough: start.coefficients[0][..sample.rough].to_vec(),
            thresholded: coefficients.clone(),
            coefficients,
            multipliers: zeros.clone(),
            pairs: Pairs::new(rows, own.len()),
            pair_sums: [zeros.clone(), zeros],
        })
    }

    /// One iteration. Returns the larger of the primal and dual residuals, per subject.
    pub fn step(&mut self) -> f64 {
        let rows = self.sample.rows() as f64;
        let updated = self.solve_linear();
        let movement = distance(&updated, &self.coefficients);
        self.coefficients = updated;
        self.pair_sums.swap(0, 1);
        let Levels { penalty, fusion, .. } = self.levels;
        let squared_gap =
            self.pairs.update(&self.coefficients, penalty, fusion, &mut self.pair_sums[0]) + self.sparsify();
        // Each of a subject's m constraints resists its movement, so the dual residual is m times that.
        squared_gap.sqrt().max(rows * movement) / rows.sqrt()
    }

    /// Minimises over ξ and γ. Each subject's γ is eliminated, which leaves a system as wide as the design.
    fn solve_linear(&mut self) -> Vec<f64> {
        let (sample, rows) = (self.sample, self.sample.rows());
        let compliance = (rows as f64 + 1.0).recip();
        let mut targets = self.thresholded.clone(); // b
        axpy(&mut targets, -1.0, &self.multipliers);
        axpy(&mut targets, rows as f64, &self.coefficients);
        axpy(&mut targets, -2.0, &self.pair_sums[0]);
        axpy(&mut targets, 1.0, &self.pair_sums[1]);
        let (mut errors, mut shared) = (self.response.to_vec(), vec![0.0; sample.width()]);
        for ((targets, own), j) in targets.chunks_mut(rows).zip(self.coefficients.chunks(rows)).zip(sample.rough..) {
            let total = sum(own);
            for ((target, error), value) in targets.iter_mut().zip(&mut errors).zip(sample.column(j)) {
                *target -= total;
                *error -= compliance * value * *target;
            }
            shared[j] = sum(targets);
        }
        let weighted: Vec<f64> = errors.iter().zip(&self.weights).map(|(error, weight)| error * weight).collect();
        shared.iter_mut().enumerate().for_each(|(j, value)| *value += dot(sample.column(j), &weighted));
        self.factor.solve(column_mut(&mut shared));
        shared.iter().enumerate().for_each(|(j, value)| axpy(&mut errors, -value, sample.column(j)));
        errors.iter_mut().zip(&self.weights).for_each(|(error, weight)| *error *= weight);
        for (targets, j) in targets.chunks_mut(rows).zip(sample.rough..) {
            for ((target, residual), value) in targets.iter_mut().zip(&errors).zip(sample.column(j)) {
                *target = shared[j] + compliance * (*target + value * residual);
            }
        }
        self.rough.copy_from_slice(&shared[..sample.rough]);
        targets
    }

    /// Updates δ and v, and returns ‖γ − δ‖².
    fn sparsify(&mut self) -> f64 {
        let rows = self.sample.rows();
        let columns = self.thresholded.chunks_mut(rows).zip(self.multipliers.chunks_mut(rows));
        for (((sparse, multipliers), dense), j) in columns.zip(self.coefficients.chunks(rows)).zip(self.sample.rough..)
        {
            let level = self.levels.sparsity_of(j, self.sample);
            for (((sparse, multiplier), dense), membership) in
                sparse.iter_mut().zip(multipliers).zip(dense).zip(&self.memberships)
            {
                let shrinkage = self.levels.penalty.shrinkage(level, membership.recip());
                let shifted = dense + *multiplier;
                *sparse = shrinkage.of(shifted.abs()).copysign(shifted);
                *multiplier = shifted - *sparse;
            }
        }
        distance(&self.coefficients, &self.thresholded).powi(2)
    }

    pub fn solve(mut self, monitor: &Monitor) -> Result<Solution> {
        // Distant pairs damp every step, so the iterations needed grow with the subjects.
        for _ in 0..5000 + 50 * self.sample.rows() {
            monitor.check()?;
            if self.step() <= TOLERANCE * self.levels.fusion {
                return Ok(Solution { partition: self.partition(), converged: true });
            }
        }
        Ok(Solution { partition: self.partition(), converged: false })
    }

    /// The clusters of fused subjects, each with the median of its members' sparse coefficients.
    fn partition(&self) -> Partition {
        let rows = self.sample.rows();
        let mut leaders: Vec<Vec<f64>> = Vec::new();
        let label = |i: usize| {
            let own: Vec<f64> = self.coefficients.chunks(rows).map(|column| column[i]).collect();
            leaders.iter().position(|leader| distance(leader, &own) <= FUSED * self.levels.fusion).unwrap_or_else(
                || {
                    leaders.push(own);
                    leaders.len() - 1
                },
            )
        };
        let labels: Vec<usize> = (0..rows).map(label).collect();
        let cluster = |k: usize| {
            let members: Vec<usize> = (0..rows).filter(|&i| labels[i] == k).collect();
            let middle = |column: &[f64]| median(&mut members.iter().map(|&i| column[i] + 0.0).collect::<Vec<_>>());
            self.rough.iter().copied().chain(self.thresholded.chunks(rows).map(middle)).collect()
        };
        Partition { coefficients: (0..leaders.len()).map(cluster).collect(), labels }
    }
}
