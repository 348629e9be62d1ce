//! From the evidence for each pair in each field to probabilities.

use faer::MatRef;
use rayon::prelude::*;

use super::borrowing::Prior;
use super::layout::{Layout, SpatialCorrelation};
use super::settings::{EXPECTED_DEGREE, LEAST_CHECKED, MOST_EVIDENCE, PROMISING_PROBABILITY, PROMISING_SHARE};
use crate::error::Result;
use crate::numeric::special::sigmoid;
use crate::runtime::Monitor;

/// The pairs whose probabilities are updated together.
const PAIRS_A_BLOCK: usize = 192;

/// The place of two different genes' pair in the upper triangle, by rows.
#[inline]
pub fn pair_index(genes: usize, a: usize, b: usize) -> usize {
    let (a, b) = (a.min(b), a.max(b));
    a * (2 * genes - a - 1) / 2 + b - a - 1
}

pub fn all_pairs(genes: usize) -> impl Iterator<Item = [usize; 2]> {
    (0..genes).flat_map(move |a| (a + 1..genes).map(move |b| [a, b]))
}

pub fn logit(probability: f64) -> f64 {
    (probability / (1.0 - probability)).ln()
}

/// One field's part of a [`Selection`].
pub struct Pairs<'a> {
    /// The log Bayes factor from this field alone, X.
    pub evidence: &'a mut [f32],
    /// The posterior log odds, X + c.
    pub log_odds: &'a mut [f32],
}

pub struct Selection {
    genes: usize,
    pairs: usize,
    /// Field after field.
    evidence: Vec<f32>,
    log_odds: Vec<f32>,
    /// π
    pub density: f64,
    pub correlation: SpatialCorrelation,
}

impl Selection {
    pub fn new(genes: usize, fields: usize) -> Self {
        let (pairs, density) = (genes * (genes - 1) / 2, Self::expected_density(genes));
        let (evidence, log_odds) = (vec![0.0; pairs * fields], vec![logit(density) as f32; pairs * fields]);
        Self { genes, pairs, evidence, log_odds, density, correlation: SpatialCorrelation::default() }
    }

    fn expected_density(genes: usize) -> f64 {
        (EXPECTED_DEGREE / (genes - 1) as f64).min(0.25)
    }

    pub fn by_field(&mut self) -> impl IndexedParallelIterator<Item = Pairs<'_>> {
        let columns = self.evidence.par_chunks_mut(self.pairs).zip(self.log_odds.par_chunks_mut(self.pairs));
        columns.map(|(evidence, log_odds)| Pairs { evidence, log_odds })
    }

    /// Learns the prior from the new evidence.
    pub fn learn(&mut self, layout: Option<&Layout>, monitor: &Monitor) -> Result<()> {
        self.density = self.likeliest_density();
        if let Some(layout) = layout {
            let evidence = MatRef::from_column_major_slice(&self.evidence, self.pairs, layout.fields());
            self.correlation = layout.learn(evidence, self.density, monitor)?;
        }
        Ok(())
    }

    /// Gives each pair its prior in each field. Returns the mean change in the likely edges' probabilities.
    pub fn update(&mut self, layout: Option<&Layout>, monitor: &Monitor) -> Result<f64> {
        let (mut promising, mut priors) = (Vec::new(), Vec::new());
        if let Some(layout) = layout {
            let prior = Prior::new(layout, self.correlation, self.density);
            let of_block = |block: &[usize]| {
                let own = self.evidence.chunks(self.pairs).flat_map(|field| block.iter().map(|&pair| field[pair]));
                prior.log_odds(&own.collect::<Vec<_>>(), monitor)
            };
            promising = self.promising();
            priors = promising.par_chunks(PAIRS_A_BLOCK).map(of_block).collect::<Result<_>>()?;
        }
        let alone = logit(self.density) as f32;
        let update_field = |(field, Pairs { evidence, log_odds }): (usize, Pairs)| {
            let mut new: Vec<f32> = evidence.iter().map(|evidence| evidence + alone).collect();
            for (block, priors) in promising.chunks(PAIRS_A_BLOCK).zip(&priors) {
                block
                    .iter()
                    .zip(&priors[field * block.len()..])
                    .for_each(|(&pair, prior)| new[pair] = evidence[pair] + prior);
            }
            let likely = new.iter().zip(&*log_odds).filter(|(new, old)| new.max(**old) > 0.0);
            let moves = likely.map(|(&new, &old)| (sigmoid(new.into()) - sigmoid(old.into())).abs());
            let change = moves.fold([0.0; 2], |[sum, count], moved| [sum + moved, count + 1.0]);
            log_odds.copy_from_slice(&new);
            change
        };
        let changes: Vec<[f64; 2]> = self.by_field().enumerate().map(update_field).collect();
        let total = |part: usize| changes.iter().map(|change| change[part]).sum::<f64>();
        Ok(total(0) / total(1).max(1.0))
    }

    /// The pairs that borrowing could make into edges: those with a fair chance in one field, or some evidence in many.
    fn promising(&self) -> Vec<usize> {
        let enough = (PROMISING_SHARE * (self.evidence.len() / self.pairs) as f64).max(2.0) as u32;
        let fair = (logit(PROMISING_PROBABILITY) - logit(self.density)) as f32;
        let mut support = vec![0; self.pairs];
        for field in self.evidence.chunks(self.pairs) {
            for (support, &evidence) in support.iter_mut().zip(field) {
                *support += if evidence >= fair { enough } else { u32::from(evidence >= LEAST_CHECKED as f32) };
            }
        }
        (0..self.pairs).filter(|&pair| support[pair] >= enough).collect()
    }

    /// The mode of π, at most one half, under a prior worth one edge at the expected density.
    fn likeliest_density(&self) -> f64 {
        const BINS_A_UNIT: f64 = 16.0;
        const BINS: usize = (2.0 * MOST_EVIDENCE * BINS_A_UNIT) as usize + 1;
        let count = |field: &[f32]| {
            let mut counts = vec![0u64; BINS];
            let bin = |evidence: f32| ((f64::from(evidence) + MOST_EVIDENCE) * BINS_A_UNIT + 0.5) as usize;
            field.iter().for_each(|&evidence| counts[bin(evidence).min(BINS - 1)] += 1);
            counts
        };
        let add = |a: Vec<u64>, b: Vec<u64>| a.iter().zip(b).map(|(a, b)| a + b).collect();
        let counts = self.evidence.par_chunks(self.pairs).map(count).reduce(|| vec![0; BINS], add);
        let excess: Vec<f64> = (0..BINS).map(|bin| (bin as f64 / BINS_A_UNIT - MOST_EVIDENCE).exp_m1()).collect();
        let absent = 1.0 / Self::expected_density(self.genes) - 1.0;
        let slope = |density: f64| {
            let data =
                counts.iter().zip(&excess).map(|(&count, excess)| count as f64 * excess / (1.0 + density * excess));
            data.sum::<f64>() + 1.0 / density - absent / (1.0 - density)
        };
        let (mut low, mut high) = (1e-12f64, 0.5);
        for _ in 0..30 {
            let middle = (low * high).sqrt();
            if slope(middle) > 0.0 { low = middle } else { high = middle }
        }
        low
    }

    pub fn evidence(&self, field: usize, pair: usize) -> f32 {
        self.evidence[field * self.pairs + pair]
    }

    pub fn prior_log_odds(&self, field: usize, pair: usize) -> f32 {
        self.log_odds[field * self.pairs + pair] - self.evidence(field, pair)
    }

    /// Whether each pair is more likely than not an edge of some field.
    pub fn likely_anywhere(&self) -> Vec<bool> {
        let mut likely = vec![false; self.pairs];
        for field in self.log_odds.chunks(self.pairs) {
            likely.iter_mut().zip(field).for_each(|(likely, &log_odds)| *likely |= log_odds > 0.0);
        }
        likely
    }
}
