//! The autocorrelation that a trend hides.
//!
//! Removing a trend from patchy genes makes neighbours look unrelated. Yet the patches' borders remain, in the same places
//! for many genes, and their sums of products still vary too much. How much shows in the scatter of a field's pairs about
//! the other fields' estimates, which takes no true pair for noise unless it differs between fields.

use super::field::Field;
use super::products::{Products, add_field};
use super::selection::all_pairs;
use super::settings::{CLIPPED_SQUARE, CLIPPED_SQUARE_MEAN, FIRST_RING, PATCH_STEPS};
use crate::numeric::stats::mean;

/// Rids each gene's patchiness of sampling error, which in one field is as large as the differences between genes.
///
/// It is taken as the field's level, plus the gene's part in all fields with a trend, plus its own part in this one.
pub fn steady(fields: &mut [Field]) {
    let error = |cells: usize| 2.0 / (FIRST_RING * cells) as f64;
    let measured = |field: &Field| Vec::from_iter((0..field.genes).map(|gene| f64::from(field.patchiness(gene))));
    let (mut usual, mut cells) = (vec![0.0; fields[0].genes], 0);
    for field in fields.iter().filter(|field| field.adjustment.trend_degree > 0) {
        cells += field.cells;
        let share = field.cells as f64 / cells as f64;
        usual.iter_mut().zip(measured(field)).for_each(|(usual, own)| *usual += share * (own - *usual));
    }
    shrink(&mut usual, error(cells));
    for field in fields {
        let varying = Vec::from_iter((0..field.genes).filter(|&gene| field.adjustment.varying[gene]));
        let mut own = Vec::from_iter(varying.iter().map(|&gene| f64::from(field.patchiness(gene)) - usual[gene]));
        shrink(&mut own, error(field.cells));
        for (gene, own) in varying.into_iter().zip(own) {
            field.autocorrelations[gene].patchiness = (usual[gene] + own).max(0.0) as f32;
        }
    }
}

/// Draws `values` to their mean by the share of their variance that is `error`.
fn shrink(values: &mut [f64], error: f64) {
    let centre = mean(values);
    let variance = values.iter().map(|value| (value - centre).powi(2)).sum::<f64>() / values.len() as f64;
    let reliability = (1.0 - error / variance).max(0.0);
    values.iter_mut().for_each(|value| *value = centre + reliability * (*value - centre));
}

/// The c for which a pair's variance is 1 + c·w_a·w_b times what it seems, where w is a gene's patchiness.
///
/// It grows with the cells in a patch and with how much of w the trend hides, but cannot pass the field's cells. `tissue`
/// has the products of all fields together.
pub fn size(field: &Field, tissue: &[Products]) -> f32 {
    if field.adjustment.trend_degree == 0 {
        return 0.0;
    }
    let mut own = vec![Products::default(); tissue.len()];
    add_field(field, &field.in_slide_units(), &mut own);
    let term = |([a, b], (own, all)): ([usize; 2], (&Products, &Products))| {
        let patchiness = f64::from(field.patchiness(a) * field.patchiness(b));
        (patchiness > 0.0 && own.predicted > 0.0).then(|| [patchiness, squared_deviation(own, all)])
    };
    let terms: Vec<[f64; 2]> = all_pairs(field.genes).zip(own.iter().zip(tissue)).filter_map(term).collect();
    fit(&terms, field.cells as f64) as f32
}

/// The squared score of a field's excess about the other fields' estimate, or about zero if they hardly have one.
fn squared_deviation(own: &Products, all: &Products) -> f64 {
    let others = f64::from(all.weight - own.weight);
    let ratio = if others > 0.1 * f64::from(own.weight) { f64::from(own.weight) / others } else { 0.0 };
    let deviation = own.excess() - ratio * (all.excess() - own.excess());
    // The shares of the variance that the tissue's test uses. A field's own is the larger of two noisy ones, so too large.
    let share = f64::from(own.predicted) / f64::from(all.predicted);
    let sampling = all.sampling_variance() * (share + ratio * ratio * (1.0 - share));
    deviation * deviation / (sampling + own.artefact_variance())
}

/// Huber's estimate from each pair's patchiness and squared score, less one standard error, since few pairs say little.
fn fit(terms: &[[f64; 2]], most: f64) -> f64 {
    let (mut size, mut error) = (0.0f64, 0.0);
    for _ in 0..PATCH_STEPS {
        let (mut slope, mut information) = (0.0, f64::MIN_POSITIVE);
        for &[patchiness, square] in terms {
            let shrinkage = (1.0 + size * patchiness).recip();
            let weight = patchiness * shrinkage;
            slope += weight * ((square * shrinkage).min(CLIPPED_SQUARE) / CLIPPED_SQUARE_MEAN - 1.0);
            information += weight * weight;
        }
        (size, error) = ((size + slope / information).clamp(0.0, most), (2.0 / information).sqrt());
    }
    (size - error).max(0.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::special::normal_quantile;

    #[test]
    fn the_size_is_found_in_spite_of_true_pairs() {
        for truth in [0.0, 40.0] {
            let square = |rank: u32| normal_quantile((f64::from(rank) + 0.5) / 5000.0).powi(2) * (1.0 + truth * 0.01);
            let terms: Vec<[f64; 2]> = (0..5000).map(|rank| [0.01, square(rank)]).chain([[0.01, 1e4]; 20]).collect();
            assert!((fit(&terms, 200.0) - truth).abs() < 2.0);
        }
        assert_eq!(fit(&[], 200.0), 0.0);
    }
}
