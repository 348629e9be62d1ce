//! The sum of single effects for one quantile: find a signal, update each given the others, and repeat.

use std::collections::HashSet;

use super::candidates::Candidates;
use super::enrichment::{Enrichment, PriorOdds};
use super::settings::{CONTENDERS, FEW_CARRIERS, LINKED, NEGLIGIBLE_SHARE, PROMISING, SLABS};
use crate::error::Result;
use crate::genetics::score::{QuantileSolver, Score, exceedances, slopes_of};
use crate::numeric::krylov::side_by_side;
use crate::numeric::saddlepoint::{Atoms, Histogram};
use crate::numeric::simd::axpy;
use crate::numeric::single_effect::{log_bayes_factor, log_sum, shares};
use crate::numeric::stats::normal_scores;

/// What a signal's columns are tested against.
#[derive(Clone, Copy, PartialEq)]
pub enum Evidence {
    /// Which rows lie above the quantile.
    Signs,
    /// The residuals' normal scores, for columns with few carriers.
    Ranks,
}

pub struct Signal {
    pub evidence: Evidence,
    pub chromosome: usize,
    pub lead: usize,
    /// The columns linked to the lead, their correlations with it, and their z-scores given the other signals.
    pub columns: Vec<usize>,
    pub correlations: Vec<f64>,
    pub z: Vec<f64>,
    direction: Vec<f64>,
    effect: f64,
}

/// Chromosomes that share their residuals: one under a polygenic model, and otherwise all.
pub struct Region {
    /// The group of the background that is left out.
    pub group: Option<usize>,
    pub chromosomes: Vec<usize>,
    pub response: Vec<f64>,
    /// What winsorising took from the response. Empty without a polygenic model.
    pub outliers: Vec<f64>,
    pub residuals: Vec<f64>,
    pub signals: Vec<Signal>,
}

pub struct Search<'a, 'b> {
    pub candidates: &'b mut Candidates<'a>,
    /// The columns of each chromosome.
    pub chromosomes: &'b [Vec<usize>],
    pub in_prior: &'b [bool],
    pub enrichment: &'b Enrichment,
    pub solver: &'b QuantileSolver<'b>,
    pub level: f64,
    pub inflation: f64,
    /// Leads are not tried twice, so the search cannot cycle.
    pub tried: HashSet<usize>,
}

impl Signal {
    /// The residuals as they would be without this signal.
    pub fn restored(&self, residuals: &[f64]) -> Vec<f64> {
        let mut restored = residuals.to_vec();
        axpy(&mut restored, self.effect, &self.direction);
        restored
    }
}

impl Search<'_, '_> {
    /// The scores of some residuals, their distribution, and the winsorised residuals under a polygenic model.
    pub fn scores(&self, residuals: &[f64], outliers: &[f64], evidence: Evidence) -> (Score, Atoms, Option<Vec<f64>>) {
        let (values, inflation) = match evidence {
            Evidence::Signs => (exceedances(residuals, self.level), self.inflation),
            Evidence::Ranks => (normal_scores(residuals), 1.0),
        };
        let covariates = self.candidates.covariates;
        let core = || covariates.residuals(&Vec::from_iter(residuals.iter().zip(outliers).map(|(a, b)| a - b)));
        let core = (!outliers.is_empty()).then(core);
        (Score::new(&values, covariates, core.as_deref(), inflation), Histogram::of(&values).atoms(), core)
    }

    /// The log odds that each column holds an effect, against there being none.
    pub fn log_odds(&self, columns: &[usize], z: &[f64], PriorOdds(odds): PriorOdds) -> Vec<f64> {
        let each =
            |(&column, &z): (&usize, &f64)| log_bayes_factor(z, 1.0, &SLABS) + odds[usize::from(self.in_prior[column])];
        columns.iter().zip(z).map(each).collect()
    }

    /// The prior odds that the signals of `regions` teach, but for the one led by `own`.
    pub fn prior_odds(&self, regions: &[Region], own: Option<usize>) -> PriorOdds {
        let evidence = |signal: &Signal| {
            let factors = self.log_odds(&signal.columns, &signal.z, PriorOdds([0.0; 2]));
            let sum = |inside: bool| {
                let chosen =
                    signal.columns.iter().zip(&factors).filter(move |(column, _)| self.in_prior[**column] == inside);
                log_sum(chosen.map(|(_, factor)| *factor))
            };
            [sum(false), sum(true)]
        };
        let signals = regions.iter().flat_map(|region| &region.signals);
        let others = signals.filter(|signal| self.enrichment.counts[1] > 0 && Some(signal.lead) != own);
        self.enrichment.given(&others.map(evidence).collect::<Vec<_>>())
    }

    /// Fits the covariates and all of a region's signals together, exactly.
    pub fn refit(&self, region: &mut Region) -> Result<()> {
        let (mut span, covariates) = (self.candidates.covariates.clone(), slopes_of(self.candidates.covariates));
        region.signals.retain(|signal| span.rank() + 2 < signal.direction.len() && span.add(signal.direction.clone()));
        let directions = side_by_side(region.signals.iter().map(|signal| &signal.direction), region.response.len());
        let fit = (self.solver)(faer::concat![[covariates, directions]].as_ref(), &region.response, None, self.level)?;
        region
            .signals
            .iter_mut()
            .zip(&fit.effects[covariates.ncols()..])
            .for_each(|(signal, &effect)| signal.effect = effect);
        region.residuals = fit.residuals;
        Ok(())
    }

    /// Adds the next signal of each of a region's chromosomes that has one, and says whether any had.
    pub fn discover(&mut self, region: &mut Region, odds: PriorOdds) -> Result<bool> {
        let mut open = region.chromosomes.clone();
        for evidence in [Evidence::Signs, Evidence::Ranks] {
            let (score, atoms, _) = self.scores(&region.residuals, &region.outliers, evidence);
            for chromosome in std::mem::take(&mut open) {
                let mut found = None;
                if let Some(lead) = self.strongest(chromosome, (&score, &atoms), evidence, odds)? {
                    let (columns, correlations, z, direction) = Default::default();
                    let mut signal =
                        Signal { evidence, chromosome, lead, columns, correlations, z, direction, effect: 0.0 };
                    found = self.update(&mut signal, (&score, &atoms), region.group, odds)?.then_some(signal);
                    self.tried.extend(found.as_ref().map(|_| lead));
                }
                match found {
                    Some(signal) => region.signals.push(signal),
                    None => open.push(chromosome),
                }
            }
        }
        Ok(open.len() < region.chromosomes.len())
    }

    /// A chromosome's likeliest new lead, if it is promising.
    fn strongest(
        &mut self,
        chromosome: usize,
        scores: (&Score, &Atoms),
        evidence: Evidence,
        odds: PriorOdds,
    ) -> Result<Option<usize>> {
        let columns = &self.chromosomes[chromosome];
        let z = self.candidates.plain_z(columns, scores.0)?;
        // No column's log Bayes factor exceeds z²/2, which spares most of them the exact one.
        let factor = scores.0.variance_factor(self.candidates.polygenic.map_or(1.0, |(_, model)| model.ratio));
        let bound = |j: usize| 0.5 * z[j] * z[j] / factor + odds.0[usize::from(self.in_prior[columns[j]])];
        let mut places: Vec<usize> =
            (0..z.len()).filter(|&j| bound(j) > PROMISING - 1.0 && !self.tried.contains(&columns[j])).collect();
        places.sort_by(|&a, &b| bound(b).total_cmp(&bound(a)));
        places.truncate(CONTENDERS);
        let (columns, z): (Vec<usize>, Vec<f64>) = places.into_iter().map(|j| (columns[j], z[j])).unzip();
        let z = self.candidates.corrected_z(&columns, &z, scores, None)?;
        let is_rare =
            |column: &usize| self.candidates.shapes.get(column).is_some_and(|shape| shape.is_rare(FEW_CARRIERS));
        let ranked = columns.iter().zip(self.log_odds(&columns, &z, odds));
        let eligible: Vec<_> = ranked.filter(|(column, _)| evidence == Evidence::Signs || is_rare(column)).collect();
        let best = eligible.iter().rev().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(column, _)| **column);
        Ok(best.filter(|_| log_sum(eligible.iter().map(|(_, odds)| *odds)) > PROMISING))
    }

    /// Updates each signal given the others, and drops those that are then probably chance.
    pub fn sweep(&mut self, regions: &mut [Region], number: usize) -> Result<()> {
        let mut slot = 0;
        while slot < regions[number].signals.len() {
            let odds = self.prior_odds(regions, Some(regions[number].signals[slot].lead));
            let region = &mut regions[number];
            let signal = &mut region.signals[slot];
            region.residuals = signal.restored(&region.residuals);
            let (score, atoms, _) = self.scores(&region.residuals, &region.outliers, signal.evidence);
            if self.update(signal, (&score, &atoms), region.group, odds)? {
                axpy(&mut region.residuals, -signal.effect, &signal.direction);
                slot += 1;
            } else {
                region.signals.remove(slot);
            }
        }
        self.refit(&mut regions[number])
    }

    /// The single-effect regression on the columns linked to the lead. Says whether an effect is likelier than none.
    fn update(
        &mut self,
        signal: &mut Signal,
        scores: (&Score, &Atoms),
        group: Option<usize>,
        odds: PriorOdds,
    ) -> Result<bool> {
        /// The lead may move, and takes its neighbourhood along.
        const MOST_MOVES: usize = 3;
        let mut log_odds = Vec::new();
        for moves in 0..MOST_MOVES {
            if moves > 0 || signal.columns.is_empty() {
                self.centre(signal)?;
            }
            let plain = self.candidates.plain_z(&signal.columns, scores.0)?;
            for is_rough in [true, false] {
                signal.z = self.candidates.corrected_z(&signal.columns, &plain, scores, Some(signal.lead))?;
                log_odds = self.log_odds(&signal.columns, &signal.z, odds);
                if !is_rough || self.candidates.polygenic.is_none() {
                    break;
                }
                self.candidates.make_exact(&likeliest(signal, &log_odds).0, group)?;
            }
            let best = likeliest(signal, &log_odds).0[0];
            if best == signal.lead || moves + 1 == MOST_MOVES {
                break;
            }
            signal.lead = best;
        }
        let (columns, weights) = likeliest(signal, &log_odds);
        self.candidates.make_exact(&columns, group)?;
        signal.direction = self.candidates.direction(&columns, &weights)?;
        Ok(log_sum(log_odds.iter().copied()) > 0.0)
    }

    fn centre(&self, signal: &mut Signal) -> Result<()> {
        let (columns, lead) =
            (&self.chromosomes[signal.chromosome], &self.candidates.adjusted.gather(&[signal.lead])[0]);
        let scale = (lead.len() as f64).sqrt().recip();
        let all = columns.iter().copied().zip(self.candidates.products(columns, lead)?.into_iter().map(|x| x * scale));
        (signal.columns, signal.correlations) = all.filter(|(_, correlation)| correlation.powi(2) >= LINKED).unzip();
        Ok(())
    }
}

/// The columns with a share of the signal, likeliest first, and those shares with the signs of their effects.
fn likeliest(signal: &Signal, log_odds: &[f64]) -> (Vec<usize>, Vec<f64>) {
    let shares = shares(log_odds);
    let least = NEGLIGIBLE_SHARE.min(1.0 / shares.len() as f64) * 0.5;
    let mut places: Vec<usize> = (0..shares.len()).filter(|&j| shares[j] > least).collect();
    places.sort_by(|&a, &b| shares[b].total_cmp(&shares[a]));
    places.into_iter().map(|j| (signal.columns[j], shares[j].copysign(signal.z[j]))).unzip()
}
