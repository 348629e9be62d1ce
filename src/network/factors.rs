//! The artefact of each pair: the patterns in the tissue's `amounts`, of which each gene has more or less.

use faer::{Mat, MatMut};

use super::amounts::{Amounts, robust_weight};
use super::artefacts::{Loadings, Pattern, Term};
use super::field::Field;
use super::products::{Products, pooled};
use super::selection::{all_pairs, pair_index};
use super::settings::{ARTEFACT_ERROR, LEAST_WRONG_DEPTH, MULTIPLIER_SDS, ROBUST_STEPS, SHORTFALL_ERROR};
use crate::error::Result;
use crate::runtime::Monitor;

/// The groups of patterns for which a gene has a multiplier: its part in the depth, in a wrong depth, and its spillover.
const GROUPS: usize = MULTIPLIER_SDS.len();

const WRONG_DEPTH: usize = 1;

/// `GROUPS` if it is in none.
fn group(term: &Term) -> usize {
    match term.pattern {
        Pattern::OwnNoise => 0,
        Pattern::WrongDepth => WRONG_DEPTH,
        Pattern::Spillover | Pattern::LargeSpillover | Pattern::MeanSpillover => 2,
        Pattern::UnmeasuredDepth | Pattern::Background | Pattern::Leftover => GROUPS,
    }
}

pub struct Factors {
    pub amounts: Amounts,
    /// Each gene's multiplier in each group, and then ones for the patterns that are in none.
    of_gene: [Vec<f32>; GROUPS + 1],
    /// For each pair, the share of its pattern that is subtracted.
    of_pair: Vec<f32>,
}

/// Lowers a positive artefact that a pair clearly falls short of, and returns the share that is left.
///
/// Two markers of one type need not spill together, as when they mark different subtypes. Subtracting the whole pattern
/// would make them oppose each other, and explain their true partners away.
fn yield_to_shortfall(sums: &mut Products) -> f32 {
    let (artefact, excess) = (f64::from(sums.artefact), sums.excess());
    if artefact <= 0.0 || excess >= 0.0 {
        return 1.0;
    }
    let uncertainty = (SHORTFALL_ERROR * artefact).powi(2);
    let share = (1.0 + excess / artefact * uncertainty / (uncertainty + sums.sampling_variance())).max(0.0) as f32;
    sums.artefact *= share;
    share
}

impl Factors {
    /// Fits the pooled `products` of all pairs, and enters each one's artefact there.
    pub fn fit(
        fields: &mut [Field],
        profiles: &[Mat<f64>],
        products: &mut [Products],
        monitor: &Monitor,
    ) -> Result<Self> {
        let (genes, amounts) = (fields[0].genes, Amounts::fit(fields, profiles, products, monitor)?);
        let mut factors = Self { amounts, of_gene: std::array::from_fn(|_| vec![1.0; genes]), of_pair: Vec::new() };
        let sums = pooled(fields, (GROUPS + 1) * genes * genes, |field, sums: &mut [f32]| {
            let loadings = factors.loadings(field, profiles);
            for (number, sums) in sums.chunks_exact_mut(genes * genes).enumerate() {
                loadings.add_to(MatMut::from_column_major_slice_mut(sums, genes, genes), |term| group(term) == number);
            }
            monitor.check()
        })?;
        let mut usual = [1.0; GROUPS + 1];
        usual[WRONG_DEPTH] = (factors.amounts.wrong_depth() / LEAST_WRONG_DEPTH).min(1.0) as f32;
        factors.of_gene = usual.map(|usual| vec![usual; genes]);
        let half = |group: usize, a: usize, b: usize| 0.5 * sums[(group * genes + b) * genes + a];
        for ([a, b], sums) in all_pairs(genes).zip(products.iter_mut()) {
            sums.artefact = (0..=GROUPS).map(|group| usual[group] * (half(group, a, b) + half(group, b, a))).sum();
        }
        let is_present = |&group: &usize| sums[group * genes * genes..][..genes * genes].iter().any(|&sum| sum != 0.0);
        factors.fit_genes(&(0..GROUPS).filter(is_present).collect::<Vec<_>>(), half, products, monitor)?;
        factors.of_pair = products.iter_mut().map(yield_to_shortfall).collect();
        Ok(factors)
    }

    /// Backfitting: one gene's multiplier at a time, from the `half` of each of its pairs' patterns that it scales.
    fn fit_genes(
        &mut self,
        groups: &[usize],
        half: impl Fn(usize, usize, usize) -> f32,
        products: &mut [Products],
        monitor: &Monitor,
    ) -> Result<()> {
        let (genes, usual) = (self.of_gene[0].len(), self.of_gene.clone());
        for (step, a) in (0..ROBUST_STEPS).flat_map(|step| (0..genes).map(move |a| (step, a))) {
            monitor.check()?;
            for &group in groups {
                let entry = |b| (pair_index(genes, a, b), f64::from(half(group, a, b)));
                let row: Vec<(usize, f64)> = (0..genes).filter(|&b| b != a).map(entry).collect();
                let mut curvature = MULTIPLIER_SDS[group].powi(-2);
                let mut slope = curvature * f64::from(usual[group][a] - self.of_gene[group][a]);
                for &(pair, x) in &row {
                    let (sums, error) = (&products[pair], ARTEFACT_ERROR * f64::from(products[pair].artefact));
                    let weight = robust_weight(step, sums.excess(), sums.sampling_variance() + error * error);
                    (slope, curvature) = (slope + weight * x * sums.excess(), curvature + weight * x * x);
                }
                self.of_gene[group][a] += (slope / curvature) as f32;
                row.iter().for_each(|&(pair, x)| products[pair].artefact += (slope / curvature * x) as f32);
            }
        }
        Ok(())
    }

    /// A field's loadings, scaled so that the symmetric part of their sum is its artefact.
    pub fn loadings(&self, field: &Field, profiles: &[Mat<f64>]) -> Loadings {
        let mut loadings = Loadings::new(field, profiles);
        for (left, term) in loadings.left.chunks_exact_mut(field.genes).zip(&loadings.terms) {
            let amount = match term {
                Term { pattern: Pattern::WrongDepth, .. } => self.amounts.of(term).max(LEAST_WRONG_DEPTH),
                Term { donor: Some(_), .. } => self.amounts.of(term) * field.spillover_scale,
                _ => self.amounts.of(term),
            };
            left.iter_mut().zip(&self.of_gene[group(term)]).for_each(|(value, own)| *value *= amount as f32 * own);
        }
        loadings
    }

    /// For each pair, the sum of the `wanted` terms.
    pub fn artefacts(&self, loadings: &Loadings, wanted: impl Fn(&Term) -> bool) -> Vec<f32> {
        let genes = self.of_gene[0].len();
        let mut sums = Mat::<f32>::zeros(genes, genes);
        loadings.add_to(sums.as_mut(), wanted);
        all_pairs(genes).zip(&self.of_pair).map(|([a, b], share)| 0.5 * share * (sums[(a, b)] + sums[(b, a)])).collect()
    }
}
