//! From the evidence for each pair in each field to probabilities and calls.

use faer::MatRef;
use rayon::prelude::*;

use super::borrowing::Prior;
use super::layout::{Layout, SpatialCorrelation};
use super::settings::{EXPECTED_DEGREE, MOST_EVIDENCE};
use crate::error::Result;
use crate::numeric::special::sigmoid;
use crate::runtime::Monitor;

/// The pairs whose probabilities are updated together.
const PAIRS_A_BLOCK: usize = 192;

/// The place of the pair a < b in the upper triangle, by rows.
pub fn pair_index(genes: usize, a: usize, b: usize) -> usize {
    a * (2 * genes - a - 1) / 2 + b - a - 1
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

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub genes: [usize; 2],
    pub probability: f64,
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

    /// Learns the prior from the new evidence. Returns the mean change in the likely edges' probabilities.
    pub fn update(&mut self, layout: Option<&Layout>, monitor: &Monitor) -> Result<f64> {
        self.density = self.likeliest_density();
        let fields = self.evidence.len() / self.pairs;
        let evidence = MatRef::from_column_major_slice(&self.evidence, self.pairs, fields);
        let mut prior = None;
        if let Some(layout) = layout {
            self.correlation = layout.learn(evidence, self.density, monitor)?;
            prior = Some(Prior::new(layout, self.correlation, self.density));
        }
        let mut blocks: Vec<Vec<&mut [f32]>> = (0..self.pairs.div_ceil(PAIRS_A_BLOCK)).map(|_| Vec::new()).collect();
        for field in self.log_odds.chunks_mut(self.pairs) {
            blocks.iter_mut().zip(field.chunks_mut(PAIRS_A_BLOCK)).for_each(|(block, part)| block.push(part));
        }
        let update_block = |(number, block): (usize, Vec<&mut [f32]>)| {
            monitor.check()?;
            let (first, count) = (number * PAIRS_A_BLOCK, block[0].len());
            let own =
                self.evidence.chunks(self.pairs).map(|field| &field[first..first + count]).collect::<Vec<_>>().concat();
            let priors = match &prior {
                Some(prior) => prior.log_odds(&own, monitor)?,
                None => vec![logit(self.density) as f32; own.len()],
            };
            let (mut moved, mut likely) = (0.0, 0.0);
            for (old, (evidence, prior)) in block.into_iter().flatten().zip(own.iter().zip(priors)) {
                let new = evidence + prior;
                if new.max(*old) > 0.0 {
                    moved += (sigmoid(new.into()) - sigmoid((*old).into())).abs();
                    likely += 1.0;
                }
                *old = new;
            }
            Ok([moved, likely])
        };
        let changes: Vec<[f64; 2]> = blocks.into_par_iter().enumerate().map(update_block).collect::<Result<_>>()?;
        let total = |part: usize| changes.iter().map(|change| change[part]).sum::<f64>();
        Ok(total(0) / total(1).max(1.0))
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

    /// The Bayesian FDR rule: by field, the most edges whose mean chance of being false is at most `fdr`.
    ///
    /// Each must be more likely than not, and join genes that vary in its field.
    pub fn calls(&self, fdr: f64, varies: impl Fn(usize, usize) -> bool) -> Vec<Vec<Call>> {
        let mut likely = Vec::new();
        for (field, log_odds) in self.log_odds.chunks(self.pairs).enumerate() {
            for a in (0..self.genes).filter(|&a| varies(field, a)) {
                let row = (a + 1..self.genes).zip(&log_odds[pair_index(self.genes, a, a + 1)..]);
                let kept = row.filter(|&(b, &log_odds)| log_odds > 0.0 && varies(field, b));
                likely.extend(kept.map(|(b, &log_odds)| (log_odds, field, [a, b])));
            }
        }
        likely.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (mut calls, mut expected_false) = (vec![Vec::new(); self.log_odds.len() / self.pairs], 0.0);
        for (earlier, (log_odds, field, genes)) in likely.into_iter().enumerate() {
            let probability = sigmoid(log_odds.into());
            expected_false += 1.0 - probability;
            if expected_false > fdr * (earlier + 1) as f64 {
                break;
            }
            calls[field].push(Call { genes, probability });
        }
        calls
    }
}
