//! The fit of one known group: a start, the final estimates, and all in the user's units.

use super::choice::{Choice, choose};
use super::collapsed::Members;
use super::intervals::standard_errors;
use super::means::{Offset, offsets, shift};
use super::mixture::{Component, Mixture};
use super::noise::Tails;
use super::prior::flat_costs;
use super::refit::refit;
use super::ridge_start::{lasso_start, ridge_labels};
use super::sample::{Sample, Units};
use super::settings::PAPER_PARTS;
use super::split::{Trial, margin};
use super::tuning::{FusionProblem, Tuning, tune};
use super::{Start, Task};
use crate::error::Result;
use crate::numeric::simd::dot;

#[derive(Clone, Debug)]
pub struct Subgroup {
    /// Its rough group's position in [`GroupFit::tunings`].
    pub group: usize,
    /// Its intercept is that of the mean, which lies `offset` above the centre of the errors.
    pub coefficients: Vec<f64>,
    pub offset: f64,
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
    /// Each row's subgroup, if fusion has decided it.
    pub labels: Vec<usize>,
    /// For each column, the least and the largest value that is not wild.
    pub bounds: Vec<[f64; 2]>,
    /// The rows that had next to no part in the estimates.
    pub set_aside: Vec<bool>,
    pub heavy_tails: bool,
    pub trials: Vec<Trial>,
    /// The number of rows that the trials saw, and what a gain had to exceed.
    pub tested_rows: usize,
    pub margin: f64,
}

pub fn fit(mut sample: Sample, units: &Units, task: Task) -> Result<GroupFit> {
    let mut fit =
        GroupFit { set_aside: vec![false; sample.rows()], bounds: units.bounds.clone(), ..GroupFit::default() };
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
    let count = mixture.components.len();
    let (offsets, errors) = match task.options.start {
        // It takes the labels as known, and fits by least squares.
        Start::Paper => (vec![Offset::default(); count], vec![vec![f64::NAN; sample.width()]; count]),
        Start::Mixture => {
            let offsets = offsets(&mixture, &sample);
            let errors = standard_errors(&mixture, &offsets, &sample, units, task.monitor)?;
            (offsets, errors)
        }
    };
    shift(&mut mixture, &offsets, &sample);
    let subgroup = |((own, offset), standard_errors): ((&Component, Offset), Vec<f64>)| Subgroup {
        group: own.group,
        coefficients: units.restore_fit(&own.terms),
        offset: offset.value * units.response_scale,
        standard_errors,
        gate: units.restore(&own.gate),
        share: own.share,
        scale: own.variance.sqrt() * units.response_scale,
    };
    fit.subgroups = mixture.components.iter().zip(offsets).zip(errors).map(subgroup).collect();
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
