//! The covariance that independent genes would have in a field, as patterns of known shape and low rank.
//!
//! - Depth. The measure that is regressed out holds each gene's own noise, and is not the true depth. With h the genes'
//!   slopes on log depth, v their variances, H = Σh and U = Σv, that leaves h·hᵀ·U/H² − (v·hᵀ + h·vᵀ)/H in each type.
//! - Spillover. A cell that takes a share of a neighbour's transcripts moves along the difference of their types'
//!   profiles. The shares vary, and the covariates remove only their mean.
//! - Background. Stray counts fall on all genes alike, and on some cells more: spillover from a flat profile.
//! - Leftovers: the part of a fine pattern that the neighbours could not predict.
//!
//! `factors` finds how much of each pattern a tissue has.

use faer::{Accum, Mat, MatMut, MatRef};

use super::cells::{Cells, Surroundings, log_and_step};
use super::field::{Class, Field};
use super::settings::{DONORS, SPILLOVER_SHARES, WHOLE_PANEL};
use crate::numeric::linalg::par_multiply;
use crate::numeric::simd::{axpy, vectorized};
use crate::numeric::special::ln;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pattern {
    /// h·hᵀ·U/H²
    UnmeasuredDepth,
    /// −2·v·hᵀ/H
    OwnNoise,
    /// Of taking a little from one neighbour, and of taking much.
    Spillover,
    LargeSpillover,
    /// Of taking from the neighbours' average.
    MeanSpillover,
    Background,
    Leftover,
}

pub const PATTERNS: usize = 7;

/// One class, as far as depth and spillover go.
struct Recipients {
    size: f64,
    /// H
    depth_slope: f64,
    /// h and v, by gene. The slopes are zero unless the values are counts.
    slopes: Vec<f64>,
    variances: Vec<f64>,
    /// The other types among the nearest neighbours.
    donors: Vec<usize>,
    /// The mean of each one's share of those neighbours, and of the products of two shares.
    shares: Vec<f64>,
    share_products: Mat<f64>,
}

/// What a field's patterns are made from, in the genes' own units.
pub struct Sources {
    are_counts: bool,
    /// A gene's share of the background, if the whole panel was counted.
    flat_share: Option<f64>,
    classes: Vec<Recipients>,
    /// Genes by fine patterns.
    leftovers: Mat<f64>,
    /// Each gene's sum of squares that is due to counting alone.
    counting_noise: Vec<f64>,
}

impl Sources {
    pub fn new(
        all: &Cells,
        around: &Surroundings,
        members: &[usize],
        classes: &[Class],
        variances: Vec<Vec<f64>>,
        leftovers: Mat<f64>,
    ) -> Self {
        let mut counting_noise = vec![0.0; all.expression.genes];
        let of_class = |(class, variances): (&Class, Vec<f64>)| {
            let cells = &members[class.cells.clone()];
            let (each, mut slopes) = (1.0 / cells.len() as f64, vec![0.0; all.expression.genes]);
            for &cell in cells.iter().filter(|_| all.are_counts()) {
                all.expression.for_each_nonzero(cell, |gene, count| {
                    let step = log_and_step(count)[1];
                    slopes[gene] += each * count * step;
                    counting_noise[gene] += count * step * step;
                });
            }
            let near =
                || around.neighbour_types.iter().flat_map(|near| cells.iter().map(|&cell| &near[cell][..DONORS]));
            let mut donors: Vec<usize> = near().flatten().map(|&kind| kind as usize).collect();
            donors.retain(|&kind| kind != class.kind);
            donors.sort_unstable();
            donors.dedup();
            let (mut shares, mut share_products) = (vec![0.0; donors.len()], Mat::zeros(donors.len(), donors.len()));
            for near in near() {
                let places = || near.iter().filter_map(|&kind| donors.binary_search(&(kind as usize)).ok());
                for donor in places() {
                    shares[donor] += each / DONORS as f64;
                    places().for_each(|other| share_products[(donor, other)] += each / DONORS.pow(2) as f64);
                }
            }
            let mean = |of: &dyn Fn(usize) -> f64| each * cells.iter().map(|&cell| of(cell)).sum::<f64>();
            let depth_slope = around.depths.as_ref().map_or(f64::INFINITY, |depths| mean(&|cell| depths[cell].slope));
            Recipients {
                size: mean(&|cell| all.size(cell)),
                depth_slope,
                slopes,
                variances,
                donors,
                shares,
                share_products,
            }
        };
        let classes = classes.iter().zip(variances).map(of_class).collect();
        let flat_share = all.panel.filter(|panel| panel.genes >= WHOLE_PANEL).map(|panel| 1.0 / panel.genes as f64);
        Self { are_counts: all.are_counts(), flat_share, classes, leftovers, counting_noise }
    }

    /// How far a cell's values move per unit, when it takes this `share` from a cell with the `donor`'s profile.
    fn shift(&self, share: f64, size: f64, own: &[f64], donor: &[f64]) -> Vec<f64> {
        let mut shift: Vec<f64> = donor.iter().zip(own).map(|(donor, own)| size * (donor - own)).collect();
        if self.are_counts {
            vectorized(
                #[inline(always)]
                || {
                    for (shift, own) in shift.iter_mut().zip(own) {
                        *shift = ln(1.0 + share * *shift / (1.0 + size * own)) / share;
                    }
                },
            );
        }
        shift
    }
}

/// A field's patterns as sums of left · rightᵀ, in slide units.
pub struct Loadings {
    genes: usize,
    /// Each term's pattern, and the class in which it arises, if in one.
    pub terms: Vec<(Pattern, Option<usize>)>,
    /// Term after term.
    pub left: Vec<f32>,
    pub right: Vec<f32>,
}

impl Loadings {
    pub fn new(field: &Field, profiles: &[Mat<f64>]) -> Self {
        let (sources, profiles, units) = (&field.sources, &profiles[field.slide], units(field));
        let mut loadings = Self { genes: field.genes, terms: Vec::new(), left: Vec::new(), right: Vec::new() };
        let mut push = |term, weight: f64, left: &[f64], right: &[f64]| {
            loadings.terms.push(term);
            loadings.left.extend(left.iter().zip(&units).map(|(value, unit)| (weight * value * unit) as f32));
            loadings.right.extend(right.iter().zip(&units).map(|(value, unit)| (value * unit) as f32));
        };
        for (number, class) in sources.classes.iter().enumerate() {
            let (cells, within) = (f64::from(field.class_degrees_of_freedom[number]), Some(number));
            let slope_sum: f64 = class.slopes.iter().sum();
            if slope_sum > 0.0 {
                let variances = &class.variances;
                // U/H of the whole panel is taken to be that of the genes at hand.
                let (weight, ratio) = (cells / class.depth_slope, variances.iter().sum::<f64>() / slope_sum);
                push((Pattern::UnmeasuredDepth, within), weight * ratio, &class.slopes, &class.slopes);
                push((Pattern::OwnNoise, within), -2.0 * weight, variances, &class.slopes);
            }
            let own = || profiles.col_as_slice(field.classes[number].kind);
            if let Some(share) = sources.flat_share {
                let shift = sources.shift(SPILLOVER_SHARES[0], class.size, own(), &vec![share; own().len()]);
                push((Pattern::Background, within), cells, &shift, &shift);
            }
            let shift_at = |share, donor| sources.shift(share, class.size, own(), profiles.col_as_slice(donor));
            let shifts: Vec<Vec<f64>> =
                class.donors.iter().map(|&donor| shift_at(SPILLOVER_SHARES[0], donor)).collect();
            for (donor, shift) in shifts.iter().enumerate() {
                let mut mixed = vec![0.0; shift.len()];
                let weighted = class.share_products.col_as_slice(donor).iter().zip(&shifts);
                weighted.filter(|(share, _)| **share > 0.0).for_each(|(&share, other)| axpy(&mut mixed, share, other));
                push((Pattern::Spillover, within), cells * class.shares[donor], shift, shift);
                let large = shift_at(SPILLOVER_SHARES[1], class.donors[donor]);
                push((Pattern::LargeSpillover, within), cells * class.shares[donor], &large, &large);
                push((Pattern::MeanSpillover, within), cells, &mixed, shift);
            }
        }
        for pattern in 0..sources.leftovers.ncols() {
            let loading = sources.leftovers.col_as_slice(pattern);
            push((Pattern::Leftover, None), field.degrees_of_freedom, loading, loading);
        }
        loadings
    }

    /// Adds the terms whose pattern is `wanted` to a matrix of genes by genes.
    pub fn add_to(&self, sums: MatMut<f32>, wanted: impl Fn(Pattern) -> bool) {
        let [left, right] = [&self.left, &self.right].map(|side| {
            let columns = side.chunks_exact(self.genes).zip(&self.terms).filter(|(_, term)| wanted(term.0));
            columns.map(|(column, _)| column).collect::<Vec<_>>().concat()
        });
        if !left.is_empty() {
            let view = |flat| MatRef::from_column_major_slice(flat, self.genes, left.len() / self.genes);
            par_multiply(sums, Accum::Add, 1.0, view(&left), view(&right).transpose());
        }
    }
}

/// What brings each gene from its own units to the slide's; zero if it is constant in the field.
fn units(field: &Field) -> Vec<f64> {
    field
        .scales
        .iter()
        .zip(&field.sds)
        .map(|(&scale, sd)| if scale > 0.0 { f64::from(scale) / sd } else { 0.0 })
        .collect()
}

/// Each gene's sum of squares that is due to counting alone, in slide units.
pub fn counting_noise(field: &Field) -> impl Iterator<Item = f64> {
    let kept = field.degrees_of_freedom / field.cells as f64;
    field.sources.counting_noise.iter().zip(units(field)).map(move |(noise, unit)| kept * noise * unit * unit)
}

/// Classes by genes: the slopes on log depth, in slide units. Two genes whose rates share a factor covary as these do.
pub fn slopes(field: &Field) -> Mat<f32> {
    let (classes, units) = (&field.sources.classes, units(field));
    Mat::from_fn(classes.len(), field.genes, |class, gene| (classes[class].slopes[gene] * units[gene]) as f32)
}
