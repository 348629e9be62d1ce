//! First guesses at a mixture. The start decides the answer, so there are several kinds.

use faer::Mat;
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_distr::StandardNormal;

use super::mixture::{Component, Context, Mixture};
use super::sample::{Sample, leading, position_of_largest, quantile_labels};
use super::settings::{
    CLUSTERING_ROUNDS, CLUSTERINGS, RANDOM_COLUMNS, SCREENED_COLUMNS, SHORTLIST, SLOPE_DAMPING, SOFT_CLUSTERS,
    SOFT_CUT, START_REACH, STRAYS,
};
use crate::error::Result;
use crate::numeric::gram::weighted_products;
use crate::numeric::linalg::symmetric_eigen;
use crate::numeric::random::Generator;
use crate::numeric::simd::{dot, sum, sum_over, vectorized};

/// Makes starts for one sample.
pub struct Starts<'a> {
    pub context: Context<'a>,
    /// Whether components may have rough coefficients of their own.
    pub own_rough: bool,
    pub generator: Generator,
}

impl Starts<'_> {
    /// Cuts of a one-component fit into `count` equal parts, `random` of them along random directions.
    pub fn fresh(&mut self, single: &Mixture, count: usize, random: usize) -> Result<Vec<Mixture>> {
        let (sample, parent) = (self.context.sample, &single.components[0]);
        let shortlist = self.shortlist(parent);
        let mut scores = self.telling_scores(parent, &shortlist)?;
        for start in 0..random {
            let columns: Vec<usize> = shortlist.sample(&mut self.generator, RANDOM_COLUMNS).copied().collect();
            let direction = sample.combine(columns.into_iter().map(|j| (j, self.generator.sample(StandardNormal))));
            // Lines that cross, or parallel ones that are tilted against the pooled trend.
            let tilt = self.generator.sample::<f64, _>(StandardNormal)
                * (parent.variance * sample.rows() as f64 / (dot(&direction, &direction) + f64::MIN_POSITIVE)).sqrt();
            let tilted = || parent.residuals.iter().zip(&direction).map(|(r, h)| r + tilt * h).collect();
            scores.push(if start % 2 == 0 { own_slopes(&parent.residuals, &direction) } else { tilted() });
        }
        scores.push((0..sample.rows()).map(|_| self.generator.random()).collect());
        let labellings: Vec<_> = scores.iter().map(|scores| quantile_labels(scores, count)).collect();
        let mut coordinates = sample.columns(parent.slopes(sample).iter().map(|&(j, _)| j));
        let response: Vec<f64> = sample.response.iter().map(|value| value.clamp(-START_REACH, START_REACH)).collect();
        coordinates.push(&response);
        let clusterings: Vec<_> = (0..CLUSTERINGS).map(|_| k_means(&coordinates, count, &mut self.generator)).collect();
        let softened = labellings
            .iter()
            .map(|labels| (labels, SOFT_CUT))
            .chain(clusterings.iter().map(|labels| (labels, SOFT_CLUSTERS)));
        let starts =
            softened.map(|(labels, softness)| seeded(sample, single, vec![parent.clone(); count], labels, softness));
        Ok(if self.own_rough { starts.map(with_own_groups).collect() } else { starts.collect() })
    }

    /// `previous` with one more component: half of an old one, or the rows that fit worst.
    pub fn grown(&self, previous: &Mixture) -> Result<Vec<Mixture>> {
        let (labels, new) = (previous.labels(), previous.components.len());
        let with_new = |parent: &Component, members: Vec<usize>, softness: f64| {
            let mut labels = labels.clone();
            members.into_iter().for_each(|row| labels[row] = new);
            let components = previous.components.iter().chain([parent]).cloned().collect();
            seeded(self.context.sample, previous, components, &labels, softness)
        };
        let mut starts = Vec::new();
        // The halves of a single component are among the fresh starts.
        for (k, parent) in previous.components.iter().enumerate().filter(|_| new > 1) {
            for scores in self.telling_scores(parent, &self.shortlist(parent))? {
                let upper = (0..labels.len()).filter(|&row| labels[row] == k && scores[row] > 0.0);
                starts.push(with_new(parent, upper.collect(), SOFT_CLUSTERS));
            }
        }
        let largest = &previous.components[position_of_largest(previous.components.iter().map(|c| c.share))];
        // The rows that fit worst on both sides, above and below each seed a small and a larger component.
        let residuals = labels.iter().enumerate().map(|(row, &k)| previous.components[k].residuals[row]);
        for (side, share) in
            [None, Some(1.0), Some(-1.0)].into_iter().flat_map(|side| STRAYS.map(|share| (side, share)))
        {
            let misfits = residuals.clone().map(|residual| side.map_or(residual.abs(), |sign| sign * residual));
            starts.push(with_new(
                largest,
                leading(misfits.enumerate(), (share * labels.len() as f64).ceil() as usize),
                0.0,
            ));
        }
        // The new component may be a rough group of its own, or a subgroup of its parent's.
        let apart: Vec<_> = starts.iter().filter(|_| self.own_rough).cloned().map(with_own_groups).collect();
        Ok([starts, apart].concat())
    }

    /// If the columns are many: costs that shut out all but those in use in `fits`, and those that best predict the
    /// residuals of the last one or their size.
    pub fn screened_costs<'m>(&self, fits: impl Iterator<Item = &'m Mixture> + Clone) -> Option<Vec<f64>> {
        let Context { sample, costs, .. } = self.context;
        (sample.sparse().len() > 2 * SCREENED_COLUMNS).then_some(())?;
        let mut open: Vec<usize> =
            fits.clone().flat_map(|fit| &fit.components).flat_map(|own| &own.terms).map(|term| term.0).collect();
        for parent in &fits.last()?.components {
            let gradient: Vec<f64> = parent.weights.iter().zip(&parent.residuals).map(|(w, r)| w * r).collect();
            let criterion = |j: usize| (j, dot(sample.column(j), &gradient).powi(2) / costs[j]);
            open.extend(leading(sample.sparse().map(criterion), SCREENED_COLUMNS));
            open.extend(self.spreading(parent, SCREENED_COLUMNS));
        }
        let mut screened = vec![f64::INFINITY; costs.len()];
        open.into_iter().for_each(|j| screened[j] = costs[j]);
        Some(screened)
    }

    /// The `count` columns whose size best predicts the size of the residuals.
    fn spreading(&self, parent: &Component, count: usize) -> Vec<usize> {
        let (Context { sample, costs, .. }, excess) = (self.context, excess_squares(parent));
        let criterion = |j: usize| {
            let column = &sample.column(j)[..excess.len()];
            let evidence = vectorized(
                #[inline(always)]
                || sum_over(excess.len(), |i| column[i] * column[i] * excess[i]),
            );
            (j, evidence / costs[j])
        };
        leading(sample.sparse().map(criterion), count)
    }

    /// The columns along which to cut a component.
    fn shortlist(&self, parent: &Component) -> Vec<usize> {
        let mut columns = self.spreading(parent, SHORTLIST);
        columns.extend(self.own_terms(parent).map(|(j, _)| j));
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// The terms, other than the intercept, that may differ between components.
    fn own_terms<'c>(&self, parent: &'c Component) -> impl Iterator<Item = (usize, f64)> + 'c {
        let rough = if self.own_rough { self.context.sample.rough } else { 0 };
        parent.terms[..rough].iter().chain(parent.slopes(self.context.sample)).copied()
    }

    /// Scores that order the rows by intercept, by the strength of the fitted effects, and by their slope along the
    /// direction in which the residuals spread most.
    fn telling_scores(&self, parent: &Component, shortlist: &[usize]) -> Result<Vec<Vec<f64>>> {
        let sample = self.context.sample;
        let directions = [sample.combine(self.own_terms(parent)), widest_direction(sample, parent, shortlist)?];
        let slopes = directions.iter().filter(|h| dot(h, h) > 0.0).map(|h| own_slopes(&parent.residuals, h));
        Ok(slopes.chain([parent.residuals.clone()]).collect())
    }
}

/// A mixture whose rows have these labels, apart from the share `softness` that is spread over all components.
fn seeded(sample: &Sample, like: &Mixture, mut components: Vec<Component>, labels: &[usize], softness: f64) -> Mixture {
    let (spread, variance) = (softness / components.len() as f64, components[0].variance);
    for (k, component) in components.iter_mut().enumerate() {
        let posterior = labels.iter().map(|&label| spread + f64::from(label == k) * (1.0 - softness)).collect();
        component.start_from(posterior, sample);
        component.variance = variance;
    }
    Mixture { components, separate_variances: false, ..*like }
}

fn with_own_groups(mut mixture: Mixture) -> Mixture {
    mixture.components.iter_mut().enumerate().for_each(|(k, component)| component.group = k);
    mixture
}

/// How far each member's squared residual exceeds the mean.
fn excess_squares(parent: &Component) -> Vec<f64> {
    let squares: Vec<f64> = parent.residuals.iter().zip(&parent.weights).map(|(r, w)| w * r * r).collect();
    let mean = sum(&squares) / parent.size().max(1.0);
    squares.iter().zip(&parent.posterior).map(|(square, posterior)| square - posterior * mean).collect()
}

/// The rows' positions along the top eigenvector of Σ(r² − mean r²)zzᵀ.
fn widest_direction(sample: &Sample, parent: &Component, shortlist: &[usize]) -> Result<Vec<f64>> {
    if shortlist.is_empty() {
        return Ok(Vec::new());
    }
    let mut moments = Mat::zeros(shortlist.len(), shortlist.len());
    weighted_products(&sample.columns(shortlist.iter().copied()), &excess_squares(parent), |a, b, product| {
        moments[(a, b)] = product;
    });
    let (_, vectors) = symmetric_eigen(moments.as_ref())?;
    Ok(sample.combine(shortlist.iter().copied().zip(vectors.col(shortlist.len() - 1).iter().copied())))
}

/// Each row's own slope of its residual on `direction`, damped where the direction is near zero.
fn own_slopes(residuals: &[f64], direction: &[f64]) -> Vec<f64> {
    let damping = SLOPE_DAMPING * dot(direction, direction) / direction.len() as f64 + f64::MIN_POSITIVE;
    residuals.iter().zip(direction).map(|(r, h)| r * h / (h * h + damping)).collect()
}

/// A few rounds of Lloyd's algorithm from random rows.
fn k_means(columns: &[&[f64]], count: usize, generator: &mut Generator) -> Vec<usize> {
    let rows = columns[0].len();
    let seeds = rand::seq::index::sample(generator, rows, count);
    let mut centres: Vec<Vec<f64>> = seeds.iter().map(|row| columns.iter().map(|c| c[row]).collect()).collect();
    let mut labels = vec![0; rows];
    for _ in 0..CLUSTERING_ROUNDS {
        let mut sums = vec![(0.0, vec![0.0; columns.len()]); count];
        for (row, label) in labels.iter_mut().enumerate() {
            let nearness =
                |centre: &Vec<f64>| -columns.iter().zip(centre).map(|(c, x)| (c[row] - x).powi(2)).sum::<f64>();
            *label = position_of_largest(centres.iter().map(nearness));
            sums[*label].0 += 1.0;
            sums[*label].1.iter_mut().zip(columns).for_each(|(sum, column)| *sum += column[row]);
        }
        for (centre, (size, sums)) in centres.iter_mut().zip(sums).filter(|(_, (size, _))| *size > 0.0) {
            *centre = sums.iter().map(|sum| sum / size).collect();
        }
    }
    labels
}
