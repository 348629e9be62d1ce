//! The fit of one known group: a start, the final estimates, the rows' labels, and all in the user's units.

use super::choice::{Choice, choose};
use super::collapsed::Members;
use super::intervals::standard_errors;
use super::mixture::{Component, Mixture};
use super::noise::Tails;
use super::prior::flat_costs;
use super::refit::refit;
use super::ridge_start::{lasso_start, ridge_labels};
use super::sample::{Sample, Units, leading, position_of_largest};
use super::settings::PAPER_PARTS;
use super::split::{Trial, margin};
use super::tuning::{FusionProblem, Tuning, tune};
use super::{Solver, Start, Task};
use crate::error::Result;
use crate::numeric::simd::dot;

#[derive(Clone, Debug)]
pub struct Subgroup {
    /// Its rough group's position in [`GroupFit::tunings`].
    pub group: usize,
    pub coefficients: Vec<f64>,
    /// NaN where there is none.
    pub standard_errors: Vec<f64>,
    /// The coefficients of its share's logit.
    pub gate: Vec<f64>,
    /// Its share of the known group's rows.
    pub share: f64,
    /// The scale of its errors.
    pub scale: f64,
}

#[derive(Clone, Debug, Default)]
pub struct GroupFit {
    pub subgroups: Vec<Subgroup>,
    /// One entry, or one for each rough group that was found. The penalties are in units of the response.
    pub tunings: Vec<Tuning>,
    /// Each row's subgroup, and its probability.
    pub labels: Vec<usize>,
    pub probabilities: Vec<f64>,
    /// The rows that had next to no part in the estimates.
    pub set_aside: Vec<bool>,
    pub heavy_tails: bool,
    pub trials: Vec<Trial>,
    /// The number of rows that the trials saw, and what a gain had to exceed.
    pub tested_rows: usize,
    pub margin: f64,
}

pub fn fit(mut sample: Sample, units: &Units, task: Task) -> Result<GroupFit> {
    let (mut fit, mut errors) = (GroupFit { set_aside: vec![false; sample.rows()], ..GroupFit::default() }, None);
    let mut mixture = match task.options.start {
        Start::Paper => from_ridge(&sample, task, &mut fit)?,
        Start::Mixture => {
            let Choice { mixture: chosen, costs, trials, tested_rows } = choose(&sample, task)?;
            (fit.trials, fit.tested_rows, fit.margin) = (trials, tested_rows, margin(tested_rows));
            // A wild value that is real fits its row's response; one that is not makes its row an outlier.
            sample.restore_wild(|j| chosen.components.iter().any(|own| own.terms.iter().any(|term| term.0 == j)));
            let mixture;
            (mixture, fit.tunings) = refit(chosen.applied_to(&sample), &sample, &costs, task)?;
            fit.set_aside = mixture.inliers().into_iter().map(|inlier| inlier < 0.5).collect();
            mixture
        }
    };
    mixture.open_gate(&sample);
    // Fusion takes the labels as known.
    if task.options.start == Start::Mixture && task.options.solver == Solver::Collapsed {
        errors = Some(standard_errors(&mixture, &sample, units, task.monitor)?);
    }
    sample.restore_wild(|_| true);
    let mixture = mixture.applied_to(&sample);
    classify(&mixture, &mut fit);
    let errors = errors.unwrap_or_else(|| vec![vec![f64::NAN; sample.width()]; mixture.components.len()]);
    let subgroup = |(own, standard_errors): (&Component, Vec<f64>)| Subgroup {
        group: own.group,
        coefficients: units.restore_fit(&own.terms),
        standard_errors,
        gate: units.restore(&own.gate),
        share: own.share,
        scale: own.variance.sqrt() * units.response_scale,
    };
    fit.subgroups = mixture.components.iter().zip(errors).map(subgroup).collect();
    for tuning in &mut fit.tunings {
        tuning.sparsity *= units.response_scale;
        tuning.fusion *= units.response_scale;
    }
    Ok(GroupFit { heavy_tails: mixture.tails == Tails::Heavy, ..fit })
}

/// The paper's recipe, whose labels are the fused clusters.
fn from_ridge(unsorted: &Sample, task: Task, fit: &mut GroupFit) -> Result<Mixture> {
    let mut labels = ridge_labels(unsorted, task.options.subgroups.unwrap_or(PAPER_PARTS));
    // ADMM passes quickly over blocks of pairs that are all fused or all apart.
    let mut rows: Vec<usize> = (0..labels.len()).collect();
    rows.sort_by_key(|&row| labels[row]);
    labels.sort_unstable();
    let (sample, costs) = (&unsorted.select(&rows), &flat_costs(unsorted));
    let (start, variance) = lasso_start(sample, labels, task.monitor)?;
    let members = Members::of(&start, variance);
    let tuned = tune(&FusionProblem { sample, start, members, costs, task }, task.options.solver)?;

    let residuals = tuned.partition.residuals(sample, &sample.response);
    let variance = (dot(&residuals, &residuals) / rows.len() as f64).max(sample.least_variance);
    let component = |(coefficients, size): (&Vec<f64>, usize)| {
        let mut own = Component { share: size as f64 / rows.len() as f64, variance, ..Component::default() };
        own.set_coefficients(coefficients, unsorted);
        own
    };
    let components = tuned.partition.coefficients.iter().zip(tuned.partition.sizes()).map(component).collect();
    (fit.labels, fit.tunings) = (vec![0; rows.len()], vec![tuned.tuning]);
    rows.iter().zip(&tuned.partition.labels).for_each(|(&row, &label)| fit.labels[row] = label);
    Ok(Mixture { components, tails: Tails::Normal, separate_variances: false, objective: 0.0 })
}

/// Gives every row, outliers too, its most probable subgroup unless it has a label, and that subgroup's probability.
fn classify(mixture: &Mixture, fit: &mut GroupFit) {
    let (components, rows) = (&mixture.components, fit.set_aside.len());
    let heights: Vec<f64> = components.iter().map(|own| -0.5 * own.variance.ln()).collect();
    let log_joint = |k: usize, row: usize| {
        let own = &components[k];
        own.share_of(row).ln() + heights[k] - 0.5 * mixture.tails.deviance(own.residuals[row].powi(2) / own.variance)
    };
    let joint: Vec<f64> = (0..rows).flat_map(|row| (0..components.len()).map(move |k| log_joint(k, row))).collect();
    let joint: Vec<&[f64]> = joint.chunks(components.len()).collect();
    let probability =
        |row: usize, k: usize| joint[row].iter().map(|log| (log - joint[row][k]).exp()).sum::<f64>().recip();
    if fit.labels.is_empty() {
        fit.labels = joint.iter().map(|logs| position_of_largest(logs.iter().copied())).collect();
    }
    // Subgroups that were forced apart may overlap entirely. One without rows takes the row that suits it best.
    let mut sizes = vec![0; components.len()];
    fit.labels.iter().for_each(|&label| sizes[label] += 1);
    for k in 0..components.len() {
        let spare = (0..rows).filter(|&row| sizes[k] == 0 && sizes[fit.labels[row]] > 1);
        for row in leading(spare.map(|row| (row, probability(row, k))), 1) {
            sizes[std::mem::replace(&mut fit.labels[row], k)] -= 1;
            sizes[k] = 1;
        }
    }
    fit.probabilities = fit.labels.iter().enumerate().map(|(row, &k)| probability(row, k)).collect();
}
