//! How much of each pattern of `artefacts` a tissue has. Most pairs are independent, so a robust regression tells.

use std::array::from_fn;

use faer::{Mat, MatMut};

use super::artefacts::{Loadings, PATTERNS, Pattern};
use super::field::Field;
use super::products::{Products, pooled};
use super::selection::{all_pairs, pair_index};
use super::settings::{
    ARTEFACT_ERROR, BIWEIGHT, CAUCHY, FACTOR_PRIORS, LEAST_INFORMATIVE_PAIRS, MULTIPLIER_SDS, ROBUST_STEPS,
    SHORTFALL_ERROR,
};
use crate::error::Result;
use crate::runtime::Monitor;

const SPILLOVER: &[Pattern] = &[Pattern::Spillover, Pattern::LargeSpillover, Pattern::MeanSpillover];
/// The patterns of which a type may give more or less than the others, as large cells do.
const DONATED: [Pattern; 2] = [Pattern::Spillover, Pattern::LargeSpillover];
/// The patterns that each gene may have more or less of than the others: its part in the depth, and its spillover.
const GROUPS: [&[Pattern]; 2] = [&[Pattern::OwnNoise], SPILLOVER];

/// Depth's two patterns nearly cancel, so they share a factor. The others have one each.
const FACTORS: usize = 6;
const FACTOR_OF: [usize; PATTERNS] = [0, 0, 1, 2, 3, 4, 5];

pub struct Factors {
    of_tissue: [f64; FACTORS],
    /// For each gene and group, the multiplier less one.
    of_gene: Vec<[f64; 2]>,
    /// For each gene, what the type that it marks adds to the factors of `DONATED`.
    of_donor: Vec<f64>,
    /// For each pair, the share of its pattern that is subtracted.
    of_pair: Vec<f32>,
    /// Whether each factor is known, or shows in enough pairs to be told from a few true ones. The others are zero.
    estimable: [bool; FACTORS],
}

/// The patterns of all fields, added up.
struct Patterns {
    genes: usize,
    sums: Vec<f32>,
}

impl Patterns {
    /// The half of a pair's pattern that gene a's multiplier scales.
    fn half(&self, pattern: usize, a: usize, b: usize) -> f64 {
        0.5 * f64::from(self.sums[(pattern * self.genes + b) * self.genes + a])
    }

    /// What each factor multiplies.
    fn of_pair(&self, [a, b]: [usize; 2]) -> [f64; FACTORS] {
        let mut sums = [0.0; FACTORS];
        (0..PATTERNS)
            .for_each(|pattern| sums[FACTOR_OF[pattern]] += self.half(pattern, a, b) + self.half(pattern, b, a));
        sums
    }
}

fn inner(a: &[f64; FACTORS], b: &[f64; FACTORS]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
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
        let genes = fields[0].genes;
        let sums = pooled(fields, PATTERNS * genes * genes, |field, sums: &mut [f32]| {
            let loadings = Loadings::new(field, profiles);
            for (number, sums) in sums.chunks_exact_mut(genes * genes).enumerate() {
                let sums = MatMut::from_column_major_slice_mut(sums, genes, genes);
                loadings.add_to(sums, |pattern| pattern as usize == number);
            }
            monitor.check()
        })?;
        let mut factors = Self {
            of_tissue: FACTOR_PRIORS.map(|prior| prior.mean),
            of_gene: vec![[0.0; 2]; genes],
            of_donor: vec![0.0; genes],
            of_pair: Vec::new(),
            estimable: [false; FACTORS],
        };
        if sums.iter().any(|&sum| sum != 0.0) {
            let patterns = Patterns { genes, sums };
            let [_, spillover, .., background, leftovers] =
                factors.informative_pairs(&patterns, products).map(|pairs| pairs >= LEAST_INFORMATIVE_PAIRS);
            factors.estimable = [true, spillover, spillover, spillover, background, leftovers];
            factors.fit_tissue(&patterns, products, monitor)?;
            if spillover {
                factors.fit_donors(&patterns, profiles, products, monitor)?;
            }
            factors.fit_genes(&patterns, products, monitor)?;
        }
        factors.of_pair = products.iter_mut().map(yield_to_shortfall).collect();
        Ok(factors)
    }

    /// A pair's variance in the fit. A pattern is never exact, which bounds what the most precise pair can say.
    fn variance(&self, patterns: &[f64; FACTORS], sums: &Products) -> f64 {
        let errors = from_fn(|j| ARTEFACT_ERROR * patterns[j] * self.of_tissue[j].abs().max(FACTOR_PRIORS[j].sd));
        sums.sampling_variance() + inner(&errors, &errors)
    }

    pub fn has_spillover(&self) -> bool {
        self.estimable[FACTOR_OF[Pattern::Spillover as usize]]
    }

    /// For each factor, Kish's effective number of the pairs that say how large it is.
    fn informative_pairs(&self, patterns: &Patterns, products: &[Products]) -> [f64; FACTORS] {
        let mut totals = [(0.0, f64::MIN_POSITIVE); FACTORS];
        for (pair, sums) in all_pairs(patterns.genes).zip(products).filter(|(_, sums)| sums.sampling_variance() > 0.0) {
            let x = patterns.of_pair(pair);
            let variance = self.variance(&x, sums);
            for ((sum, squares), information) in totals.iter_mut().zip(x.map(|x| x * x / variance)) {
                (*sum, *squares) = (*sum + information, *squares + information * information);
            }
        }
        totals.map(|(sum, squares)| sum * sum / squares)
    }

    /// The robust regression over pairs, within the priors' bounds.
    fn fit_tissue(&mut self, patterns: &Patterns, products: &mut [Products], monitor: &Monitor) -> Result<()> {
        /// Enough for coordinate descent on six factors, three of which are much alike.
        const SWEEPS: usize = 5000;
        (0..FACTORS).filter(|&j| !self.estimable[j]).for_each(|j| self.of_tissue[j] = 0.0);
        for step in 0..ROBUST_STEPS {
            monitor.check()?;
            let mut normal: [[f64; FACTORS]; FACTORS] =
                from_fn(|j| from_fn(|k| f64::from(j == k) / FACTOR_PRIORS[j].sd.powi(2)));
            let mut right = FACTOR_PRIORS.map(|prior| prior.mean / prior.sd.powi(2));
            for (pair, sums) in all_pairs(patterns.genes).zip(products.iter()) {
                let (x, y) = (patterns.of_pair(pair), f64::from(sums.cross));
                let weight = robust_weight(step, y - inner(&x, &self.of_tissue), self.variance(&x, sums));
                for j in 0..FACTORS {
                    right[j] += weight * x[j] * y;
                    normal[j].iter_mut().zip(x).for_each(|(sum, other)| *sum += weight * x[j] * other);
                }
            }
            for j in (0..SWEEPS).flat_map(|_| 0..FACTORS).filter(|&j| self.estimable[j]) {
                let best = self.of_tissue[j] + (right[j] - inner(&normal[j], &self.of_tissue)) / normal[j][j];
                self.of_tissue[j] = best.clamp(FACTOR_PRIORS[j].least, FACTOR_PRIORS[j].most);
            }
        }
        for (pair, sums) in all_pairs(patterns.genes).zip(products) {
            sums.artefact = inner(&patterns.of_pair(pair), &self.of_tissue) as f32;
        }
        Ok(())
    }

    /// Backfitting: one cell type at a time, from the pairs of the genes that are highest in it.
    fn fit_donors(
        &mut self,
        patterns: &Patterns,
        profiles: &[Mat<f64>],
        products: &mut [Products],
        monitor: &Monitor,
    ) -> Result<()> {
        let (genes, types, sd) = (patterns.genes, profiles[0].ncols(), FACTOR_PRIORS[1].sd);
        let level = |gene: usize, kind: usize| profiles.iter().map(|slide| slide[(gene, kind)]).sum::<f64>();
        let home = |gene: usize| (0..types).max_by(|&a, &b| level(gene, a).total_cmp(&level(gene, b))).unwrap_or(0);
        let homes: Vec<usize> = (0..genes).map(home).collect();
        let half = |a: usize, b: usize| DONATED.iter().map(|&each| patterns.half(each as usize, a, b)).sum::<f64>();
        let mut rows: Vec<Vec<(usize, f64)>> = vec![Vec::new(); types];
        for (pair, [a, b]) in all_pairs(genes).enumerate().filter(|(pair, _)| products[*pair].sampling_variance() > 0.0)
        {
            if homes[a] == homes[b] {
                rows[homes[a]].push((pair, half(a, b) + half(b, a)));
            } else {
                rows[homes[a]].push((pair, half(a, b)));
                rows[homes[b]].push((pair, half(b, a)));
            }
        }
        let variance = |sums: &Products, x: f64| {
            sums.sampling_variance() + (ARTEFACT_ERROR * f64::from(sums.artefact).abs().max(sd * x.abs())).powi(2)
        };
        for row in &mut rows {
            let information = || row.iter().map(|&(pair, x)| x * x / variance(&products[pair], x));
            if information().sum::<f64>().powi(2) < LEAST_INFORMATIVE_PAIRS * information().map(|x| x * x).sum::<f64>()
            {
                row.clear();
            }
        }
        let mut added = vec![0.0; types];
        for step in 0..ROBUST_STEPS {
            monitor.check()?;
            for (row, added) in rows.iter().zip(&mut added) {
                let (mut slope, mut curvature) = (-*added / (sd * sd), 1.0 / (sd * sd));
                for &(pair, x) in row {
                    let weight = robust_weight(step, products[pair].excess(), variance(&products[pair], x));
                    (slope, curvature) = (slope + weight * x * products[pair].excess(), curvature + weight * x * x);
                }
                *added += slope / curvature;
                row.iter().for_each(|&(pair, x)| products[pair].artefact += (slope / curvature * x) as f32);
            }
        }
        self.of_donor = homes.iter().map(|&home| added[home]).collect();
        Ok(())
    }

    /// Backfitting: one gene's multiplier at a time, from the pairs that it is in.
    fn fit_genes(&mut self, patterns: &Patterns, products: &mut [Products], monitor: &Monitor) -> Result<()> {
        let genes = patterns.genes;
        for (step, a) in (0..ROBUST_STEPS).flat_map(|step| (0..genes).map(move |a| (step, a))) {
            monitor.check()?;
            for (group, members) in GROUPS.iter().enumerate() {
                let half = |b, pattern: usize| self.of_tissue[FACTOR_OF[pattern]] * patterns.half(pattern, a, b);
                let entry = |b| (pair_index(genes, a, b), members.iter().map(|&j| half(b, j as usize)).sum());
                let row: Vec<(usize, f64)> = (0..genes).filter(|&b| b != a).map(entry).collect();
                let mut curvature = MULTIPLIER_SDS[group].powi(-2);
                let mut slope = -curvature * self.of_gene[a][group];
                for &(pair, x) in &row {
                    let weight = {
                        let error = ARTEFACT_ERROR * f64::from(products[pair].artefact);
                        robust_weight(step, products[pair].excess(), products[pair].sampling_variance() + error * error)
                    };
                    (slope, curvature) = (slope + weight * x * products[pair].excess(), curvature + weight * x * x);
                }
                self.of_gene[a][group] += slope / curvature;
                row.iter().for_each(|&(pair, x)| products[pair].artefact += (slope / curvature * x) as f32);
            }
        }
        Ok(())
    }

    /// A field's loadings, scaled so that the symmetric part of their sum is its artefact.
    pub fn loadings(&self, field: &Field, profiles: &[Mat<f64>]) -> Loadings {
        let mut loadings = Loadings::new(field, profiles);
        for (left, (pattern, _)) in loadings.left.chunks_exact_mut(field.genes).zip(&loadings.terms) {
            let group = GROUPS.iter().position(|members| members.contains(pattern));
            let scale = if SPILLOVER.contains(pattern) { field.spillover_scale } else { 1.0 };
            let (factor, donated) =
                (self.of_tissue[FACTOR_OF[*pattern as usize]], f64::from(DONATED.contains(pattern)));
            for (value, (gene, donor)) in left.iter_mut().zip(self.of_gene.iter().zip(&self.of_donor)) {
                *value *= (scale * (factor * (1.0 + group.map_or(0.0, |group| gene[group])) + donated * donor)) as f32;
            }
        }
        loadings
    }

    pub fn artefacts(&self, field: &Field, profiles: &[Mat<f64>]) -> Vec<f32> {
        self.of_pairs(&self.loadings(field, profiles), field.genes, |_| true)
    }

    pub fn spillover_and_others(&self, field: &Field, profiles: &[Mat<f64>]) -> [Vec<f32>; 2] {
        let loadings = self.loadings(field, profiles);
        [true, false].map(|wanted| self.of_pairs(&loadings, field.genes, |each| SPILLOVER.contains(&each) == wanted))
    }

    fn of_pairs(&self, loadings: &Loadings, genes: usize, wanted: impl Fn(Pattern) -> bool) -> Vec<f32> {
        let mut sums = Mat::<f32>::zeros(genes, genes);
        loadings.add_to(sums.as_mut(), wanted);
        all_pairs(genes).zip(&self.of_pair).map(|([a, b], share)| 0.5 * share * (sums[(a, b)] + sums[(b, a)])).collect()
    }
}
