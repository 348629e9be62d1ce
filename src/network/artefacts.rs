//! The covariance that independent genes would have in a field, as patterns of known shape and low rank.
//!
//! - Depth. The measure that is regressed out holds each gene's own noise, and is not the true depth. With h the genes'
//!   slopes on log depth, v their variances, H = Σh and U = Σv, that leaves h·hᵀ·U/H² − (v·hᵀ + h·vᵀ)/H in each type.
//! - A wrong depth. A total that one noisy gene dominates, or a normalisation by it, leaves all genes a factor h·hᵀ.
//! - Spillover. A cell that takes a share of a neighbour's transcripts moves along the difference of their types'
//!   profiles, less what the depth takes of it. The shares vary, and the covariates remove only their mean.
//! - Background. Stray counts fall on all genes alike, and on some cells more: spillover from a flat profile.
//! - Leftovers: the part of a fine pattern that the neighbours could not predict.
//!
//! `amounts` finds how much of each pattern a tissue has.

use faer::{Accum, Mat, MatMut, MatRef};

use super::cells::{Cells, Surroundings, log_and_step, mean_log};
use super::field::{Class, Field};
use super::settings::{DONORS, SPILLOVER_SHARES, WHOLE_PANEL};
use crate::numeric::linalg::par_multiply;
use crate::numeric::simd::{axpy, sum, vectorized};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pattern {
    /// h·hᵀ·U/H²
    UnmeasuredDepth,
    /// −2·v·hᵀ/H
    OwnNoise,
    /// h·hᵀ
    WrongDepth,
    /// Of taking a little from one neighbour, and of taking much.
    Spillover,
    LargeSpillover,
    /// Of taking from the neighbours' average.
    MeanSpillover,
    Background,
    Leftover,
}

#[derive(Clone, Copy, Debug)]
pub struct Term {
    pub pattern: Pattern,
    /// The class in which it arises, if in one.
    pub class: Option<usize>,
    /// Of spillover, the cell type that gives it.
    pub donor: Option<usize>,
}

/// One class, as far as depth and spillover go.
struct Recipients {
    size: f64,
    /// H
    depth_slope: f64,
    /// h and v, by gene. Values that are not counts are taken to follow a wrong depth in proportion to their mean.
    slopes: Vec<f64>,
    variances: Vec<f64>,
    /// The sum of squares of the log depth, and its sum of products with the genes' sum of logs.
    depth_moments: [f64; 2],
    /// The other types among the nearest neighbours.
    donors: Vec<usize>,
    /// Their cells' sizes over this type's. A large cell has more to give.
    relative_sizes: Vec<f64>,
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
        slide: usize,
        members: &[usize],
        classes: &[Class],
        variances: Vec<Vec<f64>>,
        leftovers: Mat<f64>,
    ) -> Self {
        let (mut counting_noise, sizes) = (vec![0.0; all.expression.genes], &around.sizes[slide]);
        let of_class = |(class, variances): (&Class, Vec<f64>)| {
            let cells = &members[class.cells.clone()];
            let (each, mut slopes) = (1.0 / cells.len() as f64, vec![0.0; all.expression.genes]);
            let mut depth_moments = [0.0; 2];
            if let Some(depths) = &around.depths {
                let centre = each * cells.iter().map(|&cell| depths[cell].value.ln()).sum::<f64>();
                for &cell in cells {
                    let deviation = depths[cell].value.ln() - centre;
                    depth_moments[0] += deviation * deviation;
                    all.expression.for_each_nonzero(cell, |gene, value| {
                        if !all.are_counts() {
                            return slopes[gene] += each * value;
                        }
                        let [log, step] = log_and_step(value);
                        slopes[gene] += each * value * step;
                        counting_noise[gene] += value * step * step;
                        depth_moments[1] += deviation * log;
                    });
                }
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
                depth_moments,
                relative_sizes: donors.iter().map(|&donor| sizes[donor] / sizes[class.kind]).collect(),
                donors,
                shares,
                share_products,
            }
        };
        let classes = classes.iter().zip(variances).map(of_class).collect();
        let flat_share = all.panel.filter(|panel| panel.genes >= WHOLE_PANEL).map(|panel| 1.0 / panel.genes as f64);
        Self { are_counts: all.are_counts(), flat_share, classes, leftovers, counting_noise }
    }
}

/// How the cells of one class move when they take transcripts from elsewhere.
struct Mixing<'a> {
    class: &'a Recipients,
    own: &'a [f64],
    /// The mean logs without it; `None` unless the values are counts.
    logs: Option<Vec<f64>>,
}

impl<'a> Mixing<'a> {
    fn new(class: &'a Recipients, own: &'a [f64], are_counts: bool) -> Self {
        Self { class, own, logs: are_counts.then(|| own.iter().map(|own| mean_log(class.size * own)).collect()) }
    }

    /// The shift per unit, when a cell takes this `share` from one of this `profile` and relative size.
    ///
    /// Its depth moves too, so regressing on the depth takes part of the shift from every gene.
    fn shift(&self, share: f64, profile: &[f64], relative_size: f64) -> Vec<f64> {
        let (class, mut shift) = (self.class, profile.to_vec());
        axpy(&mut shift, -1.0, self.own);
        let Some(logs) = &self.logs else { return shift };
        let taken = share * relative_size / (1.0 + share * (relative_size - 1.0));
        // The genes that are not at hand are the rarer ones, whose logs follow their share of the counts.
        let (others, slope) = (1.0 - sum(self.own), class.depth_slope - sum(&class.slopes));
        let of_others =
            if others > 0.0 { -sum(&shift) * (slope / others).min(class.size) * taken / share } else { 0.0 };
        vectorized(
            #[inline(always)]
            || {
                for (shift, (own, log)) in shift.iter_mut().zip(self.own.iter().zip(logs)) {
                    *shift = (mean_log(class.size * (own + taken * *shift)) - log) / share;
                }
            },
        );
        if class.depth_slope.is_finite() {
            let of_depth = (sum(&shift) + of_others) / class.depth_slope;
            axpy(&mut shift, -of_depth, &class.slopes);
        }
        shift
    }
}

/// A field's patterns as sums of left · rightᵀ, in slide units.
pub struct Loadings {
    genes: usize,
    pub terms: Vec<Term>,
    /// Term after term.
    pub left: Vec<f32>,
    pub right: Vec<f32>,
}

impl Loadings {
    pub fn new(field: &Field, profiles: &[Mat<f64>]) -> Self {
        let (sources, profiles, units) = (&field.sources, &profiles[field.slide], units(field));
        let mut loadings = Self { genes: field.genes, terms: Vec::new(), left: Vec::new(), right: Vec::new() };
        let mut push = |(pattern, class, donor), weight: f64, left: &[f64], right: &[f64]| {
            loadings.terms.push(Term { pattern, class, donor });
            loadings.left.extend(left.iter().zip(&units).map(|(value, unit)| (weight * value * unit) as f32));
            loadings.right.extend(right.iter().zip(&units).map(|(value, unit)| (value * unit) as f32));
        };
        for (number, class) in sources.classes.iter().enumerate() {
            let (cells, within) = (f64::from(field.class_degrees_of_freedom[number]), Some(number));
            let slope_sum: f64 = class.slopes.iter().sum();
            if slope_sum > 0.0 {
                push((Pattern::WrongDepth, within, None), cells, &class.slopes, &class.slopes);
            }
            if slope_sum > 0.0 && class.depth_slope.is_finite() {
                let variances = &class.variances;
                // U/H of the whole panel is taken to be that of the genes at hand.
                let (weight, ratio) = (cells / class.depth_slope, variances.iter().sum::<f64>() / slope_sum);
                push((Pattern::UnmeasuredDepth, within, None), weight * ratio, &class.slopes, &class.slopes);
                push((Pattern::OwnNoise, within, None), -2.0 * weight, variances, &class.slopes);
            }
            let mixing = Mixing::new(class, profiles.col_as_slice(field.classes[number].kind), sources.are_counts);
            if let Some(share) = sources.flat_share {
                let shift = mixing.shift(SPILLOVER_SHARES[0], &vec![share; class.slopes.len()], 1.0);
                push((Pattern::Background, within, None), cells, &shift, &shift);
            }
            let shift_at = |share, donor: usize| {
                mixing.shift(share, profiles.col_as_slice(class.donors[donor]), class.relative_sizes[donor])
            };
            let shifts: Vec<_> = (0..class.donors.len()).map(|donor| shift_at(SPILLOVER_SHARES[0], donor)).collect();
            for (donor, shift) in shifts.iter().enumerate() {
                let (from, mut mixed) = (Some(class.donors[donor]), vec![0.0; shift.len()]);
                let weighted = class.share_products.col_as_slice(donor).iter().zip(&shifts);
                weighted.filter(|(share, _)| **share > 0.0).for_each(|(&share, other)| axpy(&mut mixed, share, other));
                push((Pattern::Spillover, within, from), cells * class.shares[donor], shift, shift);
                let large = shift_at(SPILLOVER_SHARES[1], donor);
                push((Pattern::LargeSpillover, within, from), cells * class.shares[donor], &large, &large);
                push((Pattern::MeanSpillover, within, from), cells, &mixed, shift);
            }
        }
        for pattern in 0..sources.leftovers.ncols() {
            let loading = sources.leftovers.col_as_slice(pattern);
            push((Pattern::Leftover, None, None), field.degrees_of_freedom, loading, loading);
        }
        loadings
    }

    pub fn of_genes(self, genes: &[usize]) -> Self {
        let of_term = |term: &[f32]| genes.iter().map(|&gene| term[gene]).collect::<Vec<_>>();
        let [left, right] = [self.left, self.right].map(|side| side.chunks(self.genes).flat_map(of_term).collect());
        Self { genes: genes.len(), terms: self.terms, left, right }
    }

    /// Adds the `wanted` terms to a matrix of genes by genes.
    pub fn add_to(&self, sums: MatMut<f32>, wanted: impl Fn(&Term) -> bool) {
        let [left, right] = [&self.left, &self.right].map(|side| {
            let columns = side.chunks_exact(self.genes).zip(&self.terms).filter(|(_, term)| wanted(term));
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

/// Each donor type, with the number of cells that it touches in one class.
pub fn donations(field: &Field) -> impl Iterator<Item = (usize, f64)> {
    let classes = field.sources.classes.iter().zip(&field.class_degrees_of_freedom);
    classes.flat_map(|(class, &cells)| {
        class.donors.iter().zip(&class.shares).map(move |(&kind, share)| (kind, share * f64::from(cells)))
    })
}

/// The variance of the true log depth that the total leaves. Noise in a regressor flattens the slope on it from one to
/// b, and leaves b·(1 − b) of its variance.
pub fn lost_depth_variance(fields: &[Field]) -> f64 {
    let (mut observed, mut expected, mut squares) = (0.0, f64::MIN_POSITIVE, 0.0);
    for class in fields.iter().flat_map(|field| &field.sources.classes) {
        observed += class.depth_moments[1];
        expected += class.depth_moments[0] * class.slopes.iter().sum::<f64>();
        squares += class.depth_moments[0];
    }
    let slope = (observed / expected).clamp(0.0, 1.0);
    slope * (1.0 - slope) * squares / fields.iter().map(|field| field.cells as f64).sum::<f64>()
}

/// Classes by genes: the slopes on log depth, in slide units, or zero if the values are not counts.
///
/// Two genes whose rates share a factor covary as these do.
pub fn slopes(field: &Field) -> Mat<f32> {
    let (classes, units) = (&field.sources.classes, units(field));
    let slope = |class: usize, gene: usize| if field.sources.are_counts { classes[class].slopes[gene] } else { 0.0 };
    Mat::from_fn(classes.len(), field.genes, |class, gene| (slope(class, gene) * units[gene]) as f32)
}
