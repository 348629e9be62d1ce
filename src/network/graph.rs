//! The regressions of one field, and what they say about each pair of genes.

use faer::{Col, ColRef};
use rayon::prelude::*;

use super::basis::{SlabVariances, TERMS, Terms};
use super::evidence;
use super::field::Field;
use super::kernels::Aligned;
use super::regression::{Link, Node, Regressions, Spectrum};
use super::selection::{Call, Pairs, logit, pair_index};
use super::settings::{LEAST_ACTIVE, LEAST_CHECKED, MOST_NEW_LINKS, SWEEPS};
use crate::error::Result;
use crate::runtime::Monitor;

/// A called edge of one field.
#[derive(Clone, Debug)]
pub struct Edge {
    pub genes: [usize; 2],
    pub probability: f64,
    /// The partial correlation at a cell is these times the basis functions there, clipped to ±1.
    pub coefficients: Terms,
    /// The mean, least and greatest partial correlation over the field's cells.
    pub summary: [f64; 3],
}

pub struct Graph {
    pub field: Field,
    nodes: Vec<Node>,
    spectra: Vec<Spectrum>,
}

impl Graph {
    pub fn empty(field: Field) -> Self {
        Self { nodes: (0..field.genes).map(Node::new).collect(), spectra: Vec::new(), field }
    }

    fn regressions(&self) -> Regressions<'_> {
        Regressions { field: &self.field, spectra: &self.spectra }
    }

    fn set_prior(&mut self, variances: &SlabVariances) -> Result<()> {
        let spectra = (0..self.field.genes).into_par_iter().map(|gene| Spectrum::new(self.field.gram(gene), variances));
        self.spectra = spectra.collect::<Result<_>>()?;
        Ok(())
    }

    /// Weighs each pair on its own, to choose the first links.
    pub fn screen(&mut self, variances: &SlabVariances, pairs: Pairs, monitor: &Monitor) -> Result<()> {
        self.set_prior(variances)?;
        let directed = evidence::of_new_links(self.regressions(), &self.nodes, &self.field.values, monitor)?;
        self.average(&directed, pairs.evidence);
        pairs.log_odds.iter_mut().zip(pairs.evidence).for_each(|(log_odds, evidence)| *log_odds += *evidence);
        Ok(())
    }

    /// Sweeps the pairs that are at least `LEAST_ACTIVE` probable, and then weighs all pairs again.
    pub fn refit(&mut self, variances: &SlabVariances, pairs: Pairs, monitor: &Monitor) -> Result<()> {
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
        let directed = evidence::of_new_links(regressions, &self.nodes, &residuals, monitor)?;
        self.average(&directed, pairs.evidence);
        self.check_pairs(&residuals, pairs.evidence, monitor)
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
            let pair = |source: usize| pair_index(genes, target.min(source), target.max(source));
            node.links.retain(|link| link.inclusion >= LEAST_ACTIVE || pairs.log_odds[pair(link.source)] >= threshold);
            candidates.retain(|&(_, source)| node.link(source).is_none());
            candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
            node.links.extend(candidates.iter().take(MOST_NEW_LINKS).map(|&(_, source)| Link::new(source, 0.0)));
            for link in &mut node.links {
                link.prior_log_odds = f64::from(pairs.log_odds[pair(link.source)] - pairs.evidence[pair(link.source)]);
            }
        }
    }

    /// A pair's evidence is the mean of its two regressions'. A constant gene gives none either way.
    fn average(&self, directed: &[f32], evidence: &mut [f32]) {
        let (genes, varying) = (self.field.genes, &self.field.adjustment.varying);
        for a in 0..genes {
            for (b, evidence) in (a + 1..genes).zip(&mut evidence[pair_index(genes, a, a + 1)..]) {
                let mean = 0.5 * (directed[a * genes + b] + directed[b * genes + a]);
                *evidence = if varying[a] && varying[b] { mean } else { 0.0 };
            }
        }
    }

    /// Weighs again, cell by cell, the pairs that are linked or look promising.
    fn check_pairs(&self, residuals: &[f32], evidence: &mut [f32], monitor: &Monitor) -> Result<()> {
        let (genes, stride) = (self.field.genes, self.field.stride);
        for node in &self.nodes {
            for link in &node.links {
                evidence[pair_index(genes, node.gene.min(link.source), node.gene.max(link.source))] = f32::INFINITY;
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

    /// The called pairs with their partial correlations, given that they are edges.
    pub fn describe(&self, calls: &[Call], monitor: &Monitor) -> Result<Vec<Edge>> {
        let scaled_strength = |target: usize, source: usize, residual: &mut [f32]| {
            let node = &self.nodes[target];
            let ratio = (node.precision / self.nodes[source].precision).sqrt();
            let strength = node.link(source).map(|link| link.strength).unwrap_or_else(|| {
                node.write_residual(&self.field, residual);
                node.weigh(self.regressions(), source, residual).1
            });
            strength.map(|term| term * ratio)
        };
        let describe = |residual: &mut Vec<f32>, &Call { genes: [a, b], probability }: &Call| {
            monitor.check()?;
            let (forward, backward) = (scaled_strength(a, b, residual), scaled_strength(b, a, residual));
            let coefficients: Terms = std::array::from_fn(|term| 0.5 * (forward[term] + backward[term]));
            let single: [f32; TERMS] = coefficients.map(|term| term as f32);
            let surface: Col<f32> = self.field.basis() * ColRef::from_slice(&single);
            let clipped = surface.iter().map(|&value| f64::from(value).clamp(-1.0, 1.0));
            let [sum, least, greatest] = clipped
                .fold([0.0, 1.0, -1.0], |[sum, low, high], value| [sum + value, value.min(low), value.max(high)]);
            Ok(Edge {
                genes: [a, b],
                probability,
                coefficients,
                summary: [sum / self.field.cells as f64, least, greatest],
            })
        };
        calls.par_iter().map_init(|| vec![0.0; self.field.stride], describe).collect()
    }
}
