//! Choosing λ₁, λ₂ and the prior's weight τ.

use super::admm::Admm;
use super::collapsed::{Collapsed, Members};
use super::fusion::{Levels, Partition};
use super::sample::Sample;
use super::settings::{
    FUSION_MARGIN, HOPELESS, MOST_UNPENALISED, PAPER_FUSION, PAPER_SPARSITY, PATH_STEP, PRIOR_WEIGHTS,
};
use super::{Criterion, Solver, Start, Task};
use crate::error::Result;
use crate::numeric::simd::{axpy, sum_over, vectorized};

/// A later candidate must beat the best score by this much, so that solutions with the same slopes tie.
const TIE: f64 = 1e-3;

/// The paper's objective in one rough group.
pub struct FusionProblem<'a> {
    pub sample: &'a Sample,
    /// A mixture's has no labels: its rows belong to each cluster in part.
    pub start: Partition,
    pub members: Vec<Members>,
    pub costs: &'a [f64],
    pub task: Task<'a>,
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "python", derive(pyo3::IntoPyObject))]
pub struct Tuning {
    pub sparsity: f64,
    /// Zero if nothing was fused.
    pub fusion: f64,
    pub prior_weight: f64,
    pub converged: bool,
}

pub struct Tuned {
    pub partition: Partition,
    pub tuning: Tuning,
    /// What each starting cluster was fitted to: the response, blended with a fit that trusts the prior.
    pub responses: Vec<Vec<f64>>,
    score: f64,
}

pub fn tune(problem: &FusionProblem, solver: Solver) -> Result<Tuned> {
    let FusionProblem { sample, start, members, task, .. } = problem;
    let collapsed = Collapsed::new(sample, start, members)?;
    let best_on_grid = |responses: Vec<Vec<f64>>, exempt: &[bool], fusion_levels: &[f64]| -> Result<Tuned> {
        let (targets, mut best) = (collapsed.targets(&responses), None::<Tuned>);
        for &fusion in fusion_levels {
            for sparsity in problem.sparsity_levels() {
                let levels = Levels { penalty: task.options.penalty, sparsity, fusion, exempt };
                let solution = match solver {
                    Solver::Collapsed => collapsed.solve(&targets, levels, task.monitor)?,
                    Solver::Admm => Admm::new(sample, start, &responses[0], levels)?.solve(task.monitor)?,
                };
                let (partition, converged) = (solution.partition, solution.converged);
                let (score, slopes) = (problem.score(&partition), partition.slopes(sample).count());
                let tuning = Tuning { sparsity, fusion, prior_weight: 0.0, converged };
                match &best {
                    Some(best) if score > best.score + HOPELESS && slopes > best.partition.slopes(sample).count() => {
                        break;
                    }
                    Some(best) if score >= best.score - TIE => {}
                    _ => best = Some(Tuned { partition, tuning, responses: Vec::new(), score }),
                }
            }
        }
        Ok(Tuned { responses, ..best.expect("the path starts above its end") })
    };
    let observed = || vec![sample.response.clone(); members.len()];
    let mut best = best_on_grid(observed(), &[], &problem.fusion_levels(solver))?;
    if let Some(in_prior) = task.in_prior.filter(|in_prior| problem.can_trust(in_prior)) {
        let fusion = [best.tuning.fusion];
        let residuals = problem.residuals(&best_on_grid(observed(), in_prior, &fusion)?.partition);
        for prior_weight in PRIOR_WEIGHTS {
            let mut blended = observed();
            blended.iter_mut().zip(&residuals).for_each(|(response, own)| axpy(response, -prior_weight, own));
            let candidate = best_on_grid(blended, &[], &fusion)?;
            if candidate.score < best.score - TIE {
                best = Tuned { tuning: Tuning { prior_weight, ..candidate.tuning }, ..candidate };
            }
        }
    }
    Ok(best)
}

impl FusionProblem<'_> {
    fn size(&self) -> f64 {
        self.members.iter().map(|own| own.size).sum::<f64>().max(1.0)
    }

    fn noise(&self) -> f64 {
        let variance = self.members.iter().map(|own| own.size * own.variance).sum::<f64>() / self.size();
        variance.max(self.sample.least_variance).sqrt()
    }

    fn can_trust(&self, in_prior: &[bool]) -> bool {
        let unpenalized = in_prior.iter().filter(|&&flag| flag).count() + 1;
        (self.sample.rough + unpenalized * self.members.len()) as f64 <= MOST_UNPENALISED * self.size()
    }

    /// The noise's scale, or less if that would merge these clusters.
    pub fn fusion_that_keeps(&self, clusters: &Partition) -> f64 {
        let closest = clusters.closest_pair().map_or(f64::INFINITY, |(_, _, distance)| distance);
        self.noise().min(FUSION_MARGIN * closest / self.task.options.penalty.reach())
    }

    fn fusion_levels(&self, solver: Solver) -> Vec<f64> {
        match (self.task.options.start, self.task.options.subgroups, solver) {
            (Start::Paper, None, _) => PAPER_FUSION.map(|share| share * self.noise()).to_vec(),
            (_, _, Solver::Admm) => vec![self.fusion_that_keeps(&self.start)],
            // The clusters are settled, and this solver needs no penalty to hold each together.
            (_, _, Solver::Collapsed) => vec![0.0],
        }
    }

    /// From the noise's standard deviation down to about the standard error of a slope.
    fn sparsity_levels(&self) -> impl Iterator<Item = f64> {
        let least_variance = self.members.iter().map(|own| own.variance).fold(f64::INFINITY, f64::min);
        let first = self.noise() * if self.task.options.start == Start::Paper { PAPER_SPARSITY } else { 1.0 };
        let last = PATH_STEP * (least_variance / self.size()).sqrt().min(0.5 * first);
        std::iter::successors(Some(first), |level| Some(level * PATH_STEP)).take_while(move |&level| level >= last)
    }

    /// What `partition` leaves of the response, for the members of each starting cluster.
    fn residuals(&self, partition: &Partition) -> Vec<Vec<f64>> {
        let sample = self.sample;
        if !partition.labels.is_empty() {
            return vec![partition.residuals(sample, &sample.response); self.members.len()];
        }
        let terms = |own: &Vec<f64>| own.iter().copied().enumerate().filter(|term| term.1 != 0.0).collect::<Vec<_>>();
        partition.coefficients.iter().map(|own| sample.residuals(&terms(own))).collect()
    }

    /// The criterion on the observed response; lower is better.
    fn score(&self, partition: &Partition) -> f64 {
        let Self { sample, members, costs, task, .. } = self;
        let squares = members.iter().zip(self.residuals(partition)).map(|(own, residuals)| {
            let weights = &own.weights[..residuals.len()];
            vectorized(
                #[inline(always)]
                || sum_over(residuals.len(), |i| weights[i] * residuals[i] * residuals[i]),
            )
        });
        match task.options.criterion {
            Criterion::Bic => {
                let misfit: f64 = squares.zip(members).map(|(squares, own)| squares / own.variance).sum();
                let intercepts = partition.coefficients.len() as f64 * self.size().ln();
                misfit + intercepts + partition.slopes(sample).map(|j| costs[j]).sum::<f64>()
            }
            Criterion::Paper => {
                let all_rows = task.all_rows as f64;
                let cost = (all_rows * (sample.width() - 1).max(1) as f64).ln() * all_rows.ln();
                let variance = (squares.sum::<f64>() / self.size()).max(sample.least_variance);
                self.size() * variance.ln() + cost * partition.slopes(sample).count() as f64
            }
        }
    }
}
