//! How much of each pattern of `artefacts` a tissue has. Most pairs are independent, so a robust regression tells.
//!
//! Each cell type adds amounts of its own to the tissue's spillover, since large or fragile cells give more than others.

use faer::{Col, Mat, MatMut};

use super::artefacts::{Loadings, Pattern, Term, donations, lost_depth_variance};
use super::field::Field;
use super::products::{Products, pooled};
use super::selection::{all_pairs, pair_index};
use super::settings::{
    AMOUNT_PRIORS, ARTEFACT_ERROR, AmountPrior, BIWEIGHT, CAUCHY, DONOR_PRIOR, LARGEST_PROGRAMME,
    LEAST_INFORMATIVE_PAIRS, MOST_DONORS, ROBUST_STEPS, TELLING_GENES,
};
use crate::error::Result;
use crate::numeric::linalg::{Cholesky, column, column_mut, product};
use crate::numeric::simd::dot;
use crate::numeric::stats::effective_count;
use crate::runtime::Monitor;

/// Places among the amounts. Spillover has three, which are followed by each donor's three.
const DEPTH: usize = 0;
const WRONG_DEPTH: usize = 1;
const BACKGROUND: usize = 2;
const LEFTOVER: usize = 3;
const SPILLOVER: usize = 4;
const SHARED: usize = AMOUNT_PRIORS.len();
const EACH_DONOR: usize = SHARED - SPILLOVER;

pub struct Amounts {
    values: Vec<f64>,
    /// The cell types that have amounts of their own.
    donors: Vec<usize>,
    /// Whether spillover shows in enough pairs to be told from a few true ones. If not, none is subtracted.
    pub has_spillover: bool,
}

impl Amounts {
    /// From the pooled `products` of all pairs.
    pub fn fit(fields: &mut [Field], profiles: &[Mat<f64>], products: &[Products], monitor: &Monitor) -> Result<Self> {
        let (genes, donors) = (fields[0].genes, commonest_donors(fields, profiles[0].ncols()));
        let mut amounts = Self { values: vec![0.0; SHARED + EACH_DONOR * donors.len()], donors, has_spillover: false };
        let telling = telling_genes(fields, profiles, monitor)?;
        let (count, area) = (amounts.values.len(), telling.len().pow(2));
        let sums = pooled(fields, count * area, |field, sums: &mut [f32]| {
            let loadings = Loadings::new(field, profiles).of_genes(&telling);
            for (place, sums) in sums.chunks_exact_mut(area).enumerate() {
                let sums = MatMut::from_column_major_slice_mut(sums, telling.len(), telling.len());
                loadings.add_to(sums, |term| amounts.own_place(term).unwrap_or(shared_place(term)) == place);
            }
            monitor.check()
        })?;

        let with_products = |[a, b]: [usize; 2]| ([a, b], products[pair_index(genes, telling[a], telling[b])]);
        let (pairs, products): (Vec<_>, Vec<_>) =
            all_pairs(telling.len()).map(with_products).filter(|(_, sums)| sums.sampling_variance() > 0.0).unzip();
        let mut patterns = Mat::from_fn(pairs.len(), count, |pair, place| {
            let ([a, b], sums) = (pairs[pair], &sums[place * area..]);
            0.5 * f64::from(sums[a * telling.len() + b] + sums[b * telling.len() + a])
        });
        for place in SHARED..count {
            let (own, mut shared) = (patterns.col(place).to_owned(), patterns.col_mut(shared_by(place)));
            shared += own;
        }
        // No pattern is exact, which bounds what the most precise pair can say, even of spillover that seems absent.
        let variance = |(pair, sums): (usize, &Products)| {
            let usual = |place: usize| (ARTEFACT_ERROR * AMOUNT_PRIORS[place].sd * patterns[(pair, place)]).powi(2);
            sums.sampling_variance() + (BACKGROUND..SHARED).map(usual).sum::<f64>()
        };
        let variances: Vec<f64> = products.iter().enumerate().map(variance).collect();
        let shows = |place: usize| {
            let information = patterns.col(place).iter().zip(&variances).map(|(x, variance)| x * x / variance);
            effective_count(information) >= LEAST_INFORMATIVE_PAIRS
        };
        amounts.has_spillover = shows(SPILLOVER);
        let prior = |place: usize| match place {
            DEPTH => Some(AMOUNT_PRIORS[DEPTH]),
            WRONG_DEPTH => Some(wrong_depth_prior(fields)),
            BACKGROUND | LEFTOVER => shows(place).then_some(AMOUNT_PRIORS[place]),
            SPILLOVER..SHARED => amounts.has_spillover.then_some(AMOUNT_PRIORS[place]),
            _ => (amounts.has_spillover && shows(place + SPILLOVER - shared_by(place))).then_some(DONOR_PRIOR),
        };
        let (places, priors): (Vec<_>, Vec<_>) = (0..count).filter_map(|place| Some((place, prior(place)?))).unzip();
        let patterns = Mat::from_fn(pairs.len(), places.len(), |pair, column| patterns[(pair, places[column])]);
        for (place, value) in places.into_iter().zip(regress(&patterns, &products, &variances, &priors, monitor)?) {
            amounts.values[place] = value;
        }
        Ok(amounts)
    }

    pub fn wrong_depth(&self) -> f64 {
        self.values[WRONG_DEPTH]
    }

    pub fn of(&self, term: &Term) -> f64 {
        self.values[shared_place(term)] + self.own_place(term).map_or(0.0, |place| self.values[place])
    }

    fn own_place(&self, term: &Term) -> Option<usize> {
        let donor = self.donors.iter().position(|&kind| Some(kind) == term.donor)?;
        Some(shared_place(term) + EACH_DONOR * (1 + donor))
    }
}

fn shared_place(term: &Term) -> usize {
    match term.pattern {
        // These two nearly cancel, so they share an amount.
        Pattern::UnmeasuredDepth | Pattern::OwnNoise => DEPTH,
        Pattern::WrongDepth => WRONG_DEPTH,
        Pattern::Background => BACKGROUND,
        Pattern::Leftover => LEFTOVER,
        Pattern::Spillover => SPILLOVER,
        Pattern::LargeSpillover => SPILLOVER + 1,
        Pattern::MeanSpillover => SPILLOVER + 2,
    }
}

/// The tissue's amount to which a donor's adds.
fn shared_by(place: usize) -> usize {
    SPILLOVER + (place - SHARED) % EACH_DONOR
}

fn commonest_donors(fields: &[Field], types: usize) -> Vec<usize> {
    let mut recipients = vec![0.0; types];
    fields.iter().flat_map(donations).for_each(|(kind, cells)| recipients[kind] += cells);
    let mut donors: Vec<usize> = (0..types).filter(|&kind| recipients[kind] > 0.0).collect();
    donors.sort_by(|&a, &b| recipients[b].total_cmp(&recipients[a]));
    donors.truncate(MOST_DONORS);
    donors
}

/// The genes of whose variance the patterns would make up most, at usual amounts.
fn telling_genes(fields: &mut [Field], profiles: &[Mat<f64>], monitor: &Monitor) -> Result<Vec<usize>> {
    let mut genes: Vec<usize> = (0..fields[0].genes).collect();
    if genes.len() > TELLING_GENES {
        let sizes = pooled(fields, genes.len(), |field, sizes: &mut [f64]| {
            let Loadings { terms, left, right, .. } = Loadings::new(field, profiles);
            for (term, (left, right)) in terms.iter().zip(left.chunks(sizes.len()).zip(right.chunks(sizes.len()))) {
                let (usual, parts) = (AMOUNT_PRIORS[shared_place(term)].sd, left.iter().zip(right));
                sizes
                    .iter_mut()
                    .zip(parts)
                    .for_each(|(size, (left, right))| *size += usual * f64::from(left * right).abs());
            }
            monitor.check()
        })?;
        genes.sort_by(|&a, &b| sizes[b].total_cmp(&sizes[a]));
        genes.truncate(TELLING_GENES);
    }
    Ok(genes)
}

/// Few genes may all belong to one programme, which looks like a wrong depth. So they get no more than about what
/// their slope on the total shows.
fn wrong_depth_prior(fields: &[Field]) -> AmountPrior {
    let prior = AMOUNT_PRIORS[WRONG_DEPTH];
    let most = if fields[0].genes > LARGEST_PROGRAMME { prior.most } else { 2.0 * lost_depth_variance(fields) };
    AmountPrior { most: most.min(prior.most), ..prior }
}

/// The weight of a residual: Cauchy's in the early steps, which see far, and then Tukey's, which ignores true pairs.
pub fn robust_weight(step: usize, residual: f64, variance: f64) -> f64 {
    if variance <= 0.0 {
        return 0.0;
    }
    let squared = residual * residual / variance;
    if 2 * step < ROBUST_STEPS {
        1.0 / (1.0 + squared / CAUCHY.powi(2)) / variance
    } else {
        (1.0 - squared / BIWEIGHT.powi(2)).max(0.0).powi(2) / variance
    }
}

/// The robust regression of the pairs' sums of products on their `patterns`.
fn regress(
    patterns: &Mat<f64>,
    products: &[Products],
    variances: &[f64],
    priors: &[AmountPrior],
    monitor: &Monitor,
) -> Result<Vec<f64>> {
    let mut amounts: Vec<f64> = priors.iter().map(|prior| prior.mean).collect();
    let observed = Col::from_fn(products.len(), |pair| f64::from(products[pair].cross));
    for step in 0..ROBUST_STEPS {
        monitor.check()?;
        let fitted = product(patterns.as_ref(), column(&amounts));
        let weight = |(pair, (&fitted, variance)): (usize, (&f64, &f64))| {
            robust_weight(step, observed[pair] - fitted, variance + (ARTEFACT_ERROR * fitted).powi(2))
        };
        let weights: Vec<f64> = fitted.col_as_slice(0).iter().zip(variances).enumerate().map(weight).collect();
        let weighted = Mat::from_fn(weights.len(), priors.len(), |pair, place| weights[pair] * patterns[(pair, place)]);
        let right = product(weighted.transpose(), observed.as_mat());
        amounts = within_bounds(&product(weighted.transpose(), patterns.as_ref()), right.col_as_slice(0), priors)?;
    }
    Ok(amounts)
}

/// Solves the normal equations under the priors. An amount that passes a bound is held there, and the rest solved again.
fn within_bounds(normal: &Mat<f64>, right: &[f64], priors: &[AmountPrior]) -> Result<Vec<f64>> {
    let (mut amounts, mut free) = (vec![0.0; priors.len()], (0..priors.len()).collect::<Vec<_>>());
    while !free.is_empty() {
        free.iter().for_each(|&j| amounts[j] = 0.0);
        let precision = |j: usize| priors[j].sd.powi(-2);
        let entry = |j: usize, k: usize| normal[(j, k)] + if j == k { precision(j) } else { 0.0 };
        let rest = |&j: &usize| right[j] + precision(j) * priors[j].mean - dot(normal.col_as_slice(j), &amounts);
        let mut solution: Vec<f64> = free.iter().map(rest).collect();
        Cholesky::new(Mat::from_fn(free.len(), free.len(), |j, k| entry(free[j], free[k])).as_ref())?
            .solve(column_mut(&mut solution));
        free.iter().zip(&solution).for_each(|(&j, value)| amounts[j] = value.clamp(priors[j].least, priors[j].most));
        let Some(held) = free.iter().zip(&solution).position(|(&j, &value)| amounts[j] != value) else { break };
        free.remove(held);
    }
    Ok(amounts)
}
