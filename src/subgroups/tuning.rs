//! Choosing λ₁, λ₂ and the prior's weight τ.

use super::admm::Admm;
use super::collapsed::Collapsed;
use super::fusion::{Levels, Partition, Solution};
use super::sample::Sample;
use super::settings::{FUSION_MARGIN, HOPELESS, PAPER_FUSION, PAPER_SPARSITY, PATH_STEP, PRIOR_WEIGHTS};
use super::{Criterion, Options, Solver, Start};
use crate::error::Result;
use crate::numeric::simd::{axpy, dot};
use crate::numeric::stats::mean;
use crate::runtime::Monitor;

/// A later candidate must beat the best score by this much, so that solutions with the same slopes tie.
const TIE: f64 = 1e-3;

/// The fusion problem of one rough group.
pub struct FusionProblem<'a> {
    /// The rows, sorted by their starting cluster and scaled by the roots of their robustness weights.
    pub sample: Sample,
    pub start: Partition,
    /// Each row's noise variance according to the start.
    pub variances: Vec<f64>,
    pub costs: &'a [f64],
    pub in_prior: Option<&'a [bool]>,
    /// The rows of all groups, which the paper's criterion counts.
    pub all_rows: usize,
}

/// The chosen solution and its tuning values.
pub struct Tuned {
    pub solution: Solution,
    pub sparsity: f64,
    pub fusion: f64,
    pub prior_weight: f64,
    score: f64,
}

pub fn tune(problem: &FusionProblem, options: &Options, monitor: &Monitor) -> Result<Tuned> {
    let collapsed = Collapsed::new(&problem.sample, &problem.start)?;
    // From a mixture both solvers reach the same solutions, so the quick one does the tuning.
    let solver = if options.start == Start::Mixture { Solver::Collapsed } else { options.solver };
    let tuner = Tuner { problem, options, monitor, collapsed, solver };
    let observed = &problem.sample.response;
    let (mut best, mut response) = (tuner.best_on_grid(observed, &[], &tuner.fusion_levels())?, observed.clone());

    if let Some(in_prior) = problem.in_prior.filter(|in_prior| tuner.can_trust(in_prior)) {
        let trusting = tuner.best_on_grid(observed, in_prior, &[best.fusion])?;
        let residuals = trusting.solution.partition.residuals(&problem.sample, observed);
        for prior_weight in PRIOR_WEIGHTS {
            let mut blended = observed.clone();
            axpy(&mut blended, -prior_weight, &residuals);
            let candidate = tuner.best_on_grid(&blended, &[], &[best.fusion])?;
            if candidate.score < best.score - TIE {
                (best, response) = (Tuned { prior_weight, ..candidate }, blended);
            }
        }
    }
    if solver != options.solver {
        let levels = Levels { penalty: options.penalty, sparsity: best.sparsity, fusion: best.fusion, exempt: &[] };
        best.solution = Tuner { solver: options.solver, ..tuner }.solve(&response, levels)?;
    }
    Ok(best)
}

struct Tuner<'a> {
    problem: &'a FusionProblem<'a>,
    options: &'a Options,
    monitor: &'a Monitor,
    collapsed: Collapsed<'a>,
    solver: Solver,
}

impl Tuner<'_> {
    fn noise(&self) -> f64 {
        mean(&self.problem.variances).sqrt()
    }

    /// Whether the clusters are settled, so that the solver must not merge them.
    fn keeps_clusters(&self) -> bool {
        self.options.start == Start::Mixture || self.options.subgroups.is_some()
    }

    /// With too many unpenalised columns the first step would only repeat the response.
    fn can_trust(&self, in_prior: &[bool]) -> bool {
        let FusionProblem { sample, start, .. } = self.problem;
        let unpenalized = in_prior.iter().filter(|&&flag| flag).count() + 1;
        sample.rough + unpenalized * start.coefficients.len() <= 3 * sample.rows() / 4
    }

    fn fusion_levels(&self) -> Vec<f64> {
        if !self.keeps_clusters() {
            return PAPER_FUSION.map(|share| share * self.noise()).to_vec();
        }
        let closest = self.problem.start.closest_pair().map_or(f64::INFINITY, |(_, _, distance)| distance);
        vec![self.noise().min(FUSION_MARGIN * closest / self.options.penalty.reach())]
    }

    /// From the noise's standard deviation down to about the standard error of a slope.
    fn sparsity_levels(&self) -> impl Iterator<Item = f64> {
        let least_variance = self.problem.variances.iter().copied().fold(f64::INFINITY, f64::min);
        let first = self.noise() * if self.options.start == Start::Paper { PAPER_SPARSITY } else { 1.0 };
        let last = PATH_STEP * (least_variance / self.problem.sample.rows() as f64).sqrt().min(0.5 * first);
        std::iter::successors(Some(first), |level| Some(level * PATH_STEP)).take_while(move |&level| level >= last)
    }

    fn solve(&self, response: &[f64], levels: Levels) -> Result<Solution> {
        let FusionProblem { sample, start, .. } = self.problem;
        match self.solver {
            Solver::Collapsed if self.keeps_clusters() => {
                self.collapsed.solve(response, Levels { fusion: 0.0, ..levels }, self.monitor)
            }
            Solver::Collapsed => self.collapsed.solve(response, levels, self.monitor),
            Solver::Admm => Admm::new(sample, start, response, levels)?.solve(self.monitor),
        }
    }

    fn best_on_grid(&self, response: &[f64], exempt: &[bool], fusion_levels: &[f64]) -> Result<Tuned> {
        let slopes = |solution: &Solution| solution.partition.slopes(&self.problem.sample).count();
        let mut best: Option<Tuned> = None;
        for &fusion in fusion_levels {
            for sparsity in self.sparsity_levels() {
                let solution =
                    self.solve(response, Levels { penalty: self.options.penalty, sparsity, fusion, exempt })?;
                let score = self.score(&solution.partition);
                // Clusters that were kept apart have moved; λ₂ is lowered, if need be, until it would not merge them.
                let gap = solution.partition.closest_pair().filter(|_| self.keeps_clusters()).map(|pair| pair.2);
                let fusion = gap.map_or(fusion, |gap| fusion.min(gap / self.options.penalty.reach()));
                match &best {
                    Some(best) if score > best.score + HOPELESS && slopes(&solution) > slopes(&best.solution) => break,
                    Some(best) if score >= best.score - TIE => {}
                    _ => best = Some(Tuned { solution, sparsity, fusion, prior_weight: 0.0, score }),
                }
            }
        }
        Ok(best.expect("the path starts above its end"))
    }

    /// The criterion on the observed response; lower is better.
    fn score(&self, partition: &Partition) -> f64 {
        let FusionProblem { sample, variances, costs, all_rows, .. } = self.problem;
        let (residuals, rows) = (partition.residuals(sample, &sample.response), sample.rows() as f64);
        match self.options.criterion {
            Criterion::Bic => {
                let misfit: f64 = residuals.iter().zip(variances).map(|(r, variance)| r * r / variance).sum();
                let intercepts = partition.coefficients.len() as f64 * rows.ln();
                misfit + intercepts + partition.slopes(sample).map(|j| costs[j]).sum::<f64>()
            }
            Criterion::Paper => {
                let all_rows = *all_rows as f64;
                let cost = (all_rows * (sample.width() - 1).max(1) as f64).ln() * all_rows.ln();
                let variance = (dot(&residuals, &residuals) / rows).max(sample.least_variance);
                rows * variance.ln() + cost * partition.slopes(sample).count() as f64
            }
        }
    }
}
