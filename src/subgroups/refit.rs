//! The final estimates: the chosen mixture, refitted under the paper's penalties.

use super::admm::Admm;
use super::collapsed::Members;
use super::fusion::{Levels, Partition};
use super::mixture::Mixture;
use super::sample::{Sample, position_of_largest};
use super::settings::{FINAL, MOST_SLOPES};
use super::tuning::{FusionProblem, Tuned, Tuning, tune};
use super::{Solver, Task};
use crate::error::Result;

/// An EM step whose M-step is the paper's objective without fusion, and each rough group's tuning.
///
/// A mixture that has met the search's limit on slopes has its noise too large, so it takes steps until that settles.
pub fn refit(mut mixture: Mixture, sample: &Sample, costs: &[f64], task: Task) -> Result<(Mixture, Vec<Tuning>)> {
    let noise = |mixture: &Mixture| mixture.components.iter().map(|own| own.share * own.variance.ln()).sum::<f64>();
    let mut tunings = Vec::new();
    for _ in 0..FINAL.iterations {
        let is_cut_short = mixture.components.iter().any(|own| own.slopes(sample).len() >= MOST_SLOPES);
        let before = noise(&mixture);
        let groups = (0..mixture.groups()).map(|group| refit_group(&mut mixture, group, sample, costs, task));
        tunings = groups.collect::<Result<_>>()?;
        mixture.update_noise(sample);
        mixture = mixture.applied_to(sample);
        // A log variance has the standard error √(2/m).
        if !is_cut_short || before - noise(&mixture) < (2.0 / sample.rows() as f64).sqrt() {
            break;
        }
    }
    Ok((mixture, tunings))
}

fn refit_group(mixture: &mut Mixture, group: usize, sample: &Sample, costs: &[f64], task: Task) -> Result<Tuning> {
    let own: Vec<usize> = (0..mixture.components.len()).filter(|&k| mixture.components[k].group == group).collect();
    let components = || own.iter().map(|&k| &mixture.components[k]);
    let members = components().map(|c| Members { weights: c.weights.clone(), size: c.size(), variance: c.variance });
    let coefficients = components().map(|c| c.dense_coefficients(sample.width())).collect();
    let start = Partition { labels: Vec::new(), coefficients };
    let problem = FusionProblem { sample, start, members: members.collect(), costs, task };
    let mut tuned = tune(&problem, Solver::Collapsed)?;
    if task.options.solver == Solver::Admm {
        fuse(&mut tuned, &problem, mixture, &own)?;
    }
    for (&k, coefficients) in own.iter().zip(&tuned.partition.coefficients) {
        mixture.components[k].set_coefficients(coefficients, sample);
    }
    Ok(tuned.tuning)
}

/// Solves the same step by the paper's ADMM, fusion included. Each row's part in each of `own` is a subject.
fn fuse(tuned: &mut Tuned, problem: &FusionProblem, mixture: &Mixture, own: &[usize]) -> Result<()> {
    /// Smaller parts would only add pairs.
    const NEGLIGIBLE: f64 = 1e-3;
    let component = |k: usize| &mixture.components[own[k]];
    let members =
        |k: usize| (0..problem.sample.rows()).filter(|&row| component(k).posterior[row] > NEGLIGIBLE).collect();
    let members: Vec<Vec<usize>> = (0..own.len()).map(members).collect();
    let (rows, labels) = (members.concat(), members.iter().zip(0..).flat_map(|(rows, k)| vec![k; rows.len()]));
    let start = Partition { labels: labels.collect(), ..tuned.partition.clone() };
    if rows.is_empty() {
        return Ok(());
    }
    let each =
        |of: &dyn Fn(usize, usize) -> f64| Vec::from_iter(rows.iter().zip(&start.labels).map(|(&row, &k)| of(k, row)));
    let mut sample = problem.sample.select(&rows);
    sample.response = each(&|k, row| tuned.responses[k][row]);
    let sample = sample.scaled(&each(&|k, row| component(k).weights[row].sqrt()));
    let (penalty, fusion) = (problem.task.options.penalty, problem.fusion_that_keeps(&start));
    let levels = Levels { penalty, sparsity: tuned.tuning.sparsity, fusion, exempt: &[] };
    let mut admm = Admm::new(&sample, &start, &sample.response, levels)?;
    admm.memberships = each(&|k, row| component(k).posterior[row]);
    let solution = admm.solve(problem.task.monitor)?;
    // A component lives on as the cluster that holds most of its rows.
    for k in (0..own.len()).filter(|&k| !members[k].is_empty()) {
        let mut counts = vec![0.0; solution.partition.coefficients.len()];
        (0..rows.len()).filter(|&i| start.labels[i] == k).for_each(|i| counts[solution.partition.labels[i]] += 1.0);
        tuned.partition.coefficients[k].clone_from(&solution.partition.coefficients[position_of_largest(counts)]);
    }
    tuned.tuning = Tuning { fusion, converged: solution.converged, ..tuned.tuning };
    Ok(())
}
