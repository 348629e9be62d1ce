//! The fit of one known group: a start, the fusion objective, and the result in the user's units.

use super::fusion::Partition;
use super::guards::{populated_labels, subgroup_flags};
use super::mixture::{Component, Mixture};
use super::noise::Tails;
use super::prior::flat_costs;
use super::ridge_start::{lasso_start, ridge_labels};
use super::rivals::Rival;
use super::sample::{Sample, Units, position_of_largest};
use super::search::{Choice, Trial, choose};
use super::settings::PAPER_PARTS;
use super::tuning::{FusionProblem, Tuned, tune};
use super::{Options, Start};
use crate::error::Result;
use crate::runtime::Monitor;

#[derive(Clone, Debug)]
pub struct Subgroup {
    /// Its rough group's position in [`GroupFit::tunings`].
    pub group: usize,
    pub coefficients: Vec<f64>,
    /// Its share of the known group's rows, before outliers are set aside.
    pub share: f64,
    /// The scale of its errors.
    pub scale: f64,
}

/// What was chosen for one rough group. The penalties are in units of the response.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "python", derive(pyo3::IntoPyObject))]
pub struct Tuning {
    pub sparsity: f64,
    pub fusion: f64,
    pub prior_weight: f64,
    pub converged: bool,
}

#[derive(Clone, Debug, Default)]
pub struct GroupFit {
    pub subgroups: Vec<Subgroup>,
    /// One entry, or one for each rough group that was found.
    pub tunings: Vec<Tuning>,
    /// Each row's subgroup, and its probability.
    pub labels: Vec<usize>,
    pub probabilities: Vec<f64>,
    /// The rows that were left out of the estimates, as outliers or because they did not fuse.
    pub set_aside: Vec<bool>,
    pub heavy_tails: bool,
    pub trials: Vec<Trial>,
    /// The best one-group explanation, if a mixture got far enough to meet it.
    pub rival: Option<Rival>,
}

pub struct Group<'a> {
    pub sample: Sample,
    pub units: Units,
    pub in_prior: Option<&'a [bool]>,
    pub all_rows: usize,
    pub options: &'a Options,
    pub monitor: &'a Monitor,
}

impl Group<'_> {
    pub fn fit(&self) -> Result<GroupFit> {
        let rows = self.sample.rows();
        let mut fit = GroupFit { labels: vec![0; rows], set_aside: vec![true; rows], ..GroupFit::default() };
        match self.options.start {
            Start::Mixture => self.fit_from_mixture(&mut fit)?,
            Start::Paper => self.fit_from_ridge(&mut fit)?,
        }
        self.classify(&mut fit);
        for subgroup in &mut fit.subgroups {
            subgroup.coefficients = self.units.restore(&subgroup.coefficients);
            subgroup.scale *= self.units.response_scale;
        }
        Ok(fit)
    }

    /// Labels the rows by Bayes' rule under the final estimates.
    fn classify(&self, fit: &mut GroupFit) {
        let component = |own: &Subgroup| Component {
            terms: own.coefficients.iter().copied().enumerate().filter(|term| term.1 != 0.0).collect(),
            share: own.share,
            variance: own.scale.powi(2),
            ..Component::default()
        };
        let components = fit.subgroups.iter().map(component).collect();
        let tails = if fit.heavy_tails { Tails::Heavy } else { Tails::Normal };
        let mixture = Mixture { components, tails, separate_variances: true, objective: 0.0 }.applied_to(&self.sample);
        let likeliest = mixture.labels();
        // The paper defines subgroups by fusion alone, and subgroups that were forced apart may overlap entirely.
        let by_fusion = self.options.start == Start::Paper || (0..fit.subgroups.len()).any(|k| !likeliest.contains(&k));
        for (row, label) in fit.labels.iter_mut().enumerate() {
            *label = if by_fusion && !fit.set_aside[row] { *label } else { likeliest[row] };
            fit.probabilities.push(mixture.components[*label].posterior[row]);
        }
    }

    fn fit_from_mixture(&self, fit: &mut GroupFit) -> Result<()> {
        let Choice { mixture, costs, trials, rival } = choose(&self.sample, self.in_prior, self.options, self.monitor)?;
        (fit.heavy_tails, fit.trials, fit.rival) = (mixture.tails == Tails::Heavy, trials, rival);
        let mut members = vec![Vec::new(); mixture.components.len()];
        let asked_for = self.options.subgroups.is_some();
        let labels = if asked_for { populated_labels(&mixture) } else { mixture.labels() };
        labels.into_iter().enumerate().for_each(|(row, k)| members[k].push(row));
        let flags = subgroup_flags(&mixture);
        let largest = position_of_largest(members.iter().map(|rows| rows.len() as f64));
        let is_subgroup = |k: usize| !members[k].is_empty() && (flags[k] || asked_for || k == largest);
        for group in 0..mixture.groups() {
            let kept = (0..members.len()).filter(|&k| is_subgroup(k) && mixture.components[k].group == group);
            let kept: Vec<(usize, &[usize])> = kept.map(|k| (k, &members[k][..])).collect();
            if !kept.is_empty() {
                self.fuse_components(&mixture, &kept, &costs, fit)?;
            }
        }
        Ok(())
    }

    /// Solves the objective for one rough group's components, each given with its rows.
    fn fuse_components(
        &self,
        mixture: &Mixture,
        kept: &[(usize, &[usize])],
        costs: &[f64],
        fit: &mut GroupFit,
    ) -> Result<()> {
        let components: Vec<_> = kept.iter().map(|&(k, _)| &mixture.components[k]).collect();
        let rows: Vec<usize> = kept.iter().flat_map(|(_, rows)| *rows).copied().collect();
        let labels: Vec<usize> =
            kept.iter().enumerate().flat_map(|(k, (_, rows))| rows.iter().map(move |_| k)).collect();
        let root_weight = |(&row, &k): (&usize, &usize)| {
            mixture.tails.weight(components[k].residuals[row].powi(2) / components[k].variance).sqrt()
        };
        let sample = self.sample.select(&rows).scaled(&rows.iter().zip(&labels).map(root_weight).collect::<Vec<_>>());
        let variances = labels.iter().map(|&k| components[k].variance).collect();
        let coefficients = components.iter().map(|component| component.dense_coefficients(sample.width())).collect();
        let problem = self.problem(sample, Partition { labels, coefficients }, variances, costs);
        let tuned = tune(&problem, self.options, self.monitor)?;

        // A component lives on as the cluster that holds most of its rows. Only ADMM leaves rows outside it.
        let Partition { labels: clusters, coefficients } = &tuned.solution.partition;
        for (k, component) in components.iter().enumerate() {
            let own = || (0..rows.len()).filter(|&i| problem.start.labels[i] == k);
            let mut counts = vec![0.0; coefficients.len()];
            own().for_each(|i| counts[clusters[i]] += 1.0);
            let cluster = position_of_largest(counts);
            let members = own().filter(|&i| clusters[i] == cluster).map(|i| rows[i]);
            self.add_subgroup(fit, members, &coefficients[cluster], component.share, component.variance);
        }
        self.add_tuning(fit, &tuned);
        Ok(())
    }

    fn fit_from_ridge(&self, fit: &mut GroupFit) -> Result<()> {
        let count = self.options.subgroups.unwrap_or(PAPER_PARTS);
        let mut labels = ridge_labels(&self.sample, count);
        let mut rows: Vec<usize> = (0..labels.len()).collect();
        rows.sort_by_key(|&row| labels[row]);
        labels.sort_unstable();
        let (sample, costs) = (self.sample.select(&rows), flat_costs(&self.sample));
        let (start, variance) = lasso_start(&sample, labels, self.monitor)?;
        let problem = self.problem(sample, start, vec![variance; rows.len()], &costs);
        let tuned = tune(&problem, self.options, self.monitor)?;

        let partition = &tuned.solution.partition;
        let residuals = partition.residuals(&problem.sample, &problem.sample.response);
        let variance = residuals.iter().map(|r| r * r / rows.len() as f64).sum::<f64>().max(self.sample.least_variance);
        for (k, (coefficients, size)) in partition.coefficients.iter().zip(partition.sizes()).enumerate() {
            let members = rows.iter().zip(&partition.labels).filter(|&(_, &label)| label == k).map(|(&row, _)| row);
            self.add_subgroup(fit, members, coefficients, size as f64 / rows.len() as f64, variance);
        }
        self.add_tuning(fit, &tuned);
        Ok(())
    }

    fn problem<'p>(
        &'p self,
        sample: Sample,
        start: Partition,
        variances: Vec<f64>,
        costs: &'p [f64],
    ) -> FusionProblem<'p> {
        FusionProblem { sample, start, variances, costs, in_prior: self.in_prior, all_rows: self.all_rows }
    }

    fn add_subgroup(
        &self,
        fit: &mut GroupFit,
        members: impl Iterator<Item = usize>,
        coefficients: &[f64],
        share: f64,
        variance: f64,
    ) {
        members.for_each(|row| (fit.labels[row], fit.set_aside[row]) = (fit.subgroups.len(), false));
        let (coefficients, scale) = (coefficients.to_vec(), variance.sqrt());
        fit.subgroups.push(Subgroup { group: fit.tunings.len(), coefficients, share, scale });
    }

    fn add_tuning(&self, fit: &mut GroupFit, tuned: &Tuned) {
        let [sparsity, fusion] = [tuned.sparsity, tuned.fusion].map(|level| level * self.units.response_scale);
        let (prior_weight, converged) = (tuned.prior_weight, tuned.solution.converged);
        fit.tunings.push(Tuning { sparsity, fusion, prior_weight, converged });
    }
}
