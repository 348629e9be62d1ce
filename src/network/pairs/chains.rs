//! What two stronger links through a third gene leave in a pair.
//!
//! A count measures its gene with noise, so regressing on it removes only part of that gene. The chain's ends keep the
//! product of the two links times the odds that the third gene's residual is noise. Third genes that are linked to
//! each other measure the same thing, so they share that leak.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::conditioning::TissueRegression;
use super::{Track, total};
use crate::network::products::Products;
use crate::network::settings::{MOST_CHAIN_CORRELATION, MOST_CONCENTRATION, SUFFICIENT_LEAK};
use crate::numeric::simd::axpy;

/// Takes from the fields' evidence what chains within cell types gave it.
pub(super) fn discount_types(track: &mut Track) {
    for (field, evidence) in track.fields.iter().zip(&mut track.log_bayes_factors) {
        let (sums, added) = (&field.products, f64::from(field.due_to_types));
        *evidence -= (added * (sums.excess() + 0.5 * added) / sums.null_variance()).max(0.0) as f32;
    }
}

/// Counts each region's leak as an artefact, at most to zero.
///
/// Links are ranked by what they would be without counting noise, and in the whole tissue, or chance would make a
/// module's regions differ.
pub(super) fn discount(
    tracks: &mut [Track],
    regions: &[Vec<usize>],
    by_type: &[Products],
    tissue: &[TissueRegression],
) {
    let in_regions = |track: &Track| regions.iter().map(|members| total(&track.fields, members)).collect();
    let totals: Vec<Vec<Products>> = tracks.par_iter().map(in_regions).collect();
    let types = by_type.len() / tracks.len().max(1);
    let mean_square = |regions: &Vec<Products>| {
        let weight: f64 = regions.iter().map(|sums| f64::from(sums.weight)).sum();
        regions.iter().map(|sums| f64::from(sums.weight) / weight * estimate(sums).powi(2)).sum()
    };
    let without_noise = |(track, square): (&Track, f64)| {
        square * track.genes.iter().map(|&gene| 1.0 + tissue[gene].noise_odds).product::<f64>()
    };
    let squares: Vec<f64> = totals.iter().map(mean_square).collect();
    let strengths: Vec<f64> = tracks.iter().zip(squares.iter().copied()).map(without_noise).collect();
    let mut partners = vec![BTreeMap::new(); tissue.len()];
    for (number, &Track { genes: [a, b], .. }) in tracks.iter().enumerate() {
        partners[a].insert(b, number);
        partners[b].insert(a, number);
    }
    tracks.par_iter_mut().enumerate().for_each(|(number, track)| {
        let chain = |(&third, &first): (&usize, &usize)| {
            let second = *partners[track.genes[1]].get(&third)?;
            let rows = [number, first, second].map(|pair| &by_type[pair * types..][..types]);
            let odds = tissue[third].noise_odds * concentration(rows);
            let suffices = squares[first] * squares[second] * odds * odds > SUFFICIENT_LEAK.powi(2) * squares[number];
            let bar = if suffices { 1.0 } else { MOST_CHAIN_CORRELATION.powi(2) };
            (strengths[number] < bar * strengths[first].min(strengths[second])).then_some((
                third,
                [first, second],
                odds,
            ))
        };
        let chains: Vec<(usize, [usize; 2], f64)> = partners[track.genes[0]].iter().filter_map(chain).collect();
        for (region, members) in regions.iter().enumerate() {
            let of = |pair: usize| estimate(&totals[pair][region]);
            let through = |&(third, [first, second], odds): &(usize, [usize; 2], f64)| {
                let others = chains.iter().filter_map(|other| partners[third].get(&other.0));
                of(first) * of(second) * odds / (1.0 + odds * others.map(|&link| of(link).abs()).sum::<f64>())
            };
            let leak: f64 = chains.iter().map(through).sum();
            let leak = leak.clamp(of(number).min(0.0), of(number).max(0.0));
            for &field in members.iter().filter(|_| leak != 0.0) {
                let measurement = &mut track.fields[field];
                let score = |sums: &Products| sums.excess().powi(2) / sums.null_variance();
                let before = score(&measurement.products);
                measurement.leak = leak as f32 * measurement.products.weight;
                measurement.products.artefact += measurement.leak;
                track.log_bayes_factors[field] =
                    discounted(track.log_bayes_factors[field], before, score(&measurement.products));
            }
        }
    });
}

/// A field's log Bayes factor, once a leak has lowered its squared score.
///
/// The score is on a more cautious scale, so subtracting it leaves some of a strong chain. That keeps only its share.
fn discounted(evidence: f32, before: f64, after: f64) -> f32 {
    let after = after.min(before);
    let left = f64::from(evidence) - 0.5 * (before - after);
    left.min(left * (1.0 + after) / (1.0 + before)) as f32
}

fn estimate(sums: &Products) -> f64 {
    if sums.weight > 0.0 { sums.estimate() } else { 0.0 }
}

/// The mean over cell types of the product of two links, over the product of their means.
fn concentration([ends, first, second]: [&[Products]; 3]) -> f64 {
    let mut sums = [0.0; 4];
    for (ends, (first, second)) in ends.iter().zip(first.iter().zip(second)) {
        let (first, second) = (estimate(first), estimate(second));
        axpy(&mut sums, ends.weight.into(), &[1.0, first, second, first * second]);
    }
    let ratio = sums[0] * sums[3] / (sums[1] * sums[2]);
    if ratio > 1.0 { ratio.min(MOST_CONCENTRATION) } else { 1.0 }
}

/// Gives a pair that was called in spite of its leak the strength that was measured.
///
/// In a module of equal pairs, the leak would otherwise be taken from those that happen to be weakest.
pub(super) fn restore(track: &mut Track) {
    track.fields.iter_mut().for_each(|field| field.products.artefact -= std::mem::take(&mut field.leak));
}
