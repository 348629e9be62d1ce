//! The regressions of one field, and what they say about each pair of genes.

use faer::{Col, ColRef};
use rayon::prelude::*;

use super::basis::{SlabVariances, Terms};
use super::evidence;
use super::field::Field;
use super::kernels::Aligned;
use super::regression::{Link, Node, Regressions, Spectrum};
use super::selection::{Pairs, logit, pair_index};
use super::settings::{LEAST_ACTIVE, LEAST_CHECKED, MOST_NEW_LINKS, STALE_RESIDUALS, STALE_VARIANCES, SWEEPS};
use crate::error::Result;
use crate::runtime::Monitor;

pub struct Graph {
    pub field: Field,
    nodes: Vec<Node>,
    spectra: Vec<Spectrum>,
    /// The prior variances from which the spectra were made.
    variances: Option<Terms>,
    /// The regressions' noise precisions when all genes were last weighed in them.
    weighed_at: Vec<f64>,
}

impl Graph {
    pub fn empty(field: Field) -> Self {
        let nodes = (0..field.genes).map(Node::new).collect();
        Self { nodes, spectra: Vec::new(), variances: None, weighed_at: vec![1.0; field.genes], field }
    }

    fn regressions(&self) -> Regressions<'_> {
        Regressions { field: &self.field, spectra: &self.spectra }
    }

    fn set_prior(&mut self, variances: &SlabVariances) -> Result<()> {
        if self.variances.is_none_or(|old| mean_change(&old, &variances.of_term) > STALE_VARIANCES) {
            let spectrum = |gene| Spectrum::new(self.field.gram(gene), variances);
            self.spectra = (0..self.field.genes).into_par_iter().map(spectrum).collect::<Result<_>>()?;
            self.variances = Some(variances.of_term);
        }
        Ok(())
    }

    /// Weighs each pair on its own, to choose the first links.
    pub fn screen(&self, variances: &SlabVariances, pairs: Pairs) {
        evidence::of_pairs_alone(&self.field, variances, pairs.evidence);
        // A constant gene gives no evidence either way.
        let genes = self.field.genes;
        for constant in (0..genes).filter(|&gene| !self.field.adjustment.varying[gene]) {
            (0..genes).filter(|&b| b != constant).for_each(|b| pairs.evidence[pair_index(genes, constant, b)] = 0.0);
        }
    }

    /// Sweeps the likely pairs and weighs them again, and the others too where the residuals have moved.
    ///
    /// The evidence takes this `step` towards its new value.
    pub fn refit(&mut self, variances: &SlabVariances, pairs: Pairs, step: f32, monitor: &Monitor) -> Result<()> {
        self.set_prior(variances)?;
        self.choose_links(&pairs);
        let regressions = Regressions { field: &self.field, spectra: &self.spectra };
        let mut residuals = Aligned::zeros(self.field.values.len());
        self.nodes.par_iter_mut().zip(residuals.par_chunks_mut(self.field.stride)).try_for_each(
            |(node, residual)| {
                node.write_residual(regressions.field, residual);
                (0..SWEEPS).try_for_each(|sweep| {
                    node.sweep(regressions, residual, sweep == 0);
                    monitor.check()
                })
            },
        )?;
        let before = (step < 1.0).then(|| pairs.evidence.to_vec());
        self.weigh_moved(&residuals, pairs.evidence, monitor)?;
        self.check_pairs(&residuals, pairs.evidence, monitor)?;
        pairs.evidence.iter_mut().zip(before.iter().flatten()).for_each(|(new, old)| *new = old + step * (*new - old));
        Ok(())
    }

    fn choose_links(&mut self, pairs: &Pairs) {
        let (genes, varying) = (self.field.genes, &self.field.adjustment.varying);
        let threshold = logit(LEAST_ACTIVE) as f32;
        let mut candidates = vec![Vec::new(); genes];
        for a in (0..genes).filter(|&a| varying[a]) {
            let row = (a + 1..genes).zip(&pairs.log_odds[pair_index(genes, a, a + 1)..]);
            for (b, &log_odds) in row.filter(|&(b, &log_odds)| log_odds >= threshold && varying[b]) {
                candidates[a].push((log_odds, b));
                candidates[b].push((log_odds, a));
            }
        }
        for (node, mut candidates) in self.nodes.iter_mut().zip(candidates) {
            let target = node.gene;
            let pair = |source: usize| pair_index(genes, target, source);
            node.links.retain(|link| link.inclusion >= LEAST_ACTIVE || pairs.log_odds[pair(link.source)] >= threshold);
            candidates.retain(|&(_, source)| node.link(source).is_none());
            candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
            node.links.extend(candidates.iter().take(MOST_NEW_LINKS).map(|&(_, source)| Link::new(source, 0.0)));
            for link in &mut node.links {
                link.prior_log_odds = f64::from(pairs.log_odds[pair(link.source)] - pairs.evidence[pair(link.source)]);
            }
        }
    }

    /// Weighs every gene in the regressions whose residuals have moved. A pair with two of them takes the mean.
    fn weigh_moved(&mut self, residuals: &[f32], evidence: &mut [f32], monitor: &Monitor) -> Result<()> {
        let (genes, stride, varying) = (self.field.genes, self.field.stride, &self.field.adjustment.varying);
        let has_moved = |gene: usize| (self.nodes[gene].precision / self.weighed_at[gene]).ln().abs() > STALE_RESIDUALS;
        let moved: Vec<usize> = (0..genes).filter(|&gene| varying[gene] && has_moved(gene)).collect();
        if moved.is_empty() {
            return Ok(());
        }
        let columns = moved.iter().map(|gene| &residuals[gene * stride..][..stride]).collect::<Vec<_>>().concat();
        let precisions: Vec<f32> = moved.iter().map(|&gene| self.nodes[gene].precision as f32).collect();
        let directed = evidence::of_new_links(self.regressions(), &precisions, &columns, monitor)?;
        for (source, directed_to) in directed.chunks_exact(moved.len()).enumerate().filter(|(gene, _)| varying[*gene]) {
            let own = moved.binary_search(&source).ok();
            for (&target, &forward) in moved.iter().zip(directed_to).filter(|(target, _)| **target != source) {
                let backward = own.map_or(forward, |own| directed[target * moved.len() + own]);
                evidence[pair_index(genes, source, target)] = 0.5 * (forward + backward);
            }
        }
        moved.into_iter().for_each(|gene| self.weighed_at[gene] = self.nodes[gene].precision);
        Ok(())
    }

    /// Weighs again, cell by cell, the pairs that are linked or look promising.
    fn check_pairs(&self, residuals: &[f32], evidence: &mut [f32], monitor: &Monitor) -> Result<()> {
        let (genes, stride) = (self.field.genes, self.field.stride);
        for node in &self.nodes {
            for link in &node.links {
                evidence[pair_index(genes, node.gene, link.source)] = f32::INFINITY;
            }
        }
        let mut rest = evidence;
        let rows: Vec<&mut [f32]> = (1..genes).rev().filter_map(|length| rest.split_off_mut(..length)).collect();
        let weigh = |a: usize, b| self.nodes[a].weigh(self.regressions(), b, &residuals[a * stride..][..stride]).0;
        rows.into_par_iter().enumerate().try_for_each(|(a, row)| {
            for (b, evidence) in (a + 1..).zip(row).filter(|(_, evidence)| **evidence >= LEAST_CHECKED as f32) {
                monitor.check()?;
                *evidence = (0.5 * (weigh(a, b) + weigh(b, a))) as f32;
            }
            Ok(())
        })
    }

    /// Each link's inclusion probability and the second moments of its strength.
    pub fn weighted_second_moments(&self) -> impl Iterator<Item = (f64, Terms)> {
        self.nodes.iter().flat_map(|node| &node.links).map(|link| (link.inclusion, link.second_moments))
    }

    pub fn likely_links(&self, gene: usize) -> impl Iterator<Item = &Link> {
        self.nodes[gene].links.iter().filter(|link| link.inclusion > 0.5)
    }

    /// The terms of a pair's partial correlation if it is an edge, and how far it goes below and above its mean.
    pub fn shape(&self, [a, b]: [usize; 2]) -> (Terms, [f64; 2]) {
        let [forward, backward] = [[a, b], [b, a]].map(|[target, source]| {
            let node = &self.nodes[target];
            let strength = node.link(source).map(|link| link.strength).unwrap_or_else(|| {
                let mut residual = vec![0.0; self.field.stride];
                node.write_residual(&self.field, &mut residual);
                node.weigh(self.regressions(), source, &residual).1
            });
            strength.map(|term| term * (node.precision / self.nodes[source].precision).sqrt())
        });
        let terms: Terms = std::array::from_fn(|term| 0.5 * (forward[term] + backward[term]));
        let mean: f64 = terms.iter().zip(self.field.basis_means).map(|(term, mean)| term * mean).sum();
        let surface: Col<f32> = self.field.basis() * ColRef::from_slice(&terms.map(|term| term as f32));
        let offsets = surface.iter().map(|&value| f64::from(value) - mean);
        (terms, offsets.fold([0.0; 2], |[low, high], offset| [offset.min(low), offset.max(high)]))
    }
}

/// The mean relative change of some positive numbers.
fn mean_change(old: &[f64], new: &[f64]) -> f64 {
    old.iter().zip(new).map(|(old, new)| (new / old).ln().abs()).sum::<f64>() / old.len() as f64
}
